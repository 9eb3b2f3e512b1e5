"""What a person can do about a wait or a refusal, as data that each front end words in its own way."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

# The command for each action whose command is not simply its name and its target.
COMMANDS = {
    "abort": "abort-task {}",
    "acknowledge": "close-task {}",
    "allow": "attach",
    "answer": 'answer {} "..."',
    "approve": "approve-task {}",
    "close": "close-task {}",
    "create": "create-task",
    "decline": "attach",
    "delete": "delete-task {}",
    "dismiss": "delete-task {}",
    "edit": "update-task {}",
    "follow_up": "create-task --follows {}",
    "kill": "kill-agent {}",
    "message": 'send-agent {} "..."',
    "ready": "update-task {} --ready",
    "reject": "approve-task {} --reject WHY",
    "restart": "restart-task {}",
    "revert": "revert-task {}",
    "spawn": "spawn-agent",
    "submit": "submit-task {}",
    "take": "take-task {}",
}


class Remedy(NamedTuple):
    """One thing to do, as in `Remedy("Start it", "ready", "004")`."""

    purpose: str  # how its sentence begins; a front end adds "with" and a command, a key or a button
    action: str  # a name in the table of actions, or a command that only shows something, such as `diff`
    target: str = ""  # the id of a task or an agent
    flags: str = ""  # what the command line needs in addition, such as `--message ADVICE`

    @property
    def command(self) -> str:
        words = COMMANDS.get(self.action, self.action.replace("_", "-") + " {}").format(self.target).strip()
        return f"`{f'cmux-team {words} {self.flags}'.strip()}`"


# How a front end names the way to a remedy. It returns "" if it has none, and the remedy is left out.
Wording = Callable[[Remedy], str]


def describe(
    facts: str, remedies: Iterable[Remedy], wording: Wording = lambda remedy: remedy.command, gap: str = " "
) -> str:
    """The facts, then `gap`, then a sentence for each remedy. By default, the sentences name commands."""
    advice = " ".join(f"{remedy.purpose} with {way}." for remedy in remedies if (way := wording(remedy)))
    return ("\n" if "\n" in facts else gap).join(filter(None, [facts, advice]))


class Hint(NamedTuple):
    """Something that a person should know after an action, and what they can do about it."""

    facts: str
    remedies: tuple[Remedy, ...] = ()

    def __str__(self) -> str:
        return describe(*self)


START = Remedy("Start it", "start")
RESUME = Remedy("Let them start", "resume")
NOT_RUNNING = Hint("The team is not running.", (START,))
