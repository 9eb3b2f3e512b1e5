"""Reads a Markdown backlog, by finding the level of its outline at which an item is one piece of work.

Everything below that level is the item's text. The headings above it only group items, and may give them a
priority or a status. Spec Kit, Kiro and OpenSpec are names for ways to number an outline.
"""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

from cmux_team.backlog.item import (
    MAX_ITEM_TITLE,
    SPEC_FORMATS,
    Backlog,
    Item,
    ItemState,
    files_in,
    fold,
    is_list_name,
    new_task,
    priority_of,
    state_of,
    words_key,
)
from cmux_team.backlog.markdown import Document, Kind, Node, plain
from cmux_team.errors import TeamError
from cmux_team.model.task import Priority

LEVELS = ("h1", "h2", "h3", "h4")  # each heading of that level is a task
FORMATS = ("checklist", "headings", *LEVELS, *SPEC_FORMATS)

_CRITERIA = re.compile(
    r"\W*(?:(?:acceptance|success|exit) criteria|acceptance|de\w+ of done|done when)\b", re.I
)
_FIELD = re.compile(
    r"\W*(?:details?|description|notes?|context|problem|solution|goal|steps|why|what)\W*", re.I
)
_STATUS_LINE = re.compile(r"\W*status\W*:\W*([\w' ]+)", re.I)
_DEPENDS_ON = re.compile(r"\b(?:depends\son|blocked\sby)\b(?P<gap>[\s:*]*)(?=(?P<text>.+))", re.I)
_NO_DEPENDENCY = re.compile(r"\W*(?:(?:none|nothing|no|n/a)\b|$)", re.I)
_PLACEHOLDER = re.compile(r"[\W_]*|(?:tbd|todo|none|n/a)\W*|\[[^]]*\]|<[^>]*>", re.I)
_TICKED_HEADING = re.compile(
    r"✅|✔|[(\[](?i:done|completed?)[)\]]|\bDONE\b|[-–—] (?:COMPLETED?|DELIVERED|SHIPPED)\b"
)
_TESTS_FIRST = re.compile(r"\btests?\W+first\b|\bfailing tests\b|\btests\b.*\b(?:TDD|must fail)\b", re.I)
_HIGH = re.compile(r"\b(?:high(?:est)?\W+priority|priority\W+high|urgent|critical|must.haves?)\b", re.I)
_LOW = re.compile(r"\b(?:low(?:est)?\W+priority|priority\W+low|nice.to.haves?|optional|someday)\b", re.I)


def read_outline(text: str, name: str, path: Path | None, format_name: str = "") -> Backlog:
    """An empty `format_name` goes by the content."""
    document = Document(text, name)
    is_markdown = path is not None and path.suffix.lower() in (".md", ".markdown")
    if not (document.root.children or is_markdown):
        lines = [document.lines[line].strip() for line in document.visible()]
        items = [Item(f"/{words_key(line)}", new_task(line), line) for line in lines if fold(line)]
        return Backlog("checklist", path, items)
    levels = _Levels(document, path)
    format_name, other_format = (format_name, "") if format_name else levels.guess()
    backlog = _Reader(document, path, format_name).read(levels.work(format_name))
    if other_format and any(item.state is ItemState.OPEN for item in backlog.items):
        other = "item of its lists" if other_format == "checklist" else "section"
        other = "subsection" if other_format in LEVELS else other
        backlog.warnings.append(
            f"{name} can be read in two ways. To make a task of each {other}, add `--format {other_format}`."
        )
    return backlog


