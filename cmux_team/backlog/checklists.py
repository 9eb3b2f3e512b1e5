"""Markdown backlogs: Spec Kit, Kiro, OpenSpec, a plain checklist, and a list of headings."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from cmux_team.backlog.item import (
    MAX_ITEM_TITLE,
    Backlog,
    Item,
    State,
    files_in,
    fold,
    new_task,
    priority_of,
    state_of,
    words_key,
)
from cmux_team.backlog.markdown import Box, Document, Heading
from cmux_team.errors import TeamError
from cmux_team.model.task import Priority

_SPEC_KIT_ID = re.compile(r"\W*T\d{3,}")
_PHASE = re.compile(r"\W*(?:phase\s+(\d[\w.]*|N\b)|(\d{1,3})[.):](?!\d))[\s:.)–—-]*", re.IGNORECASE)
_TOP_NUMBER = re.compile(r"\**(\d+)[.)](?!\d)\s*")
_CHILD_NUMBER = re.compile(r"\**\d+\.\d+")
_LIST_NAMES = {"todo", "todos", "tasks", "tasklist", "backlog", "inprogress", "doing", "next", "now", "later"}
_TICKED_HEADING = re.compile(r"^\[[xX]\]|✅|✔|[(\[](?i:done|completed?)[)\]]|\bDONE\b")
_TESTS_FIRST = re.compile(r"\btests?\W+first\b|\bfailing tests\b|\btests\b.*\b(?:TDD|must fail)\b", re.I)
_HIGH = re.compile(r"\b(?:high(?:est)?\W+priority|priority\W+high|urgent|critical|must.haves?)\b", re.I)
_LOW = re.compile(r"\b(?:low(?:est)?\W+priority|priority\W+low|nice.to.haves?|optional|someday)\b", re.I)


def detect(document: Document, path: Path | None) -> str:
    texts = [box.text for box in document.boxes]
    if not texts:
        return "headings" if _task_headings(document) else "checklist"
    folders = path.parts if path else ()
    if _phases(document) and _at_least_half(_SPEC_KIT_ID, texts):
        return "speckit"
    is_numbered = _at_least_half(re.compile(f"{_CHILD_NUMBER.pattern}|{_TOP_NUMBER.pattern}"), texts)
    if is_numbered and (_numbered_boxes(document) or ".kiro" in folders):
        return "kiro"
    if (is_numbered or "openspec" in folders) and _phases(document):
        return "openspec"
    return "checklist"


def read_speckit(document: Document, path: Path | None) -> Backlog:
    """One task for each phase. The checklists that close older files are no phases."""
    phases = [
        phase
        for phase in _phases(document)
        if _PHASE.match(phase.text)
        or any(_SPEC_KIT_ID.match(box.text) for box in document.boxes_in(phase.line, phase.end))
    ]
    return _ordered("speckit", document, path, phases, [phase.text for phase in phases])


def read_openspec(document: Document, path: Path | None) -> Backlog:
    """One task for each numbered heading. `Testing` means nothing alone, so the change is named too."""
    phases = _phases(document)
    change = f"{path.parent.name}: " if path and path.parent.parent.name == "changes" else ""
    titles = [change + _split_number(phase.text)[1] for phase in phases]
    return _ordered("openspec", document, path, phases, titles)


def read_kiro(document: Document, path: Path | None) -> Backlog:
    """One task for each top-level number. Children are often not indented, so the number decides."""
    parents = _numbered_boxes(document)
    phases = [] if parents else _phases(document)
    starts = [box.line for box in parents] + [len(document.lines)]
    for box, following in zip(parents, starts[1:], strict=True):
        end = min(following, document.next_heading(box.line))
        phases.append(Heading(box.line, 0, box.text + " (optional)" * box.is_optional, end))
    return _ordered("kiro", document, path, phases, [_split_number(phase.text)[1] for phase in phases])


def _ordered(
    name: str, document: Document, path: Path | None, phases: Sequence[Heading], titles: Sequence[str]
) -> Backlog:
    if not phases:
        raise TeamError(f"{document.name} has no {name} phases with checkboxes. Leave out --format.")
    items = []
    unused = set(document.boxes)
    for phase, title in _join_tests_first(phases, titles):
        boxes = document.boxes_in(phase.line, phase.end)
        unused -= set(boxes)
        number, words = _split_number(phase.text)
        open_lines = [line for box in boxes if box.state is State.OPEN for line in _lines_of(document, box)]
        task = new_task(_plain(title), _priority([phase.text]), files_in("\n".join(open_lines)))
        body = document.text(phase.line, phase.end)
        items.append(Item(f"{number}/{words_key(words)}", task, body, _state_of_all(boxes)))
    warnings = [
        f"{document.name}, line {box.line + 1}: {box.text[:60]!r} is in no phase, so it was left out."
        for box in sorted(unused)
        if box.state is State.OPEN
    ]
    feature = next((heading.text for heading in document.headings if heading.level == 1), "")
    return Backlog(name, path, items, in_order=True, title=feature, warnings=warnings)


def _join_tests_first(phases: Sequence[Heading], titles: Sequence[str]) -> list[tuple[Heading, str]]:
    """A phase that only adds failing tests could never pass the check, so it goes with the next one."""
    joined: list[tuple[Heading, str]] = []
    for phase, title in zip(phases, titles, strict=True):
        if joined and _TESTS_FIRST.search(joined[-1][0].text):
            tests, _ = joined.pop()
            joined.append((phase._replace(line=tests.line), f"{title}, with its tests"))
        else:
            joined.append((phase, title))
    return joined


def read_checklist(document: Document, path: Path | None) -> Backlog:
    """One task for each top-level box. Without boxes: for each item of a list, or each line of a text."""
    boxes = document.boxes or document.list_items()
    is_markdown = path is not None and path.suffix.lower() in (".md", ".markdown")
    if not boxes and not is_markdown and not document.headings:
        lines = [document.lines[line].strip() for line in document.visible_lines()]
        items = [Item(f"/{words_key(text)}", new_task(text), text) for text in lines if fold(text)]
        return Backlog("checklist", path, items)
    items = []
    end = 0
    for box in boxes:
        if box.line >= end:
            end = document.end_of(box)
            items.append(_checklist_item(document, box, end))
    return Backlog("checklist", path, items)


def _checklist_item(document: Document, box: Box, end: int) -> Item:
    text = _plain(" ".join(document.first_paragraph(box)))
    headings = [heading.text for heading in document.headings_above(box.line)]
    state = box.state
    if box.is_ticked:
        state = _state_of_all(document.boxes_in(box.line, end))
    elif state is State.OPEN and not document.boxes:
        state = _state_of_headings([*headings, box.text])
    title = text if len(text) <= MAX_ITEM_TITLE else re.split(r"(?<=[.!?])\s|(?<=。)", text)[0]
    body = document.text(box.line, end)
    task = new_task(title or f"line {box.line + 1}", _priority(headings), files_in(body))
    if headings:
        body += f"\n\nListed under: {' > '.join(headings)}"
    section = words_key(headings[-1])[:40] if headings else ""
    return Item(f"{section}/{words_key(text)}", task, body, state)


def read_headings(document: Document, path: Path | None) -> Backlog:
    items = []
    for heading in _task_headings(document):
        chain = [*(above.text for above in document.headings_above(heading.line)), heading.text]
        number, words = _split_number(re.sub(r"^\[[ xX]?\]\s*", "", heading.text))
        body = document.text(heading.line, heading.end)
        state = _state_of_headings(chain)
        if state is State.OPEN:
            state = _state_of_all(document.boxes_in(heading.line, heading.end))
        task = new_task(_plain(words), _priority(chain), files_in(body))
        items.append(Item(f"{number}/{words_key(words)}", task, body, state))
    return Backlog("headings", path, items)


def _task_headings(document: Document) -> list[Heading]:
    """The outermost headings, apart from the title and from groups such as `High priority` or `Done`."""
    headings = document.headings
    if headings and all(other.level > headings[0].level for other in headings[1:]):
        headings = headings[1:]
    found: list[Heading] = []
    for heading in headings:
        if not (_is_group(heading.text) or (found and heading.line < found[-1].end)):
            found.append(heading)
    return found


def _is_group(heading: str) -> bool:
    is_priority = priority_of(heading) is not None
    return is_priority or fold(heading) in _LIST_NAMES or state_of(heading) is not State.OPEN


def _phases(document: Document) -> list[Heading]:
    """The headings that divide the boxes: numbered ones if there are any, else the outermost that do."""
    holding = [heading for heading in document.headings if document.boxes_in(heading.line, heading.end)]
    counts = Counter(heading.level for heading in holding)
    numbered = [each.level for each in holding if _PHASE.match(each.text) and each.level > 1]
    dividing = [level for level, count in counts.items() if count > 1]
    level = min(numbered or dividing, default=max(counts, default=0))
    return [heading for heading in holding if heading.level == level]


def _numbered_boxes(document: Document) -> list[Box]:
    numbered = [box for box in document.boxes if _TOP_NUMBER.match(box.text)]
    margin = min((box.indent for box in document.boxes), default=0)
    return [box for box in numbered if box.indent <= margin + 1]


def _split_number(heading: str) -> tuple[str, str]:
    match = _PHASE.match(heading)
    if not match:
        return "", heading
    return (match[1] or match[2]).rstrip("."), heading[match.end() :] or heading


def _lines_of(document: Document, box: Box) -> list[str]:
    return document.lines[box.line : document.end_of(box)]


def _state_of_all(boxes: Sequence[Box]) -> State:
    """Open while any box is open."""
    states = {box.state for box in boxes} or {State.OPEN}
    by_weight = (State.OPEN, State.FINISHED, State.DEFERRED, State.DROPPED, State.EMPTY)
    return next(state for state in by_weight if state in states)


def _state_of_headings(chain: Sequence[str]) -> State:
    if _TICKED_HEADING.search(chain[-1]):
        return State.FINISHED
    if chain[-1].startswith("~~"):
        return State.DROPPED
    return next((state for state in map(state_of, chain[:-1]) if state is not State.OPEN), State.OPEN)


def _priority(headings: Sequence[str]) -> Priority | None:
    """That of the innermost heading that states one."""
    for heading in reversed(headings):
        level = re.search(r"\bP\d\b", heading)
        if priority := priority_of(level[0] if level else re.sub(r"\d", "", heading)):
            return priority
        if _HIGH.search(heading):
            return Priority.HIGH
        if _LOW.search(heading):
            return Priority.LOW
    return None


def _at_least_half(pattern: re.Pattern[str], texts: Sequence[str]) -> bool:
    return 2 * sum(bool(pattern.match(text)) for text in texts) >= len(texts)


def _plain(markdown: str) -> str:
    """Without bold marks and the addresses of links."""
    text = re.sub(r"\[([^][]+)\]\([^()\s]+\)", r"\1", markdown)
    return re.sub(r"(?<![\w/`])\*\*(?=\w)|(?<=[\w:.)])\*\*(?![\w/`])", "", text)
