"""What is known about a finished run. `summary.md` and the report are both made from this record."""

from msgspec import Struct

from cmux_team.model.agent_output import Outcome
from cmux_team.model.marks import Mark, Size
from cmux_team.model.proof import Proof
from cmux_team.model.spend import Spend
from cmux_team.model.task import RunResult, TaskType


class Judgement(Struct, frozen=True, omit_defaults=True):
    """What a gate said about a candidate that did not go back to its lead."""

    key: str  # what the gate judged; it counts only for a candidate with the same key
    note: str = ""  # for the summary
    flag: str = ""  # a few words, if the task deserves a second look
    concern: str = ""  # why the work lands only with a person's approval; empty for a pass
    log: str = ""  # the name of the log of the command that the gate ran
    proof: Proof | None = None

    @property
    def text(self) -> str:
        return self.note or self.concern


class RaisedTask(Struct, frozen=True):
    id: str
    type: TaskType
    title: str


class UndeliveredMessage(Struct, frozen=True):
    agent_id: str
    text: str


class Contribution(Struct, frozen=True):
    """The attempts that one profile led in a row, and what the task's agents spent meanwhile."""

    profile: str
    model: str
    first_attempt: int
    last_attempt: int
    spend: Spend


class Evidence(Struct, frozen=True, kw_only=True, omit_defaults=True, tag_field="form", tag="record"):
    """What is known about a finished run. The manager found all of it, apart from the lead's `report`."""

    task_id: str
    title: str
    result: RunResult
    flags: tuple[str, ...] = ()  # short reasons why the task deserves a second look
    # What the lead said.
    lead: str  # its role
    outcome: Outcome | None = None
    report: str = ""  # its output file, or else the last lines of its pane
    # What the gates said about the work as it was at the end.
    judgements: dict[str, Judgement] = {}  # by gate, in their order
    check_command: str | None = None  # empty if the project has no check; None if no work reached the gates
    is_approved: bool = False  # by a person
    # What the work changed.
    files: tuple[str, ...] = ()
    size: Size | None = None  # None if no work reached the gates
    marks: tuple[Mark, ...] = ()
    ignored_files: tuple[str, ...] = ()  # git ignores them, so they were left out
    tests_added: tuple[str, ...] = ()
    tests_changed: tuple[str, ...] = ()
    tests_removed: tuple[str, ...] = ()
    # How the run went.
    attempts: int
    max_attempts: int
    sent_back_for: tuple[str, ...] = ()  # a `ReworkReason` for each time
    declined_commands: tuple[str, ...] = ()
    hand_overs: tuple[str, ...] = ()  # a sentence for each time that another profile took an agent's place
    contributions: tuple[Contribution, ...] = ()
    loops: tuple[str, ...] = ()  # a sentence for each
    notes: tuple[str, ...] = ()  # a sentence for each check, review and return to the lead
    undelivered: tuple[UndeliveredMessage, ...] = ()
    raised: tuple[RaisedTask, ...] = ()
    spend: Spend = Spend()


class ImportedSummary(Struct, frozen=True, tag_field="form", tag="text"):
    """What stands in for the evidence of a run that an earlier version ended. It kept only text."""

    text: str  # all of `summary.md`
    lead_summary: str
    evidence_lines: tuple[str, ...]