class _Levels:
    """Finds the nodes that are each one piece of work."""

    def __init__(self, document: Document, path: Path | None) -> None:
        self._document, self._folders = document, path.parts if path else ()
        self._items = document.root.list_items
        self._boxes = [box for box in document.root.boxes if box.is_item]
        self._headings = [node for node in document.root.walk() if node.level]
        top = document.root.subheadings
        self._title = top[0] if len(top) == 1 and not _is_one_task(top[0]) else document.root
        self._names = Counter(fold(heading.text) for heading in self._headings)
        self._words = Counter(heading.label.word for heading in self._headings)
        self._criteria = self._find_criteria()
        # Sections under headings such as `High priority` are the work, if they outnumber the numbered ones.
        numbered = self._numbered(self._title)
        listed = filter(_is_listed, self._headings)
        self._listed = [each for each in listed if set(numbered).isdisjoint(each.walk())]
        self._numbered_work = [] if len(self._listed) > len(numbered) else numbered

    def guess(self) -> tuple[str, str]:
        """The likeliest format, and another if that one is likely too."""
        if not self._boxes:
            return self._guess_without_boxes()
        if spec_format := self._spec_format():
            return spec_format, ""
        open_boxes = [box for box in self._items if _state_of_box(box) is ItemState.OPEN]
        without_boxes = [section for section in self._listed if not section.boxes]
        if len(without_boxes) > max(len(open_boxes), 1) and not self._numbered_work:
            return "headings", "checklist" if open_boxes else ""
        numbered = self._numbered_work
        sections = numbered or self._outermost(self._title)
        inside = [box for section in sections for box in section.list_items]
        outside = set(self._items).difference(inside, self._criteria)
        names = {_name(section) for section in numbered}
        if _most(inside, lambda box: box.label.kind is Kind.TICKET and box not in self._criteria):
            return "checklist", ""
        if _most(numbered, _stands_alone) or any(_name(box) in names for box in outside):
            return "headings", ""
        # Boxes that are all ticked give no task in either reading, so they raise no doubt.
        has_open_phase = any(_state_of_boxes(section.boxes) is ItemState.OPEN for section in numbered)
        if len(outside) > len(inside):
            return "checklist", "headings" if has_open_phase else ""
        if _most(inside, self._is_part):
            only_counted = not numbered and _most(inside, lambda box: box.label.kind is Kind.NUMBER)
            return "headings", "checklist" if only_counted else ""
        holding = numbered or [each for each in sections if each.list_items and not _priority([each.text])]
        is_described = len(holding) > 1 and _most(holding, self._document.paragraphs)
        if numbered and is_described:
            return "headings", "checklist"
        return "checklist", "headings" if has_open_phase or is_described else ""

    def _guess_without_boxes(self) -> tuple[str, str]:
        sections = self.work("headings")
        if not sections:
            return "checklist", ""
        if _most(sections, lambda section: section.label.word):
            return "headings", ""
        are_lists = _most(sections, lambda each: each.list_items and not self._document.paragraphs(each))
        if are_lists and any(map(_is_listed, self._items)):  # then `Bugs` is one more list, beside `Later`
            return "checklist", ""
        if _most(sections, lambda section: len(self._subjects(section)) > 1) and sections[0].level < len(
            LEVELS
        ):
            return "headings", f"h{sections[0].level + 1}"
        return "headings", "checklist" if are_lists else ""

    def _spec_format(self) -> str:
        has_sections = any(heading.boxes for heading in self._headings)
        if has_sections and _most(self._boxes, lambda box: box.label.word == "t"):
            return "speckit"
        is_numbered = _most(
            self._boxes, lambda box: not box.label.word and re.fullmatch(r"[\d.]+", box.label.number)
        )
        numbers = [item.label.number for item in self._items if item.label.kind is Kind.NUMBER]
        if len(set(numbers)) < len(numbers):  # each section counts its own steps
            return ""
        if is_numbered and (numbers or ".kiro" in self._folders):
            return "kiro"
        return "openspec" if has_sections and (is_numbered or "openspec" in self._folders) else ""

    def work(self, format_name: str) -> list[Node]:
        if format_name == "checklist":
            return self._items
        if format_name in LEVELS:
            return [heading for heading in self._headings if f"h{heading.level}" == format_name]
        if format_name == "kiro" and (boxes := [box for box in self._items if box.label.kind is Kind.NUMBER]):
            return boxes
        if format_name in SPEC_FORMATS:
            return self._phases(format_name)
        numbered = self._numbered_work
        if not numbered:
            sections = self._outermost(self._title)
            has_parts = _most(self._items, self._is_part)
            return [section for section in sections if section.boxes or not has_parts]
        levels, found = {section.level for section in numbered}, set(numbered)
        are_tickets = _most(numbered, lambda section: section.label.kind is Kind.TICKET)
        parents = {section.parent for section in numbered}
        # A ticket may lack its id, and a phase its number.
        found.update(
            heading
            for heading in self._headings
            if heading.level in levels
            and heading.parent in parents
            and found.isdisjoint(heading.walk())
            and not is_list_name(heading.text)
            and (are_tickets or _most(heading.list_items, lambda box: box.label.kind is Kind.STEP))
        )
        return sorted(found, key=lambda section: section.line)

    def _phases(self, format_name: str) -> list[Node]:
        """The headings that divide the boxes: numbered ones if there are any, else the outermost that do."""
        holding = [heading for heading in self._headings if heading.boxes]
        counts = Counter(heading.level for heading in holding)
        numbered = [
            each for each in holding if each.label.kind in (Kind.NUMBER, Kind.PHASE) and each.level > 1
        ]
        dividing = [level for level, count in counts.items() if count > 1]
        level = min([each.level for each in numbered] or dividing, default=max(counts, default=0))
        phases = [heading for heading in holding if heading.level == level]
        if format_name == "speckit":  # older files end with checklists that are no phases
            phases = [
                each
                for each in phases
                if each in numbered or any(box.label.word == "t" for box in each.boxes)
            ]
        if not phases:
            raise TeamError(
                f"{self._document.name} has no {format_name} phases with checkboxes. Leave out --format."
            )
        return phases

    def _numbered(self, parent: Node) -> list[Node]:
        """The headings such as `Phase 2` or `SHOP-4`. One that holds others only groups them."""
        found = []
        for heading in parent.subheadings:
            inner = self._numbered(heading)
            word = heading.label.word
            # One `UTF-8` or `Python 3:` among the headings is not a numbering.
            is_numbered = word in ("task", "phase") or (word and self._words[word] > 1)
            names = {_name(each) for each in inner if each.label.kind is not Kind.STEP} - {_name(heading)}
            is_group = not _stands_alone(heading) and (len(names) > 1 or any(map(_stands_alone, inner)))
            found += [heading] if is_numbered and not is_group else inner
        return found

    def _outermost(self, parent: Node) -> list[Node]:
        """The outermost headings, apart from groups: `High priority`, or one that has only subheadings."""
        found = []
        for heading in parent.subheadings:
            has_only_subjects = heading.subheadings and self._subjects(heading) == heading.subheadings
            is_bare = has_only_subjects and heading.mark is None and not self._document.own_text(heading)
            found += self._outermost(heading) if is_bare or is_list_name(heading.text) else [heading]
        return found

    def _subjects(self, heading: Node) -> list[Node]:
        """Its subheadings, apart from those that any item may have, such as `Details`."""
        return [
            each
            for each in heading.subheadings
            if self._names[fold(each.text)] == 1
            and each.label.word != "step"
            and not (_FIELD.fullmatch(each.text) or _CRITERIA.match(each.text))
        ]

    def _find_criteria(self) -> set[Node]:
        """The boxes of each list that is introduced as `Acceptance criteria` or the like."""
        found, lines = set(), self._document.lines
        start, is_criterion = 0, False
        for item in self._items:
            if above := [text for text in lines[start : item.line] if text.strip()]:
                is_criterion = bool(_CRITERIA.match(above[-1]))
            if is_criterion and item.mark is not None:
                found.add(item)
            start = item.end
        return found

    def _is_part(self, box: Node) -> bool:
        return box.mark is not None and (box.label.kind in (Kind.STEP, Kind.NUMBER) or box in self._criteria)


