"""The Traces tab: the selection's model requests, and the chosen one as a conversation."""

from rich.text import Text

from cmux_team.model.spend import format_tokens
from cmux_team.model.times import clock_time, epoch
from cmux_team.trace.lookup import RecordedRequest, describe_cost, find_requests, request_parts
from cmux_team.ui.dashboard import theme
from cmux_team.ui.dashboard.drawing import plain
from cmux_team.ui.dashboard.rows import Row
from cmux_team.ui.dashboard.tabs.content import TabContent, TabRequest, placeholder

MAX_LISTED = 100
_STYLES = {"header": theme.MUTED, "heading": "bold blue", "label": "magenta", "text": ""}


def draw(request: TabRequest) -> TabContent:
    team, row = request.selection.team, request.selection.row
    role = "" if row.item else row.agent_id.removeprefix(f"{row.task_id}-")
    found = find_requests(
        team, task_id=row.task_id, role=role, search=request.search or None, limit=MAX_LISTED
    )
    if not found:
        return placeholder(
            "No request matches." if request.search else "No request has been recorded for this."
        )
    choices = list(map(_row, found))
    chosen = request.chosen_from(choices)
    parts = request_parts(team, int(chosen), option=f"`cmux-team trace --show {chosen} --full`")
    text = Text.assemble(*(plain(part.text, _STYLES[part.kind]) for part in parts))
    if request.search:
        text.highlight_words([request.search], "reverse yellow", case_sensitive=False)
    return TabContent([text], choices, chosen)


def _row(request: RecordedRequest) -> Row:
    tokens = request.input_tokens + request.cache_read_tokens + request.cache_write_tokens
    sizes = f"{format_tokens(tokens)} in, {format_tokens(request.output_tokens)} out"
    return Row(
        str(request.id),
        f"{request.role}: {request.excerpt or request.model}",
        theme.FAILED if request.failure else theme.DONE,
        label=clock_time(epoch(request.time)),
        state=request.failure or sizes,
        aside=describe_cost(request),
    )
