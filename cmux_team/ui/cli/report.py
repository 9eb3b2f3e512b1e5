"""`report`."""

import click

from cmux_team.ui.cli.options import since_option
from cmux_team.ui.cli.output import echo, echo_json, json_option
from cmux_team.ui.context import team_and_caller
from cmux_team.views.period import period_start


@click.command()
@since_option
@click.option(
    "--format",
    "format_name",
    type=click.Choice(["text", "markdown", "html"], case_sensitive=False),
    default="text",
    help="By default, text.",
)
@click.option("--all", "show_all", is_flag=True, help="Add the evidence of every finished task.")
@json_option
def report(since: str | None, format_name: str, show_all: bool, as_json: bool) -> None:
    """Show on one page what needs you, which landings to read, and what else landed.

    \b
    Example:
      cmux-team report --since 8h --format html > report.html
    """
    # `cmux-team --help` loads this module, and these are slow to import.
    from cmux_team.ui.report import render_report
    from cmux_team.views.report import build_report

    team, caller = team_and_caller()
    page = build_report(team, period_start(team, caller, since, is_look=not as_json))
    if as_json:
        echo_json(page)
    else:
        echo(render_report(page, format_name, show_all=show_all))
