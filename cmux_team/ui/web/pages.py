"""Each page: what it reads of the team, and the template that shows it."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from cmux_team.actions import terminal
from cmux_team.actions.table import Offered, all_actions, offered_for_item
from cmux_team.errors import TeamError
from cmux_team.model.agent import MASTER, Agent
from cmux_team.model.agent_output import read_short_summary
from cmux_team.model.attention import Attention
from cmux_team.model.candidate import Candidate
from cmux_team.model.change import parse_patch
from cmux_team.model.graph import connected_tasks
from cmux_team.model.task import Status, Task, TaskEntry, TaskType
from cmux_team.model.text import last_lines, without_terminal_escapes
from cmux_team.model.wait import AttentionKind
from cmux_team.remedies import describe
from cmux_team.skills.discovery import PROTOCOL, role_folders
from cmux_team.trace.ledger import Grouping, totals
from cmux_team.trace.lookup import describe_cost, find_requests, read_transcript
from cmux_team.ui.web import charts, diff
from cmux_team.ui.web.rendering import Visit, by_button, fingerprint, render
from cmux_team.views.agents import agent_output
from cmux_team.views.diff import Comparison, find_comparison, is_same_change, read_change, read_comparison
from cmux_team.views.logs import LOG_TAIL, task_log, task_log_names, task_log_size
from cmux_team.views.period import last_looked, period_start, read_period, spend_since, unread_before
from cmux_team.views.questions import Question, read_question
from cmux_team.views.quota import read_quotas
from cmux_team.views.reading import is_to_read, riskiest_first
from cmux_team.views.report import TaskReport, report_task, spend_by_task
from cmux_team.views.states import TaskStates
from cmux_team.views.status import Overview, read_overview
from cmux_team.views.tasks import latest_run, read_summary, task_body, task_details, task_outputs
from cmux_team.views.team import Team
from cmux_team.views.timeline import ACTIVITIES, latest_spans

MAX_ITEMS = 50
MAX_ROWS = 100  # of one state, until "Show all"
MAX_INLINE_DIFF = 60  # lines; a longer one is read on its own page
MAX_WHOLE_GRAPH = 40  # tasks
MAX_SPANS = 100
MAX_REQUESTS = 100
MAX_LOG = 4 * 1024 * 1024  # bytes
PANE_LINES = 60
_QUESTIONS = "Questions"
_GROUPS = {
    Status.ASSIGNED: "In progress",
    Status.READY: "Ready",
    Status.DRAFT: "Drafts",
    Status.ABORTED: "Aborted",
    Status.CLOSED: "Closed",
}


class Approval(NamedTuple):
    revision: int | None
    change_id: str
    summary: str
    files: list[diff.ShownFile]
    is_small: bool


class OpenDiff(NamedTuple):
    files: list[diff.ShownFile]
    version: str
    change_id: str
    revision: int  # 0 unless this diff is one that can be approved now
    is_outdated: bool


class AttentionCard(NamedTuple):
    """An attention item, with what a person needs in order to decide."""

    item: Attention
    entry: TaskEntry | None
    reason: str
    actions: list[Offered]  # on its own task, agent and question
    remedies: list[Offered]  # on anything else, such as the task that it depends on
    question: Question | None = None
    approval: Approval | None = None


def needs_you(visit: Visit) -> str:
    """The report as a page, in the same order."""
    overview = read_overview(visit.team)
    failed_last = sorted(overview.attention, key=lambda item: item.kind is AttentionKind.ABORTED)
    needs = [_need(overview, item) for item in failed_last[:MAX_ITEMS]]
    period = read_period(overview.store, last_looked(visit.team))
    to_read = _to_read(visit.team, overview)
    rest = [entry for entry in riskiest_first(period.landed) if not is_to_read(entry)]
    return render(
        "needs_you",
        visit,
        overview,
        needs=needs,
        period=period,
        spend=spend_since(visit.team, period.since),
        to_read=_reports(visit.team, to_read[:MAX_ITEMS]),
        count_to_read=len(to_read),
        landed=_reports(visit.team, rest[:MAX_ITEMS]),
        count_landed=len(rest),
    )


def read(visit: Visit) -> str:
    """One of the tasks to read, by default the first. It stays on the screen after it is marked as read."""
    overview = read_overview(visit.team)
    ids = [entry.id for entry in _to_read(visit.team, overview)]
    if not (task_id := visit.task_id if "task" in visit.values else next(iter(ids), "")):
        return needs_you(visit._replace(path="/"))
    entry = overview.store[task_id]
    [report] = _reports(visit.team, [entry])
    return render(
        "read", visit, overview, entry=entry, report=report, ids=ids, diff=_open_diff(visit, entry.id)
    )


def _to_read(team: Team, overview: Overview) -> list[TaskEntry]:
    """In the report's order: those of its period, and then those that are left from earlier."""
    since = last_looked(team)
    return read_period(overview.store, since).to_read + unread_before(overview.store, since)


def _reports(team: Team, entries: list[TaskEntry]) -> list[TaskReport]:
    spends = spend_by_task(team) if entries else {}
    return [report_task(team, entry, spends.get(entry.id)) for entry in entries]


