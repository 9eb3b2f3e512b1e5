"""`demo`."""

import click

from cmux_team.errors import TeamError
from cmux_team.ui.cli.output import echo, echo_err, heading
from cmux_team.ui.context import is_terminal

OPENING = """\
This demo lands a backlog on a small scratch project.
The manager, git, tmux and the tests are real. The agents are scripted:
no model is asked, no key is needed, and the costs shown are not spent.
"""
NEXT_STEPS = """\
  cd your-repository
  cmux-team start      # then tell the Master what you want, or:
  cmux-team create-task --title "Add a --verbose flag" --ready"""


@click.command()
@click.option("--keep", is_flag=True, help="Keep the scratch project, to look at afterwards.")
def demo(keep: bool) -> None:
    """Watch scripted agents land a backlog on a scratch project. Needs no key.

    \b
    Example:
      cmux-team demo
    """
    from cmux_team.demo import runner
    from cmux_team.demo.runner import demo_project

    is_interactive = is_terminal()
    echo(OPENING)
    with demo_project(dashboard=is_interactive, keep=keep) as project, runner.web_page(project) as url:
        echo(f"While it runs, you can also follow it in a browser:\n{url}\n")
        if keep:
            echo(f"The project is in {project.team.root}, and stays there.\n")
        backlog = project.create_tasks()
        if is_interactive:
            runner.watch(project, backlog, url)
        for message in runner.progress(project, backlog, from_now=is_interactive):
            echo_err(message)
        outcome = runner.outcome(project, backlog)
    for title, rows in (
        ("Landed on main, each one tested", outcome.commits),
        ("On the way", outcome.highlights),
        ("Left for you", outcome.waiting),
    ):
        if rows:
            heading(f"\n{title}")
            echo("\n".join(f"  {row}" for row in rows))
    if outcome.not_landed:
        remedy = "`cmux-team demo --keep` keeps its logs, and `cmux-team doctor` checks this machine."
        raise TeamError(f"The demo's backlog did not land (task {', '.join(outcome.not_landed)}). {remedy}")
    heading("\nOn your own repository, with real agents")
    echo(NEXT_STEPS)
