"""The morning report: what needs a person, the landings to read, and one line for each of the rest."""

from collections.abc import Iterator
from contextlib import suppress

from msgspec import Struct

from cmux_team.errors import TeamError
from cmux_team.model.attention import Attention
from cmux_team.model.evidence import Evidence
from cmux_team.model.marks import Mark, Size
from cmux_team.model.proof import Proof
from cmux_team.model.spend import Spend
from cmux_team.model.task import TaskEntry, TaskType, format_ids
from cmux_team.model.text import list_some, one_line
from cmux_team.model.wait import AttentionKind
from cmux_team.remedies import RESUME, START, Remedy, describe
from cmux_team.store.overview import Overview, read_overview
from cmux_team.store.summaries import read_evidence, read_summary
from cmux_team.store.team import Team
from cmux_team.trace.ledger import totals
from cmux_team.views.period import read_period, spend_since, unread_before
from cmux_team.views.questions import read_question
from cmux_team.views.reading import describe_change, describe_reasons, is_to_read, riskiest_first
from cmux_team.views.states import TaskStates, ending
from cmux_team.views.status import attention_json
from cmux_team.views.tasks import Json

LISTED = 10
MAX_QUESTION = 2000  # characters
MAX_NOTE = 1200  # characters, which is room for a Reviewer's caveats


class Need(Struct):
    item: Json  # as in `status --json`
    subject: str  # such as its task's id and title
    spend: Spend | None
    reason: str  # the item's, but without the blocker's title if `question` has it
    question: str = ""  # all of it, unless the title says it all
    summary: str = ""  # what the lead wrote when it asked


class TaskReport(Struct):
    id: str
    title: str
    detail: str  # how it ended, or where it stands
    summary: str = ""  # the lead's own words
    evidence: list[str] = []  # written by plain code
    flags: tuple[str, ...] = ()  # why it is worth a second look
    spend: Spend | None = None
    proof: Proof | None = None
    size: Size | None = None
    marks: tuple[Mark, ...] = ()
    change: str = ""  # its proof and size, in words; empty if it delivered nothing
    is_to_read: bool = False
    second_look: str = ""  # one sentence with the reasons, while it is to be read
    notes: list[str] = []  # the facts behind its flags, such as a Reviewer's caveats, and then its files
    reverted_by: str = ""  # the id of the task that undid it

    @property
    def facts(self) -> str:
        """What follows its title, such as `tested, +12 -3 in 2 files, $0.40`."""
        what = self.change or one_line(self.detail, 100).rstrip(".")
        if self.reverted_by:
            what = f"by task {self.reverted_by}"
        return f"{what}, {self.spend.dollars()}" if self.spend else what

    def details(self, show_all: bool) -> list[str]:
        """The lines below its title. A task with no flag has none, unless all are asked for."""
        if show_all:
            return [self.detail, *self.evidence, *self.notes[-1:]]
        return self.notes if self.is_to_read and self.flags else []


class Report(Struct, kw_only=True):
    project: str
    since: float
    period: str  # such as "since 22:10"
    counts: str  # such as "7 landed, 1 failed"
    spend: Spend | None
    notices: list[str]
    needs: list[Need]  # the most urgent first
    failed: list[Need]  # however long ago, until someone restarts or drops them
    to_read: list[TaskReport]  # riskiest first. Each is in one of the next two lists as well
    landed: list[TaskReport]
    done_in_parts: list[TaskReport]  # Their parts are among the landed tasks.
    ended_otherwise: list[TaskReport]
    drafts: list[TaskReport]
    running: list[TaskReport]
    queued: int
    unread_earlier: list[str]  # the ids of the tasks to read that ended before the period

    @property
    def sections(self) -> list[tuple[str, list[TaskReport]]]:
        """The finished tasks under their headings, each task once."""
        others = [task for task in self.ended_otherwise if not task.is_to_read]
        return [
            ("To read", self.to_read),
            ("Landed", [task for task in self.landed if not task.is_to_read]),
            ("Done in parts", self.done_in_parts),
            ("Reverted", [task for task in others if task.reverted_by]),
            ("Ended without landing", [task for task in others if not task.reverted_by]),
        ]

    @property
    def open_sections(self) -> list[tuple[str, list[TaskReport]]]:
        """The open tasks under their headings, apart from those that are listed as needing a person."""
        listed = {need.item["task_id"] for need in self.needs}
        others = [task for task in self.running if task.id not in listed]
        return [("New drafts", self.drafts), ("Not finished", others)]

    @property
    def last_lines(self) -> list[str]:
        lines = [f"Still queued: {self.queued}."] if self.queued else []
        if self.unread_earlier:
            lines.append(f"Still to read from earlier: {list_some(self.unread_earlier, LISTED)}.")
        if unread := [task.id for task in self.to_read] or self.unread_earlier:
            remedies = [
                Remedy("Read the first", "diff", unread[0]),
                Remedy("Mark them as read", "mark_read", format_ids(unread)),
            ]
            lines.append(describe("", remedies))
        return lines