def tasks(visit: Visit) -> str:
    overview, words = read_overview(visit.team), visit.text("q").casefold().split()
    states = TaskStates(overview)
    groups: dict[str, list[TaskEntry]] = {label: [] for label in (_QUESTIONS, *_GROUPS.values())}
    for entry in overview.store.listed():
        if entry.status in _GROUPS and all(_is_found(word, entry, states) for word in words):
            is_question = entry.status is Status.DRAFT and entry.task.type is TaskType.BLOCKER
            groups[_QUESTIONS if is_question else _GROUPS[entry.status]].append(entry)
    groups[_GROUPS[Status.CLOSED]].sort(key=lambda entry: entry.ended_at, reverse=True)
    listed = [(label, entries) for label, entries in groups.items() if entries]
    return render(
        "tasks",
        visit,
        overview,
        groups=listed,
        ready=all_actions()["ready"],
        limit=None if visit.text("all") else MAX_ROWS,
    )


def _is_found(word: str, entry: TaskEntry, states: TaskStates) -> bool:
    """A search looks at all that a row shows. `#2` is task 002, and no other."""
    task, state = entry.task, states[entry.id]
    if re.fullmatch("#[0-9]+", word):
        return word[1:].lstrip("0") == entry.id.lstrip("0") or word in task.title.split()
    shown = (
        entry.id,
        task.title,
        entry.status,
        task.type,
        task.priority,
        *state,
        "to read" * is_to_read(entry),
    )
    return word in " ".join(shown).casefold()


def graph(visit: Visit) -> str:
    """A graph that is too large to follow opens on one task: one that needs a person, or is at work."""
    overview = read_overview(visit.team)
    listed = overview.store.listed()
    entries = connected = connected_tasks(listed)
    chosen = overview.store[visit.task_id].id if visit.text("task") else ""
    if not (chosen or visit.text("all")) and len(connected) > MAX_WHOLE_GRAPH:
        open_ids = dict.fromkeys(entry.id for entry in connected if entry.is_open)
        urgent = (*(item.task_id or "" for item in overview.attention), *overview.runs, *open_ids)
        chosen = next(task_id for task_id in urgent if task_id in open_ids)
    if chosen:
        entries = charts.chain_of(chosen, listed)
    return render(
        "graph", visit, overview, graph=charts.lay_out_graph(entries), chosen=chosen, total=len(connected)
    )


def task(visit: Visit) -> str:
    team, overview = visit.team, read_overview(visit.team)
    entry = overview.store[visit.task_id]
    run = latest_run(overview, entry.id)
    items = [item for item in overview.attention if entry.id in (item.task_id, item.blocker_id)]
    summary = "" if entry.is_open else read_summary(team, entry).body
    outputs = task_outputs(team, entry.id, first=run.lead if run else "")
    return render(
        "task",
        visit,
        overview,
        entry=entry,
        run=run,
        needs=[_need(overview, item) for item in items],
        waits_for=[overview.store.entries[each] for each in entry.needs if each in overview.store.entries],
        holds_up=[each for each in overview.store.listed() if entry.id in each.needs],
        body=task_body(overview, entry),
        summary=summary,
        outputs=outputs,
        panes=[(agent, _pane_text(team, agent)) for agent in overview.agents.get(entry.id, ())],
        logs=task_log_names(team, entry.id),
    )


def task_diff(visit: Visit) -> str:
    overview = read_overview(visit.team)
    entry = overview.store[visit.task_id]
    approvals = (item for item in overview.attention if item.kind is AttentionKind.APPROVAL)
    concerns = [item.facts for item in approvals if item.task_id == entry.id]
    return render("diff", visit, overview, entry=entry, diff=_open_diff(visit, entry.id), concerns=concerns)


def _open_diff(visit: Visit, task_id: str) -> OpenDiff:
    """A refresh sends `version`, and gets no files: the diff that a person is reading is never replaced."""
    current = shown = find_comparison(visit.team, task_id)
    files = []
    if "version" not in visit.values:
        files = diff.show_files(read_comparison(visit.team, current))
    elif version := visit.text("version"):
        shown = Comparison.of_version(version)._replace(change_id=visit.text("change"))
    else:
        shown = None
    is_current = is_same_change(visit.team, shown, current)
    version, change_id = (shown.version, shown.change_id) if shown else ("", "")
    revision = current.revision if current and is_current else None
    return OpenDiff(files, version, change_id, revision or 0, is_outdated=not is_current)


def diff_of_one_file(visit: Visit) -> str:
    change = read_comparison(visit.team, Comparison.of_version(visit.text("version")))
    for file in parse_patch(change.patch, change.files):
        if file.path == visit.text("path"):
            return diff.file_html(file, is_coloured=True)
    raise TeamError("The diff has no such file. Load the page again.")