class _Reader:
    """Makes an item of each piece of work."""

    def __init__(self, document: Document, path: Path | None, format_name: str) -> None:
        self._document, self._path, self._format = document, path, format_name
        self._has_boxes = any(box.is_item for box in document.root.boxes)

    def read(self, work: list[Node]) -> Backlog:
        is_spec = self._format in SPEC_FORMATS
        in_order = is_spec or _most(work, _is_in_sequence)
        pieces, left_over = self._with_other_boxes(work, in_order)
        items = [self._item(nodes) for nodes in pieces]
        backlog = Backlog(self._format, self._path, items, in_order=in_order)
        if in_order:
            backlog.items = _join_tests_first(items)
        else:
            backlog.warnings += _read_dependencies(items)
        if is_spec:
            backlog.title = next((each.text for each in self._document.root.children if each.level == 1), "")
        if left_over:
            more = f", and so were {len(left_over) - 1} more" if len(left_over) > 1 else ""
            backlog.warnings.append(
                f"{self._document.name}, line {left_over[0].line + 1}: {left_over[0].text[:60]!r} is in no "
                f"phase, so it was left out{more}."
            )
        return backlog

    def _with_other_boxes(self, work: list[Node], in_order: bool) -> tuple[list[list[Node]], list[Node]]:
        """Return the nodes of each piece of work, and the open boxes and sections that belong to none.

        A roadmap may list a phase in an overview, and describe it further down. That is one piece.
        """
        pieces: list[list[Node]] = []
        by_name: dict[str, list[Node]] = {}
        for node in work:
            first = by_name.get(_name(node)) if node.level and node.label.word else None
            if (
                first
                and fold(first[0].label.rest) == fold(node.label.rest)
                and not (first[0].boxes and node.boxes)
            ):
                first.append(node)
            else:
                pieces.append([node])
                by_name[_name(node)] = pieces[-1]
        inside = {each for node in work for each in node.walk()}
        words = {node.label.word for node in work} - {""}
        left_over = []
        for box in self._document.root.list_items:
            if box in inside or (box.mark is None and not _is_listed(box)):
                continue
            if box.label.word and _name(box) in by_name:
                by_name[_name(box)].append(box)
            elif box.label.word in words or not in_order:
                pieces.append([box])
            elif _state_of_boxes(box.boxes) is ItemState.OPEN:
                left_over.append(box)
        left_over += self._other_sections(work, inside, in_order)
        pieces.sort(key=lambda nodes: nodes[0].line)
        if in_order and all(any(node.is_item for node in nodes) for nodes in pieces):
            pieces.sort(
                key=lambda nodes: next(node.line for node in nodes if node.is_item)
            )  # as the overview
        return pieces, [each for each in left_over if each.mark is not None or self._is_open(each)]

    def _other_sections(self, work: list[Node], inside: set[Node], in_order: bool) -> list[Node]:
        """The sections that look like work, and are in no piece of it."""
        parents = {node.parent for node in work} if in_order and not self._has_boxes else set()
        return [
            each
            for each in self._document.root.walk()
            if each.level and (each.parent in parents or (self._format == "headings" and _is_listed(each)))
            if inside.isdisjoint(each.walk())
        ]

    def _is_open(self, node: Node) -> bool:
        return self._state(node, node.boxes) is ItemState.OPEN

    def _item(self, nodes: list[Node]) -> Item:
        node, is_spec = nodes[0], self._format in SPEC_FORMATS
        above = [heading.text for heading in node.headings_above]
        boxes = [box for each in nodes for box in each.boxes]
        open_boxes = [box for box in boxes if _state_of_box(box) is ItemState.OPEN]
        body = "\n\n".join(map(self._document.text, nodes))
        files = files_in("\n".join(map(self._document.text, open_boxes)) if is_spec else body)
        if node.is_item and not is_spec:
            paragraph = self._document.first_paragraph(node)
            section = words_key(above[-1])[:40] if above else ""
            key, title = f"{section}/{words_key(plain(' '.join(paragraph)))}", _title_of_box(paragraph)
            priority = _priority(above)
        else:
            optional = " (optional)" * node.is_optional
            number, words = node.label.number, node.label.rest + optional
            if node.label.kind is Kind.TICKET:
                number, words = "", plain(node.text)
            key, title = f"{number}/{words_key(words)}", self._title_of_section(node) + optional
            priority = _priority([node.text + optional] if is_spec else [*above, node.text])
        if above and not is_spec and (node.is_item or any(each.label.word for each in node.headings_above)):
            body += f"\n\nListed under: {' > '.join(above)}"
        return Item(
            key,
            new_task(title or f"line {node.line + 1}", priority, files),
            body,
            self._state(node, boxes),
            names=(_name(node),) if node.label.word else (),
            open_boxes=[(box.line, self._document.lines[box.line]) for box in open_boxes],
        )

    def _title_of_section(self, node: Node) -> str:
        if self._format == "openspec" and self._path and self._path.parent.parent.name == "changes":
            return f"{self._path.parent.name}: {node.label.rest}"  # `Testing` means nothing alone
        is_bare = node.label.kind is Kind.NUMBER and self._format != "speckit"
        return node.label.rest if is_bare or self._format in ("kiro", "openspec") else plain(node.text)

    def _state(self, node: Node, boxes: Sequence[Node]) -> ItemState:
        if self._format in SPEC_FORMATS or (node.is_item and node.is_ticked):
            return _state_of_boxes(boxes)
        if node.is_item and (self._has_boxes or _state_of_box(node) is not ItemState.OPEN):
            return _state_of_box(node)
        if node.is_ticked or _TICKED_HEADING.search(node.text):
            return ItemState.FINISHED
        if node.text.startswith("~~"):
            return ItemState.DROPPED
        statuses = [match[1] for text in self._document.own_text(node) if (match := _STATUS_LINE.match(text))]
        for status in (*statuses[:1], *(heading.text for heading in node.headings_above)):
            if state_of(status) is not ItemState.OPEN:
                return state_of(status)
        return _state_of_boxes(boxes)