def build_report(team: Team, since: float) -> Report:
    overview = read_overview(team)
    period, spends = read_period(overview.store, since), spend_by_task(team)
    states = TaskStates(overview)
    needs = [_need(overview, item, spends) for item in overview.attention]
    landed, others = riskiest_first(period.landed), period.closed + period.aborted
    ended = {entry.id: report_task(team, entry, spends.get(entry.id)) for entry in landed + others}
    parents = [task_id for task_id in overview.waits if overview.store[task_id].parts]
    started = {task_id: overview.store[task_id] for task_id in (*parents, *overview.runs)}
    return Report(
        project=team.root.name,
        since=since,
        period=period.describe(),
        counts=period.describe_counts(),
        spend=spend_since(team, since),
        notices=_notices(overview),
        needs=[need for need in needs if need.item["kind"] is not AttentionKind.ABORTED],
        failed=[need for need in needs if need.item["kind"] is AttentionKind.ABORTED],
        to_read=[ended[entry.id] for entry in period.to_read],
        landed=[ended[entry.id] for entry in landed],
        done_in_parts=[ended[entry.id] for entry in period.done_in_parts],
        ended_otherwise=[ended[entry.id] for entry in period.ended_otherwise],
        drafts=[
            TaskReport(entry.id, entry.task.title, f"a {entry.task.type} from task {entry.raised_in}")
            for entry in period.drafts
        ],
        running=[
            TaskReport(
                entry.id,
                entry.task.title,
                one_line(states[entry.id].describe(), 100),
                spend=spends.get(entry.id),
            )
            for entry in started.values()
        ],
        queued=len(overview.waits.keys() - started.keys()),
        unread_earlier=[entry.id for entry in unread_before(overview.store, since)],
    )


def _notices(overview: Overview) -> list[str]:
    from cmux_team.backlog.ticking import tick_notices  # it loads a Markdown parser, which is slow

    notices = []
    if not overview.manager:
        notices.append(describe("The team is stopped.", [START]))
    if overview.paused:
        notices.append(describe("No new task starts.", [RESUME]))
    return notices + overview.notices + tick_notices(overview.store)


def spend_by_task(team: Team) -> dict[str, Spend]:
    with suppress(TeamError, OSError):  # a report without costs is better than none
        return {total.key: total.spend for total in totals(team, "task") if total.key}
    return {}


def _need(overview: Overview, item: Attention, spends: dict[str, Spend]) -> Need:
    need = Need(
        attention_json(overview, item), overview.subject_of(item), spends.get(item.task_id or ""), item.reason
    )
    if blocker := overview.store.entries.get(item.blocker_id):
        question, need.summary = read_question(overview, blocker)
        if question != blocker.task.title:
            need.reason, need.question = describe(f"Blocker {blocker.id}.", item.remedies), question
        if len(need.question) > MAX_QUESTION:
            rest = Remedy("Read the rest", "show_task", blocker.id)
            need.question = describe(f"{need.question[:MAX_QUESTION]}…", [rest], gap="\n")
    return need


def report_task(team: Team, entry: TaskEntry, spend: Spend | None) -> TaskReport:
    detail = one_line(entry.journal, 300) or f"{str(ending(entry)).capitalize()}."
    if entry.task.type is TaskType.BLOCKER and entry.journal:
        detail = f"{str(ending(entry)).capitalize()}: {detail}"
    summary, evidence = read_summary(team, entry), read_evidence(team, entry.id)
    record = evidence if isinstance(evidence, Evidence) else None
    return TaskReport(
        entry.id,
        entry.task.title,
        detail,
        summary=summary.lead_summary,
        evidence=[one_line(line, MAX_NOTE) for line in summary.evidence_lines],
        flags=entry.flags,
        spend=spend,
        proof=entry.proof,
        size=entry.size,
        marks=record.marks if record else (),
        change=describe_change(entry),
        is_to_read=is_to_read(entry),
        second_look=describe_reasons(entry),
        notes=[one_line(note, MAX_NOTE) for note in _notes(record)] if record else [],
        reverted_by=entry.reverted_by,
    )


def _notes(evidence: Evidence) -> Iterator[str]:
    yield from (each.text for each in evidence.judgements.values() if each.flag and each.text)
    if declined := [f"`{one_line(command, 200)}`" for command in evidence.declined_commands]:
        yield f"Commands declined: {list_some(declined)}"
    yield from (f"Never delivered to {each.agent_id}: {each.text}" for each in evidence.undelivered)
    yield f"Files: {list_some(evidence.files, LISTED) or 'none'}"
