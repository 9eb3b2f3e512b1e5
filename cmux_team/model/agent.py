"""An agent's record, the events that reach it, and what each event does to it."""

from enum import StrEnum

from msgspec import Struct

from cmux_team.model.text import how_it_ended, last_lines
from cmux_team.model.wait import AttentionKind, Wait
from cmux_team.remedies import Remedy

MASTER = "master"
VERIFIER = (
    "verifier"  # the role and the role id of the agent that writes a task's tests without seeing its work
)
MAX_AGENTS_IN_ONE_TASK = 200
MESSAGES_KEPT = 5
KEPT_MESSAGE_LENGTH = 10_000
# The keys of messages that say nothing of the work.
_ABOUT_THE_CONVERSATION = ("retry-", "remind-", "hand-over-")


class AgentState(StrEnum):
    QUEUED = "queued"
    STARTING = "starting"
    WORKING = "working"
    WAITING = "waiting"  # at a prompt that a person must answer
    IDLE = "idle"  # its turn has ended, which does not mean that it has finished
    INTERRUPTED = "interrupted"  # a person stopped its turn
    STALLED = "stalled"  # its turn ended in an API error
    COMPLETED = "completed"
    CRASHED = "crashed"
    KILLED = "killed"


ENDED = frozenset({AgentState.COMPLETED, AgentState.CRASHED, AgentState.KILLED})


class Copy(StrEnum):
    """A worktree in which one of the manager's own agents works, apart from the lead and its sub-agents."""

    REVIEW = "review"  # of the work
    VERIFY = "verify"  # of the base


def output_name(agent_id: str) -> str:
    """The agent's folder in `.team/output/`. It is its task's, but a Verifier has one of its own."""
    task_id, _, role_id = agent_id.partition("-")
    return agent_id if role_id == VERIFIER else task_id


class EventType(StrEnum):
    # From the pane's wrapper.
    LAUNCHED = "launched"
    EXITED = "exited"
    LOST = "lost"  # its pane or its machine went away, through no fault of its own
    # From the agent's hooks.
    OPENED = "opened"
    CLEARED = "cleared"
    PROMPTED = "prompted"
    ACTED = "acted"
    ASKED = "asked"
    ANSWERED = "answered"
    INTERRUPTED = "interrupted"
    STOPPED = "stopped"
    FAILED = "failed"
    # From commands.
    MESSAGE = "message"
    WAKE = "wake"  # something changed on disk
    START = "start"  # `start` has run again


class ApiError(StrEnum):
    RATE_LIMIT = "rate_limit"
    SERVER = "server"
    LOGIN = "login"
    OTHER = "other"


class AgentEvent(Struct, frozen=True, omit_defaults=True):
    type: EventType
    text: str = ""
    session: str = ""
    code: int = 0
    pid: int = 0
    pane: str = ""
    error: ApiError | None = None
    awaiting: bool = False  # something will wake it: an `await-` command, or a helper of its own
    background: tuple[str, ...] = ()  # other commands that it left running
    request: str = ""  # the id of a permission request that a front end can answer
    turn: tuple[float, float] | None = None  # when an ACP agent's turn began and ended, in its last event


class PermissionAnswer(Struct, frozen=True):
    request: str
    is_allowed: bool
    at: float


class Message(Struct, frozen=True):
    number: int
    text: str

    @property
    def tag(self) -> str:
        """The message's first line.

        It keeps a leading `!` or `/` from running, and its echo proves delivery.
        """
        return f"[cmux-team message {self.number}]"

    def __str__(self) -> str:
        return f"{self.tag}\n{self.text}"


class HandOver(Struct, frozen=True):
    """An agent's work goes to a new conversation: with its fallback, a stronger profile, or the same one."""

    profile: str  # empty to keep the profile and the model
    cause: str  # it completes "The earlier agent ...", as in "is not logged in"


class Loop(Struct, frozen=True):
    """An agent keeps making one tool call, and getting one result."""

    launch: str
    call: str
    result: str
    times: int


