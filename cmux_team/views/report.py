"""The morning report: what needs a person, what failed, and what landed, with its evidence and cost."""

from contextlib import suppress

from msgspec import Struct

from cmux_team.errors import TeamError
from cmux_team.model.attention import Attention
from cmux_team.model.proof import Proof
from cmux_team.model.spend import Spend
from cmux_team.model.task import TaskEntry, TaskType
from cmux_team.model.text import one_line
from cmux_team.model.wait import AttentionKind
from cmux_team.store.overview import Overview, read_overview
from cmux_team.store.summaries import read_summary
from cmux_team.store.team import Team
from cmux_team.trace.ledger import totals
from cmux_team.views.period import read_period, spend_since
from cmux_team.views.questions import question_of
from cmux_team.views.states import TaskStates, ending
from cmux_team.views.status import attention_json
from cmux_team.views.tasks import Json


class Need(Struct):
    item: Json  # as in `status --json`
    subject: str  # such as its task's id and title
    question: str  # what a blocker says beyond its title
    spend: Spend | None


class TaskReport(Struct):
    id: str
    title: str
    detail: str  # how it ended, or where it stands
    summary: str = ""  # the lead's own words
    evidence: list[str] = []  # written by plain code
    flags: tuple[str, ...] = ()  # why it is worth a second look
    spend: Spend | None = None
    proof: Proof | None = None


class Report(Struct, kw_only=True):
    project: str
    since: float
    period: str  # such as "since 22:10"
    counts: str  # such as "7 landed, 1 failed"
    spend: Spend | None
    notices: list[str]
    needs: list[Need]  # the most urgent first
    failed: list[Need]  # however long ago, until someone restarts or drops them
    landed: list[TaskReport]  # those worth a second look first
    ended_otherwise: list[TaskReport]
    drafts: list[TaskReport]
    running: list[TaskReport]
    queued: int


def build_report(team: Team, since: float) -> Report:
    overview = read_overview(team)
    period, spends = read_period(overview.store, since), _spend_by_task(team)
    states = TaskStates(overview)
    needs = [_need(overview, item, spends) for item in overview.attention]

    def ended(entries: list[TaskEntry]) -> list[TaskReport]:
        flagged_first = sorted(entries, key=lambda entry: not entry.flags)
        return [_ended_task(team, entry, spends.get(entry.id)) for entry in flagged_first]

    return Report(
        project=team.root.name,
        since=since,
        period=period.describe(),
        counts=period.describe_counts(),
        spend=spend_since(team, since),
        notices=_notices(overview),
        needs=[need for need in needs if need.item["kind"] is not AttentionKind.ABORTED],
        failed=[need for need in needs if need.item["kind"] is AttentionKind.ABORTED],
        landed=ended(period.landed),
        ended_otherwise=ended(period.closed + period.aborted),
        drafts=[
            TaskReport(entry.id, entry.task.title, f"a {entry.task.type} from task {entry.raised_in}")
            for entry in period.drafts
        ],
        running=[
            TaskReport(
                run.id, run.task.title, one_line(states[run.id].describe(), 100), spend=spends.get(run.id)
            )
            for run in overview.runs.values()
        ],
        queued=len(overview.waits.keys() - overview.runs.keys()),
    )


def _notices(overview: Overview) -> list[str]:
    from cmux_team.backlog.ticking import tick_notices  # it loads a Markdown parser, which is slow

    notices = []
    if not overview.manager:
        notices.append("The team is stopped. Start it with `cmux-team start`.")
    if overview.paused:
        notices.append("No new task starts until `cmux-team resume`.")
    return notices + overview.notices + tick_notices(overview.store)


def _spend_by_task(team: Team) -> dict[str, Spend]:
    with suppress(TeamError, OSError):  # a report without costs is better than none
        return {total.key: total.spend for total in totals(team, "task") if total.key}
    return {}


def _need(overview: Overview, item: Attention, spends: dict[str, Spend]) -> Need:
    blocker = overview.store.entries.get(item.blocker_id)
    return Need(
        attention_json(overview, item),
        subject=overview.subject_of(item),
        question=question_of(overview, blocker) if blocker else "",
        spend=spends.get(item.task_id or ""),
    )


def _ended_task(team: Team, entry: TaskEntry, spend: Spend | None) -> TaskReport:
    detail = one_line(entry.journal, 300) or f"{str(ending(entry)).capitalize()}."
    if entry.task.type is TaskType.BLOCKER and entry.journal:
        detail = f"{str(ending(entry)).capitalize()}: {detail}"
    summary = read_summary(team, entry)
    evidence = [one_line(line, 400) for line in summary.evidence_lines]
    return TaskReport(
        entry.id, entry.task.title, detail, summary.lead_summary, evidence, entry.flags, spend, entry.proof
    )
