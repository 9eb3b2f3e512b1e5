"""A task: its id, what its file says, its status, and the statuses that it may move to."""

import re
import unicodedata
import zlib
from collections.abc import Iterable
from enum import StrEnum

from msgspec import Struct
from msgspec.structs import replace

from cmux_team.errors import TeamError
from cmux_team.model.marks import Size
from cmux_team.model.proof import Proof
from cmux_team.model.text import one_line, without_terminal_escapes

MAX_TASK_BYTES = 1024 * 1024
MAX_TITLE = 500
MAX_OPEN_TASKS = 5000
MAX_BACKLOG_BYTES = 20 * 1024 * 1024
MAX_RAISED_BY_ONE_TASK = 50

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")

MAX_RANGE = 10_000
PLAN_SOURCE = "plan"  # the `source` of a request that `plan` filed. Its parts have `plan 012`


def clean_title(text: str, limit: int | None = None) -> str:
    """The title as one line with no control characters, since it becomes a commit's subject."""
    visible = _CONTROL.sub(" ", without_terminal_escapes(text))
    return one_line(visible, limit) or "Untitled"


class Status(StrEnum):
    DRAFT = "draft"
    READY = "ready"
    ASSIGNED = "assigned"
    CLOSED = "closed"
    ABORTED = "aborted"
    DELETED = "deleted"


OPEN = frozenset({Status.DRAFT, Status.READY, Status.ASSIGNED})
TRANSITIONS = {
    Status.DRAFT: {Status.READY, Status.CLOSED, Status.ABORTED, Status.DELETED},
    Status.READY: {Status.DRAFT, Status.ASSIGNED, Status.CLOSED, Status.ABORTED, Status.DELETED},
    Status.ASSIGNED: {Status.READY, Status.CLOSED, Status.ABORTED},
    Status.ABORTED: {Status.DRAFT, Status.READY, Status.CLOSED, Status.DELETED},
    Status.CLOSED: {Status.DELETED},
    Status.DELETED: set(),
}


class Priority(StrEnum):
    HIGH = "high"
    MEDIUM = "medium"
    LOW = "low"


class TaskType(StrEnum):
    TASK = "task"
    BLOCKER = "blocker"
    DECISION = "decision"
    FINDING = "finding"


class Task(Struct, frozen=True, omit_defaults=True):
    """A task's front matter. `status` is only what the file asks for; the entry has the real one."""

    id: str = ""
    title: str = ""
    priority: Priority = Priority.MEDIUM
    type: TaskType = TaskType.TASK
    depends_on: tuple[str, ...] = ()
    role: str = ""
    agent: str = ""
    model: str = ""
    base_branch: str = ""
    exclusive: bool = False
    run_after_all: bool = False
    read_only: bool = False  # its agents only report: their edits are thrown away
    verify: bool | None = None  # None leaves these two to the team's settings
    review: bool | None = None
    created_at: str = ""
    created_by: str = ""
    status: str = ""
    issue: str = ""  # the URL of the GitHub issue that it came from
    accept: str = ""  # a shell command that its work must pass, besides `check`
    source: str = ""  # where `import` found it, as `path#item`
    files: tuple[str, ...] = ()  # paths or globs that its work will probably touch

    @property
    def runs_last(self) -> bool:
        return self.exclusive or self.run_after_all

    def new_key(self, body: str) -> str:
        """A name that no other task has, even with this id. Every clone derives the same from the file."""
        facts = f"{self.title}\n{self.created_at or body.strip()}".encode(errors="replace")
        return f"{self.id}-{zlib.crc32(facts):08x}"


class Deliverable(Struct, frozen=True, omit_defaults=True, rename="camel"):
    kind: str  # merged, branch, pr, parts or none
    branch: str = ""
    sha: str = ""
    pr_url: str = ""
    files: tuple[str, ...] = ()


NOTHING = Deliverable("none")
IN_PARTS = Deliverable("parts")  # The task's parts have its work.


class RunResult(Struct, frozen=True, omit_defaults=True):
    """How a running task is to end. `READY` is a restart."""

    status: Status
    journal: str = ""
    deliverable: Deliverable | None = None
    failed: bool = False  # nobody asked for this result, so a person must be told
    needed_no_change: bool = False  # its lead found that there was nothing to do
    by: str = ""  # who asked for it: "person", an agent's id, or empty for the manager


class Premade(Struct, frozen=True, omit_defaults=True):
    """Work that plain code has made: a revert, or else the upstream's commits, to be merged."""

    commit: str  # where the task's branch starts
    reverts: str = ""  # the id of the task that it undoes


class Split(Struct, frozen=True, omit_defaults=True, rename="camel"):
    """How a task is done in parts, and how far that has come. Its parts are filed in rounds."""

    starts_parts: bool = False  # without asking a person
    max_rounds: int = 0  # 0 stands for the setting `max_attempts`
    rounds: int = 0  # those that have begun since a person last started the task
    latest_parts: tuple[str, ...] = ()  # those of the latest round
    # If its parts are the tasks of GitHub issues, and no planner's: the number of one issue, or of a Project.
    issue: int = 0
    project: int = 0

    @property
    def is_from_github(self) -> bool:
        return bool(self.issue or self.project)

    def describe_round(self, max_attempts: int) -> str:
        tasks = f"task {format_ids(self.latest_parts)}" if self.latest_parts else "no task"
        return f"Round {self.rounds} of at most {self.max_rounds or max_attempts}: {tasks}."