class Agent(Struct, kw_only=True):
    task_id: str  # empty for the Master
    role: str
    role_id: str
    title: str = ""
    profile: str = ""
    model: str = ""
    created: float = 0
    reviews: str = ""  # for the manager's own Reviewer: the change that it judges
    kind: str = "command"
    state: AgentState = AgentState.QUEUED
    since: float = 0
    problem: Wait | None = None
    untraced: str = ""  # why its requests do not pass the proxy
    # The process, while there is one. Only events that carry this launch count.
    launch: str = ""
    pane: str = ""
    pid: int = 0
    launches: int = 0
    lost_pane_count: int = 0
    session: str = ""
    # The latest turn.
    last_output: str = ""
    error: ApiError | None = None
    retries: int = 0
    awaiting: bool = False
    background: tuple[str, ...] = ()
    reminded: list[str] = []
    request: str = ""  # the latest permission request, if a front end can answer it
    # Follow-ups stay here until the agent has shown that it got them.
    pending_messages: list[Message] = []
    last_message_in_prompt: int = 0
    message_keys: list[str] = []
    last_event: int = 0  # the number of the last message or kill from the history that it has taken in
    # For the agent that takes over from it, which has none of the conversation.
    latest_messages: list[str] = []
    hand_overs: list[str] = []  # one sentence each, for the summary
    latest_loop: str = ""  # a sentence for `status`

    @property
    def id(self) -> str:
        return f"{self.task_id}-{self.role_id}" if self.task_id else self.role_id

    @property
    def copy(self) -> Copy | None:
        """Where it works, unless that is the task's own worktree."""
        if self.reviews:
            return Copy.REVIEW
        return Copy.VERIFY if self.role_id == VERIFIER else None

    @property
    def is_interactive(self) -> bool:
        return self.kind != "command"

    @property
    def has_given_up(self) -> bool:
        return self.state is AgentState.STALLED and self.problem is not None

    @property
    def has_no_output(self) -> bool:
        return self.problem is not None and self.problem.attention_kind is AttentionKind.NO_OUTPUT

    @property
    def is_done(self) -> bool:
        return self.state in ENDED or self.has_given_up or self.has_no_output

    @property
    def open_request(self) -> str:
        """The target for an action that answers this agent's permission request. Empty if there is none."""
        return f"{self.id}/{self.request}" if self.state is AgentState.WAITING and self.request else ""

    def set_state(self, state: AgentState, problem: Wait | None = None) -> None:
        self.state, self.problem = state, problem

    def enqueue_message(self, key: str, text: str) -> None:
        """Queue a follow-up, once for each key however often a recovery repeats the call."""
        if key in self.message_keys:
            return
        self.message_keys.append(key)
        if not key.startswith(_ABOUT_THE_CONVERSATION):
            self.latest_messages = [*self.latest_messages, text[:KEPT_MESSAGE_LENGTH]][-MESSAGES_KEPT:]
        self.pending_messages.append(Message(len(self.message_keys), text))
        if self.is_done or (self.state is AgentState.IDLE and not self.launch):
            is_listening = self.launch and self.is_interactive and self.state is not AgentState.KILLED
            self.set_state(AgentState.IDLE if is_listening else AgentState.QUEUED)

    def hand_over(self, hand_over: HandOver, previous: str, note: str) -> None:
        """Queue it for a new conversation, which begins with the note. One that never ran needs no note."""
        if profile := hand_over.profile:
            taken = "took over from" if note else "ran in place of"
            self.hand_overs.append(
                f"As {self.role_id}, `{profile}` {taken} `{previous}`, which {hand_over.cause}."
            )
            self.profile, self.model = profile, ""
        self.session, self.launch = "", ""
        self.error, self.retries, self.reminded = None, 0, []
        if note:
            self.pending_messages.clear()  # the note quotes them
            self.enqueue_message(f"hand-over-{len(self.message_keys)}", note)
        self.set_state(AgentState.QUEUED)

    def forget_handled_messages(self) -> None:
        """It has handed in work since it got them, so the next agent need not act on them again."""
        pending = {message.text[:KEPT_MESSAGE_LENGTH] for message in self.pending_messages}
        self.latest_messages = [text for text in self.latest_messages if text in pending]

    def has_received(self, key: str) -> bool:
        if key not in self.message_keys:
            return False
        number = self.message_keys.index(key) + 1
        # A `command` agent gets its messages in its prompt, but its record keeps them until it exits.
        is_in_prompt = not self.is_interactive and number <= self.last_message_in_prompt
        return is_in_prompt or all(message.number != number for message in self.pending_messages)

    def apply_event(self, event: AgentEvent) -> None:
        """Take in an event of the current launch."""
        match event.type:
            case EventType.LAUNCHED:
                self.pid, self.pane = event.pid, event.pane
                if not self.is_interactive:
                    self.set_state(AgentState.WORKING)
            case EventType.EXITED | EventType.LOST:
                self._lose_process(event)
            case _ if self.state is not AgentState.KILLED:
                self._follow_turn(event)

    def _follow_turn(self, event: AgentEvent) -> None:
        match event.type:
            case EventType.OPENED if self.state is AgentState.STARTING:
                self.set_state(AgentState.WORKING if self.task_id else AgentState.IDLE)
            case EventType.CLEARED:
                self.session = ""
                if self.task_id and self.state is not AgentState.COMPLETED:
                    self.set_state(AgentState.INTERRUPTED)
            case EventType.PROMPTED:
                self.session = event.session or self.session
                self.pending_messages = [
                    message for message in self.pending_messages if message.tag not in event.text
                ]
                self.set_state(AgentState.WORKING)
            case EventType.ASKED:
                self.request, remedy = event.request, Remedy("Answer", "attach", self.id)
                self.set_state(
                    AgentState.WAITING,
                    Wait(f"{self.id} asks about {event.text}", AttentionKind.PERMISSION, remedies=(remedy,)),
                )
            case EventType.ACTED | EventType.ANSWERED if self.state is AgentState.WAITING:
                self.set_state(AgentState.WORKING)
            case EventType.INTERRUPTED:
                self.set_state(AgentState.INTERRUPTED if self.task_id else AgentState.IDLE)
            case EventType.STOPPED:
                self.last_output, self.error, self.retries, self.lost_pane_count = event.text, None, 0, 0
                self.awaiting, self.background = event.awaiting, event.background
                self.set_state(AgentState.IDLE)
            case EventType.FAILED:
                self.last_output, self.error = event.text, event.error
                self.set_state(AgentState.STALLED)

    def _lose_process(self, event: AgentEvent) -> None:
        self.launch, self.pid = "", 0
        self.awaiting, self.background = False, ()
        if self.state in ENDED or self.state is AgentState.QUEUED:
            return
        if event.type is EventType.LOST:
            self.lost_pane_count += 1
            self.set_state(AgentState.QUEUED)
        elif self.state is AgentState.STARTING and self.session:
            self.session = ""  # the conversation could not be resumed, so begin another
            self.set_state(AgentState.QUEUED)
        elif event.code == 0 and not (self.is_interactive and self.task_id):
            self.last_output, self.lost_pane_count = event.text, 0
            self.pending_messages = [
                message for message in self.pending_messages if message.number > self.last_message_in_prompt
            ]
            self.set_state(AgentState.QUEUED if self.pending_messages else AgentState.IDLE)
        else:
            self.crash(how_it_ended(event.code), event.text)

    def crash(self, how: str, output: str) -> None:
        self.last_output = output
        tail = last_lines(output, 12, 1500) or "(none)"
        self.set_state(
            AgentState.CRASHED, Wait(f"{self.id} {how}. Its last output:\n{tail}", AttentionKind.CRASH)
        )