def _most(nodes: Sequence[Node], test: Callable[[Node], object]) -> bool:
    """Whether there are nodes, and at least half of them pass the test."""
    return bool(nodes) and 2 * sum(bool(test(node)) for node in nodes) >= len(nodes)


def _name(node: Node) -> str:
    """What other text calls a numbered node, such as `phase 2` or `shop-4`."""
    return f"{node.label.word}{' ' * node.label.word.isalpha()}{node.label.number}"


def _is_listed(node: Node) -> bool:
    """Whether it stands right under a heading, below the title, such as `Later` or `High priority`."""
    parent = node.parent
    is_group = node.level and is_list_name(node.text)
    return parent is not None and parent.level > 1 and is_list_name(parent.text) and not is_group


def _stands_alone(heading: Node) -> bool:
    return heading.label.kind is Kind.TICKET or heading.label.word == "task"


def _is_one_task(heading: Node) -> bool:
    return heading.label.word == "task" and not any(map(_stands_alone, heading.subheadings))


def _is_in_sequence(node: Node) -> bool:
    if node.is_item:
        return node.label.word in ("phase", "stage", "step")
    return node.label.kind is Kind.PHASE or node.label.word == "step"


def _title_of_box(paragraph: Sequence[str]) -> str:
    """The first line. It goes on in the next only where it plainly broke off."""
    text = paragraph[0]
    for line in paragraph[1:]:
        has_open_mark = text.count("`") % 2 or text.count("**") % 2
        if not (has_open_mark or text.endswith(",") or (line[0].islower() and text[-1:] not in ".!?:*")):
            break
        text += f" {line}"
    bold = re.match(r"\*\*(\S+ [^*]+)\*\*", text)
    if bold and (len(plain(text)) > MAX_ITEM_TITLE or _DEPENDS_ON.search(text, bold.end())):
        return plain(bold[0]).rstrip(":")
    text = plain(text)
    return text if len(text) <= MAX_ITEM_TITLE else re.split(r"(?<=[.!?])\s|(?<=。)", text)[0]