def task_form(visit: Visit) -> str:
    overview, shown, body = read_overview(visit.team), Task(), ""
    if "task" in visit.values:
        details = task_details(visit.team, visit.task_id)
        shown, body = details.entry.task, details.body
    roles = sorted({*role_folders(visit.team), shown.role} - {"", MASTER, PROTOCOL})
    return render(
        "task_form", visit, overview, task=shown, body=body, roles=roles, shown=fingerprint((shown, body))
    )


def log(visit: Visit) -> str:
    overview = read_overview(visit.team)
    name, size = visit.text("name"), MAX_LOG if visit.text("all") else LOG_TAIL
    text = task_log(visit.team, visit.task_id, name, size)
    has_more = size < min(MAX_LOG, task_log_size(visit.team, visit.task_id, name))
    return render("log", visit, overview, entry=overview.store[visit.task_id], text=text, has_more=has_more)


def night(visit: Visit) -> str:
    """By default, its period is the report's."""
    team, overview = visit.team, read_overview(visit.team)
    since = period_start(team, visit.caller, visit.text("since") or None, is_look=False)
    groupings: tuple[Grouping, ...] = ("task", "role", "model")
    return render(
        "night",
        visit,
        overview,
        period=read_period(overview.store, since),
        timeline=charts.lay_out_timeline(latest_spans(overview, MAX_SPANS, since)),
        limit=MAX_SPANS,
        activities=dict.fromkeys(ACTIVITIES.values()),
        spend=spend_since(team, since),
        quotas=read_quotas(overview),
        costs={by: sorted(totals(team, by, since=since), key=lambda total: -total.usd) for by in groupings},
    )


def traces(visit: Visit) -> str:
    task_id = visit.task_id if visit.text("task") else None
    found = find_requests(visit.team, task_id=task_id, search=visit.text("q") or None, limit=MAX_REQUESTS)
    overview = read_overview(visit.team)
    return render("traces", visit, overview, requests=found, limit=MAX_REQUESTS, describe_cost=describe_cost)


def conversation(visit: Visit) -> str:
    """A request never changes, so a refresh brings only the frame around it up to date."""
    if "shown" in visit.values:
        return render("conversation", visit, read_overview(visit.team), transcript=None)
    transcript = read_transcript(visit.team, visit.number("request"))
    cost = describe_cost(transcript.request)
    return render("conversation", visit, read_overview(visit.team), transcript=transcript, cost=cost)


def _remedies_elsewhere(item: Attention, own: list[Offered]) -> list[Offered]:
    known = {(each.action.name, each.target) for each in own}
    wanted = ((all_actions().get(each.action), each.target) for each in item.remedies)
    return [
        Offered(action, action.offer, target)
        for action, target in wanted
        if action and action.offer and (action.name, target) not in known
    ]


def _need(overview: Overview, item: Attention) -> AttentionCard:
    actions = offered_for_item(overview, item)
    entry, run = overview.store.entries.get(item.task_id or ""), overview.runs.get(item.task_id or "")
    if blocker := overview.store.entries.get(item.blocker_id):
        return AttentionCard(item, entry, "", actions, [], read_question(overview, blocker))
    # Each remedy is a button. Only what takes a terminal, and has no button in its place, is put into words.
    can_allow = any(each.action.name == "allow" for each in actions)
    in_words = [each for each in item.remedies if each.action == "attach" and not can_allow]
    need = AttentionCard(
        item,
        entry,
        describe(item.facts, in_words, by_button()),
        actions,
        _remedies_elsewhere(item, actions),
    )
    if item.kind is not AttentionKind.APPROVAL or not run:
        return need
    team, lead = overview.store.team, overview.agent_for(run.id)
    summary = read_short_summary(agent_output(team, lead)) if lead else ""
    return need._replace(
        approval=_approval(team, run.id, run.candidate, run.revision)._replace(summary=summary)
    )


@lru_cache(MAX_ITEMS)
def _approval(team: Team, task_id: str, _candidate: Candidate | None, _revision: int) -> Approval:
    """Cached, so that git runs once however long the task waits."""
    change = read_change(team, task_id)
    is_small = change.patch.count("\n") <= MAX_INLINE_DIFF
    files = [file if is_small else file._replace(html=None) for file in diff.show_files(change)]
    return Approval(change.revision, change.change_id, "", files, is_small)


def _pane_text(team: Team, agent: Agent) -> str:
    screen = None
    with suppress(TeamError):  # its pane has just closed
        screen = terminal.agent_screen(team, agent)
    text = without_terminal_escapes(screen or agent.last_output).translate({0x0E: None, 0x0F: None})
    return last_lines(text, PANE_LINES, 20_000)


ROUTES: dict[str, Callable[[Visit], str]] = {
    "/": needs_you,
    "/read": read,
    "/read/{task}": read,
    "/tasks": tasks,
    "/tasks/graph": graph,
    "/tasks/new": task_form,
    "/tasks/{task}": task,
    "/tasks/{task}/diff": task_diff,
    "/tasks/{task}/diff/file": diff_of_one_file,
    "/tasks/{task}/edit": task_form,
    "/tasks/{task}/logs/{name}": log,
    "/night": night,
    "/traces": traces,
    "/traces/{request}": conversation,
}