class TaskEntry(Struct, omit_defaults=True, rename="camel"):
    """The current state of one task. `task-state.json` shows these."""

    status: Status  # only `TaskStore.move` changes it
    key: str = ""  # see `Task.new_key`
    version: int = 0  # it grows whenever the entry changes
    assigned_at: str = ""
    closed_at: str = ""
    aborted_at: str = ""
    deleted_at: str = ""
    journal: str = ""
    deliverable: Deliverable | None = None
    reverted_by: str = ""  # the task that undid its work, until that work is restored
    failed: bool = False
    needed_no_change: bool = False
    branch: str = ""  # where its unlanded work is
    raised_by: str = ""  # the agent that created it
    closed_by: str = ""
    flags: tuple[str, ...] = ()  # short reasons why the finished task deserves a second look
    proof: Proof | None = None  # of its latest change to source, once that has passed the check
    size: Size | None = None  # of the change with which its last run ended
    is_read: bool = False  # a person has read that change
    may_have_landed: bool = False  # its file came from elsewhere, so another clone may have run it
    parent: str = ""  # the task that this one is a part of
    parts: tuple[str, ...] = ()  # of all rounds
    split: Split | None = None  # With this, no lead does the task itself.
    # What commands ask of the manager.
    requested_result: RunResult | None = None
    premade: Premade | None = None
    taken: bool = False  # a person works on it, in place of a lead
    submission: int = 0  # the person has submitted it, if this is above the run's `rework_count`
    fresh: bool = False  # the next run starts from the base, and not from `branch`
    imported: str = ""  # checksums of what `import` last wrote, which tell a person's edits from the source's
    # The file as last read, so that nothing needs to parse it again until it changes.
    file: str = ""
    signature: str = ""
    edited_at: float = 0
    task: Task = Task()

    @property
    def id(self) -> str:
        return self.task.id

    @property
    def is_open(self) -> bool:
        return self.status in OPEN

    @property
    def needs(self) -> tuple[str, ...]:
        """The tasks that have to end before this one can."""
        return self.task.depends_on + self.parts

    @property
    def task_in_graph(self) -> Task:
        """The task as a graph of dependencies has it: after its parts too."""
        return replace(self.task, depends_on=self.needs) if self.parts and self.is_open else self.task

    @property
    def resumes_work(self) -> bool:
        """Whether its next run starts from `branch`. A goal is judged without work that has not landed."""
        return bool(self.branch) and not (self.fresh or self.split)

    @property
    def is_goal(self) -> bool:
        """Whether it gets further rounds of parts until something judges it done."""
        return self.split is not None and bool(self.task.accept or self.split.is_from_github)

    @property
    def closes_once_planned(self) -> bool:
        """A request with nothing to judge it by is only for a plan."""
        return self.task.source == PLAN_SOURCE and not self.task.accept

    @property
    def task_to_run(self) -> Task:
        """The task as its next run has it. One that is split is only planned, and that goes first."""
        if not self.split or self.split.is_from_github:
            return self.task
        planning = replace(self.task, role="planner", read_only=True, priority=Priority.HIGH)
        return replace(planning, exclusive=False, run_after_all=False)

    @property
    def is_upstream_merge(self) -> bool:
        return self.premade is not None and not self.premade.reverts

    @property
    def path(self) -> str:
        return f".team/tasks/{self.file}"

    @property
    def ended_at(self) -> str:
        if self.status is Status.CLOSED:
            return self.closed_at
        return self.aborted_at if self.status is Status.ABORTED else ""

    @property
    def raised_in(self) -> str:
        """The task whose agent created this one."""
        return self.raised_by.partition("-")[0]


def format_id(number: int) -> str:
    return f"{number:03d}"


def format_ids(ids: Iterable[str]) -> str:
    """The short form that `parse_ids` reads, such as `3,5-9`."""
    ranges: list[list[int]] = []
    for number in sorted(set(map(int, ids))):
        if ranges and ranges[-1][1] == number - 1:
            ranges[-1][1] = number
        else:
            ranges.append([number, number])
    return ",".join(str(first) if first == last else f"{first}-{last}" for first, last in ranges)


def parse_id(text: str) -> str:
    """`12`, `012`, `T012` and `#12` all give `012`."""
    match = re.fullmatch(r"[Tt#]?([0-9]{1,12})", unicodedata.normalize("NFKC", text).strip())
    if not match:
        raise TeamError(f"{text!r} is not a task id. Write it as 12, 012, T012 or #12.")
    return format_id(int(match[1]))


def is_ids(text: str) -> bool:
    """Whether `text` looks like ids and ranges, and not like a title or a file name."""
    plain = unicodedata.normalize("NFKC", text)
    return bool(re.fullmatch(r"(?:[Tt#]?[0-9]++[-,、\s]*+)+", plain.strip()))


def parse_ids(text: str) -> list[str]:
    """A list with ranges, such as `3,5-9`, in order and without repeats."""
    ids: list[str] = []
    with_tight_ranges = re.sub(r"\s*-\s*", "-", text)
    for part in re.findall(r"[^,、\s]+", with_tight_ranges):
        first, dash, last = part.partition("-")
        if not (first and dash and last):
            ids.append(parse_id(part))
            continue
        numbers = range(int(parse_id(first)), int(parse_id(last)) + 1)
        if not 0 < len(numbers) <= MAX_RANGE:
            raise TeamError(f"{part!r} is not a range of 1 to {MAX_RANGE:,} tasks. Write it as 5-9.")
        ids.extend(map(format_id, numbers))
    return list(dict.fromkeys(ids))
