"""What every reader returns, and the words for status and priority that the formats share."""

import re
import unicodedata
import zlib
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from cmux_team.model.task import Priority, Task, clean_title

MAX_ITEM_TITLE = 120
MAX_FILES = 50
FOLDER_FORMATS = ("folder", "backlogmd")
SPEC_FORMATS = ("speckit", "kiro", "openspec")  # ordered phases, with a specification beside them


class ItemState(StrEnum):
    """Every state but `OPEN` is a reason to leave an item out."""

    OPEN = "open"
    FINISHED = "finished"
    DROPPED = "dropped"
    DEFERRED = "deferred"
    GROUP = "only groups other items"
    EMPTY = "empty"
    NOT_WORK = "not a piece of work"
    GATE = "waits for a person or an event"
    CONDITIONAL = "only needed if another item fails"

    @property
    def is_pending(self) -> bool:
        """Whether the item may still happen, although no task is made for it now."""
        return self in (ItemState.DEFERRED, ItemState.GATE, ItemState.CONDITIONAL)


@dataclass(eq=False)
class Item:
    """One piece of work, as its source describes it."""

    key: str  # its id; or, where a format has no lasting ids, `number or section/its-own-words`
    task: Task  # its title, priority and the like; the id and dependencies are added later
    body: str = ""
    state: ItemState = ItemState.OPEN
    names: tuple[str, ...] = ()  # what other items may call it, besides its key and its title
    waits_for: list[str] = field(default_factory=list)  # keys, names or titles
    parent: str = ""
    is_epic: bool = False
    open_boxes: list[tuple[int, str]] = field(default_factory=list)  # each one's line, from 0, and its text


@dataclass(eq=False)
class Backlog:
    format: str
    path: Path | None  # None: standard input
    items: list[Item]
    scope: str = ""  # a tag or a feature, where one file holds several or is rewritten for each
    in_order: bool = False  # each item waits for the one before it
    context: str = ""  # what the source says about all of its items
    title: str = ""  # tells one feature's phases from another's, where there is no path
    warnings: list[str] = field(default_factory=list)

    @property
    def has_global_keys(self) -> bool:
        """A tracker's keys mean the same in every export, whatever the file is called."""
        return self.format in ("beads", "jira", "linear")

    @property
    def is_folder(self) -> bool:
        return self.format in FOLDER_FORMATS


_STATES = {
    ItemState.FINISHED: (
        "done complete completed closed finished resolved fixed shipped released merged x 完了 "
        "recentlydone recentlycompleted recentlyshipped"
    ),
    ItemState.DROPPED: "canceled cancelled dropped wontdo wontfix willnotdo rejected duplicate obsolete "
    "abandoned archived deleted tombstone invalid skipped aborted",
    ItemState.DEFERRED: "deferred postponed onhold",
}
_PRIORITIES = {
    Priority.HIGH: "highest high urgent critical blocker major must musthave p0 p1 0 1 高",
    Priority.MEDIUM: "medium normal should shouldhave p2 2 中",
    Priority.LOW: "lowest low minor trivial optional nicetohave someday could couldhave p3 p4 p5 3 4 5 低",
}
_LIST_NAMES = (
    "todo todos tasks tasklist backlog inprogress doing next upnext now soon later today thisweek thismonth "
    "priority priorities planned future"
)
_STATE_OF = {word: state for state, words in _STATES.items() for word in words.split()}
_PRIORITY_OF = {word: priority for priority, words in _PRIORITIES.items() for word in words.split()}

# `C++` is not `C#`, and `<` is not `>`. The two ranges hold vowel signs, which `\w` leaves out.
_WORD = re.compile(r"[^\W_](?:[^\W_]|[+#\u0300-\u036f\u0900-\u0eff])*|[<>=]+")
_PATH = re.compile(r"(?<![\w/:.\\~@*-])(?:\./)?((?:[\w.*@-]++/)*+[\w.*-]*+)", re.ASCII)
_SOURCE_FILE = re.compile(
    r"\.(?:py|[cm]?[jt]sx?|go|rs|rb|java|kt|swift|c|h|cc|cpp|cs|sln|php|sh|sql|s?css|html|vue"
    r"|md|txt|json|ya?ml|toml|ini|cfg|xml|lock)$"
)


def fold(text: str) -> str:
    """Keep only the letters and digits, in lower case, so that `Won't Do` equals `wont_do`."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", text).casefold())


def whole_number(text: str) -> str:
    """A spreadsheet or a script may write the id or priority 4 as `4.0`."""
    return text[:-2] if re.fullmatch(r"\d+\.0", text) else text


def words_key(text: str) -> str:
    """The key of an item that has no id: its words, in any language. A long key ends in a checksum."""
    key = "-".join(_WORD.findall(unicodedata.normalize("NFKC", text).casefold()))
    return key if len(key) <= MAX_ITEM_TITLE else f"{key[:MAX_ITEM_TITLE]}-{_checksum(key)}"


def _checksum(text: str) -> str:
    # It has no digits, since a changed number tells two items apart.
    return f"{zlib.crc32(text.encode()):08x}".translate(str.maketrans("0123456789", "ghijklmnop"))


def natural_order(text: str) -> list[tuple[int, str]]:
    """A sort key that puts `x.2` before `x.10`."""
    return [(len(part) if part.isdecimal() else 0, part) for part in re.split(r"(\d+)", text)]


def state_of(status: str) -> ItemState:
    """An unknown status counts as open, since an extra draft costs less than lost work."""
    return _STATE_OF.get(fold(status), ItemState.OPEN)


def priority_of(text: str) -> Priority | None:
    """Reads `High`, `P1`, `2 - Medium` and `Low priority`."""
    word = fold(text).replace("priority", "")
    return _PRIORITY_OF.get(word) or _PRIORITY_OF.get(re.sub(r"^p?\d(?=\D)", "", word))


def is_list_name(heading: str) -> bool:
    """Whether a heading, such as `Done` or `High priority`, says only when its items are due."""
    is_status = fold(heading) in _LIST_NAMES.split() or state_of(heading) is not ItemState.OPEN
    names = heading.split("/")  # as in `Low priority / Nice to have`
    return is_status or all(priority_of(name) is not None for name in names)


def new_task(title: str, priority: Priority | None = None, files: tuple[str, ...] = ()) -> Task:
    short = clean_title(title, MAX_ITEM_TITLE)
    if short.count("`") % 2 > title.count("`") % 2:  # the cut fell inside a code span
        short = "".join(short.rsplit("`", 1))
    return Task(title=short, priority=priority or Priority.MEDIUM, files=files)


def sections(*parts: tuple[str, str]) -> str:
    """Markdown with each text under its heading. Empty texts are left out."""
    written = [(heading, text.strip()) for heading, text in parts if text.strip()]
    return "\n\n".join(f"## {heading}\n\n{text}" if heading else text for heading, text in written)


def files_in(text: str) -> tuple[str, ...]:
    """The paths that a text names. `and/or` and `Node.js` are no paths, unless they are in backticks."""
    found = []
    for match in _PATH.finditer(text):
        path = match[1].rstrip(".")
        is_code = text[match.start() - 1 : match.start()] == "`" == text[match.end() : match.end() + 1]
        has_extension = re.search(r"[\w*]\.[a-z]\w*$", path)
        if "/" in path:
            is_path = has_extension or path.endswith("/") or (is_code and path.endswith("*"))
        else:
            is_path = is_code and _SOURCE_FILE.search(path)
        if is_path and not path.startswith(".."):
            found.append(path)
    return tuple(dict.fromkeys(found))[:MAX_FILES]
