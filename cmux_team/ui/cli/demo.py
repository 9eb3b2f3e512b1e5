"""`demo`."""

import click

from cmux_team.errors import TeamError
from cmux_team.ui.cli.output import heading, note, say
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
    from cmux_team.ui.demo import show
    from cmux_team.ui.demo.stage import staged

    is_watched = is_terminal()
    say(OPENING)
    with staged(dashboard=is_watched, keep=keep) as stage:
        if keep:
            say(f"The project is in {stage.team.root}, and stays there.\n")
        backlog = stage.file_tasks()
        if is_watched:
            show.watch(stage, backlog)
        for news in show.progress(stage, backlog, from_now=is_watched):
            note(news)
        outcome = show.outcome(stage, backlog)
    for title, rows in (
        ("Landed on main, each one tested", outcome.commits),
        ("Left for you", outcome.waiting),
    ):
        if rows:
            heading(f"\n{title}")
            say("\n".join(f"  {row}" for row in rows))
    if outcome.unlanded:
        remedy = "`cmux-team demo --keep` keeps its logs, and `cmux-team doctor` checks this machine."
        raise TeamError(f"The demo's backlog did not land (task {', '.join(outcome.unlanded)}). {remedy}")
    heading("\nOn your own repository, with real agents")
    say(NEXT_STEPS)