def _join_tests_first(phases: Sequence[Item]) -> list[Item]:
    """A phase that only adds failing tests could never pass the check, so it goes with the next one."""
    joined: list[Item] = []
    for phase in phases:
        if joined and _TESTS_FIRST.search(joined[-1].body.partition("\n")[0]):
            tests = joined.pop()
            files = tuple(dict.fromkeys(tests.task.files + phase.task.files))
            phase.task = new_task(f"{phase.task.title}, with its tests", phase.task.priority, files)
            phase.body = f"{tests.body}\n{phase.body}"
            phase.open_boxes += tests.open_boxes
            phase.state = ItemState.OPEN if tests.state is ItemState.OPEN else phase.state
        joined.append(phase)
    return joined


def _read_dependencies(items: Sequence[Item]) -> list[str]:
    """Read `Depends on: SHOP-4`, and return warnings. It is prose, so only an item's id or title counts."""
    known = {words_key(name): (name, item) for item in items for name in (*item.names, item.task.title)}
    known.pop("", None)
    warnings = []
    for item in items:
        for match in _DEPENDS_ON.finditer(item.body):
            line, text = match["text"], re.split("[;`]", match["text"])[0]
            names = (line, text, *text.split(","), *re.findall(r"[\w-]+-\d+|#\d+", text))
            found = dict(known[key] for key in map(words_key, names) if key in known)
            item.waits_for += [name for name, other in found.items() if other is not item]
            is_meant = ":" in match["gap"] and not _NO_DEPENDENCY.match(line)
            if is_meant and not found and item.state is ItemState.OPEN:
                warnings.append(
                    f"{item.task.title!r} depends on {line.strip()[:80]!r}, which is no item's title or id. "
                    "It will not wait for that."
                )
    return warnings


def _state_of_box(box: Node) -> ItemState:
    if box.is_ticked:
        return ItemState.FINISHED
    if _PLACEHOLDER.fullmatch(box.text):
        return ItemState.EMPTY
    if re.search(r"\b(?:SKIPPED|CANCELL?ED)\b|^(?:T\d+ )?~~.*~~$", box.text):
        return ItemState.DROPPED
    return ItemState.DEFERRED if re.search(r"\bDEFERRED\b", box.text) else ItemState.OPEN


def _state_of_boxes(boxes: Sequence[Node]) -> ItemState:
    """Work is open while any of its boxes is open."""
    states = set(map(_state_of_box, boxes)) or {ItemState.OPEN}
    by_weight = (ItemState.OPEN, ItemState.FINISHED, ItemState.DEFERRED, ItemState.DROPPED, ItemState.EMPTY)
    return next(state for state in by_weight if state in states)


def _priority(headings: Sequence[str]) -> Priority | None:
    """The priority of the innermost heading that states one."""
    for heading in reversed(headings):
        level = re.search(r"\bP\d\b", heading)
        if priority := priority_of(level[0] if level else re.sub(r"\d", "", heading)):
            return priority
        if _HIGH.search(heading):
            return Priority.HIGH
        if _LOW.search(heading):
            return Priority.LOW
    return None
