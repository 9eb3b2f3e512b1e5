"""An agent's record, the events that reach it, and what each event does to it."""

from enum import StrEnum

from msgspec import Struct

from cmux_team.model.text import how_it_ended, last_lines
from cmux_team.model.wait import Need, Wait

MASTER = "master"
MAX_AGENTS_IN_ONE_TASK = 200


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


class Signal(StrEnum):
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
    STOPPED = "stopped"
    FAILED = "failed"
    # From commands.
    MESSAGE = "message"
    KILL = "kill"
    LOOK = "look"  # something changed on disk
    START = "start"  # `start` has run again


class ApiError(StrEnum):
    RATE_LIMIT = "rate_limit"
    SERVER = "server"
    LOGIN = "login"
    OTHER = "other"


class Event(Struct, frozen=True, omit_defaults=True):
    signal: Signal
    text: str = ""
    session: str = ""
    code: int = 0
    pid: int = 0
    pane: str = ""
    error: ApiError | None = None
    awaiting: bool = False  # something will wake it: an `await-` command, or a helper of its own
    background: tuple[str, ...] = ()  # other commands that it left running


class Message(Struct, frozen=True):
    number: int
    text: str

    @property
    def tag(self) -> str:
        """Opens the message: a leading `!` or `/` would run as a command. Its echo is the receipt."""
        return f"[cmux-team message {self.number}]"

    def __str__(self) -> str:
        return f"{self.tag}\n{self.text}"


class Agent(Struct, kw_only=True):
    task_id: str  # empty for the Master
    role: str
    role_id: str
    title: str = ""
    profile: str = ""
    model: str = ""
    created: float = 0
    kind: str = "command"
    state: AgentState = AgentState.QUEUED
    since: float = 0
    trouble: Wait | None = None
    untraced: str = ""  # why its requests do not pass the proxy
    # The process, while there is one. Only events that carry this launch count.
    launch: str = ""
    pane: str = ""
    pid: int = 0
    launches: int = 0
    losses: int = 0
    session: str = ""
    # The latest turn.
    last_words: str = ""
    error: ApiError | None = None
    retries: int = 0
    awaiting: bool = False
    background: tuple[str, ...] = ()
    reminded: list[str] = []
    # Follow-ups stay in `mail` until the agent has shown that it got them.
    mail: list[Message] = []
    carried: int = 0  # the number of the last message in this launch's prompt
    told: list[str] = []

    @property
    def id(self) -> str:
        return f"{self.task_id}-{self.role_id}" if self.task_id else self.role_id

    @property
    def is_interactive(self) -> bool:
        return self.kind != "command"

    @property
    def has_given_up(self) -> bool:
        return self.state is AgentState.STALLED and self.trouble is not None

    @property
    def has_no_output(self) -> bool:
        return self.trouble is not None and self.trouble.need is Need.NO_OUTPUT

    @property
    def is_done(self) -> bool:
        return self.state in ENDED or self.has_given_up or self.has_no_output

    def become(self, state: AgentState, trouble: Wait | None = None) -> None:
        self.state, self.trouble = state, trouble

    def tell(self, key: str, text: str) -> None:
        """Queue a follow-up, once for each key however often a recovery repeats the call."""
        if key in self.told:
            return
        self.told.append(key)
        self.mail.append(Message(len(self.told), text))
        if self.is_done or (self.state is AgentState.IDLE and not self.launch):
            is_listening = self.launch and self.is_interactive and self.state is not AgentState.KILLED
            self.become(AgentState.IDLE if is_listening else AgentState.QUEUED)

    def hear(self, event: Event) -> None:
        """Take in an event of the current launch."""
        match event.signal:
            case Signal.LAUNCHED:
                self.pid, self.pane = event.pid, event.pane
                if not self.is_interactive:
                    self.become(AgentState.WORKING)
            case Signal.EXITED | Signal.LOST:
                self._lose_process(event)
            case _ if self.state is not AgentState.KILLED:
                self._follow_turn(event)

    def _follow_turn(self, event: Event) -> None:
        match event.signal:
            case Signal.OPENED if self.state is AgentState.STARTING:
                self.become(AgentState.WORKING if self.task_id else AgentState.IDLE)
            case Signal.CLEARED:
                self.session = ""
                if self.task_id and self.state is not AgentState.COMPLETED:
                    self.become(AgentState.INTERRUPTED)
            case Signal.PROMPTED:
                self.session = event.session or self.session
                self.mail = [message for message in self.mail if message.tag not in event.text]
                self.become(AgentState.WORKING)
            case Signal.ASKED:
                remedy = f"Answer with `cmux-team attach {self.id}`."
                self.become(
                    AgentState.WAITING, Wait(f"{self.id} asks about {event.text}\n{remedy}", Need.PERMISSION)
                )
            case Signal.ACTED | Signal.ANSWERED if self.state is AgentState.WAITING:
                self.become(AgentState.WORKING)
            case Signal.STOPPED:
                self.last_words, self.error, self.retries, self.losses = event.text, None, 0, 0
                self.awaiting, self.background = event.awaiting, event.background
                self.become(AgentState.IDLE)
            case Signal.FAILED:
                self.last_words, self.error = event.text, event.error
                self.become(AgentState.STALLED)

    def _lose_process(self, event: Event) -> None:
        self.launch, self.pid = "", 0
        self.awaiting, self.background = False, ()
        if self.state in ENDED or self.state is AgentState.QUEUED:
            return
        if event.signal is Signal.LOST:
            self.losses += 1
            self.become(AgentState.QUEUED)
        elif self.state is AgentState.STARTING and self.session:
            self.session = ""  # the conversation could not be resumed, so begin another
            self.become(AgentState.QUEUED)
        elif event.code == 0 and not (self.is_interactive and self.task_id):
            self.last_words, self.losses = event.text, 0
            self.mail = [message for message in self.mail if message.number > self.carried]
            self.become(AgentState.QUEUED if self.mail else AgentState.IDLE)
        else:
            self.crash(how_it_ended(event.code), event.text)

    def crash(self, how: str, output: str) -> None:
        self.last_words = output
        said = last_lines(output, 12, 1500) or "(none)"
        self.become(AgentState.CRASHED, Wait(f"{self.id} {how}. Its last output:\n{said}", Need.CRASH))
