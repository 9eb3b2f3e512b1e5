"""Finds the headings and checkboxes of a Markdown file, outside its code blocks and comments."""

import re
import textwrap
from bisect import bisect_left
from typing import NamedTuple

from markdown_it import MarkdownIt

from cmux_team.backlog.item import State
from cmux_team.errors import TeamError

MAX_LINES = 200_000

_BULLET = r"(?:[-*+•]|\d{1,9}[.)])"
_BOX = re.compile(rf"(\s*)(?:{_BULLET}\s*)?\[(\s*|\s*[xX✓✔/~-]\s*)\](?![(\[:])(\\?\*(?=\s))?\s*(.*)")
_LIST_ITEM = re.compile(rf"(\s*){_BULLET}\s+(.*)")
_NEW_BLOCK = re.compile(rf"\s*(?:{_BULLET}\s|#|---|\*\*|```|~~~|<|>|\||$)")
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n\s*[\w-]+:.*?\n---[ \t]*\n", re.DOTALL)
_PLACEHOLDER = re.compile(r"[\W_]*|(?:tbd|todo|none|n/a)\W*|\[[^]]*\]|<[^>]*>", re.IGNORECASE)


class Heading(NamedTuple):
    line: int
    level: int
    text: str
    end: int  # the line after its section


class Box(NamedTuple):
    """A checkbox, or an item of a plain list."""

    line: int
    indent: int
    text: str
    is_ticked: bool = False
    is_optional: bool = False

    @property
    def state(self) -> State:
        if self.is_ticked:
            return State.FINISHED
        if _PLACEHOLDER.fullmatch(self.text):
            return State.EMPTY
        if re.search(r"\b(?:SKIPPED|CANCELL?ED)\b|^(?:T\d+ )?~~.*~~$", self.text):
            return State.DROPPED
        return State.DEFERRED if re.search(r"\bDEFERRED\b", self.text) else State.OPEN


class Document:
    """Lines are counted from 0."""

    def __init__(self, text: str, name: str) -> None:
        self.name = name
        if header := _FRONT_MATTER.match(text):
            text = "\n" * header[0].count("\n") + text[header.end() :]
        self.lines = text.split("\n")
        if len(self.lines) > MAX_LINES:
            raise TeamError(f"{name} is over the limit of {MAX_LINES:,} lines. Split it.")
        self.headings: list[Heading] = []
        self._chains: list[tuple[int, ...]] = []  # for each heading: those around it, and itself
        self._hidden: set[int] = set()  # in a code block or a comment
        self._parse(text)
        self.boxes = [box for line in self.visible_lines() if (box := self._box(line))]
        self._box_lines = [box.line for box in self.boxes]

    def _parse(self, text: str) -> None:
        tokens = MarkdownIt("commonmark").disable("inline").parse(text.replace("\xa0", " "))
        for index, token in enumerate(tokens):
            start, end = token.map or (0, 0)
            if token.type == "heading_open" and not _BOX.match(self.lines[start]):
                title = tokens[index + 1].content
                self.headings.append(Heading(start, int(token.tag[1]), title, len(self.lines)))
            elif token.type == "fence" or token.content.lstrip().startswith("<!--"):
                self._hidden.update(range(start, end))
                closing = token.markup if token.type == "fence" else "-->"
                is_closed = closing in self.lines[end - 1] and (end - start > 1 or token.type != "fence")
                if not is_closed and any(map(_BOX.match, self.lines[start:end])):
                    raise TeamError(
                        f"{self.name}, line {start + 1}: this block never ends, and hides checkboxes. "
                        f"Close it with {closing}."
                    )
        self._close_sections()

    def _close_sections(self) -> None:
        unclosed: list[int] = []
        for index, heading in enumerate(self.headings):
            while unclosed and self.headings[unclosed[-1]].level >= heading.level:
                closed = unclosed.pop()
                self.headings[closed] = self.headings[closed]._replace(end=heading.line)
            unclosed.append(index)
            self._chains.append(tuple(unclosed))

    def _box(self, line: int) -> Box | None:
        match = _BOX.fullmatch(self.lines[line].rstrip())
        if not match:
            return None
        indent, mark, star, text = match.groups()
        return Box(line, len(indent.expandtabs(4)), text, mark.strip() in tuple("xX✓✔"), bool(star))

    def visible_lines(self) -> list[int]:
        return [line for line in range(len(self.lines)) if line not in self._hidden]

    def list_items(self) -> list[Box]:
        """The items of plain lists, as open boxes."""
        matches = ((line, _LIST_ITEM.match(self.lines[line])) for line in self.visible_lines())
        return [Box(line, len(match[1].expandtabs(4)), match[2].strip()) for line, match in matches if match]

    def boxes_in(self, start: int, end: int) -> list[Box]:
        return self.boxes[bisect_left(self._box_lines, start) : bisect_left(self._box_lines, end)]

    def headings_above(self, line: int) -> list[Heading]:
        """The headings whose sections hold this line, outermost first."""
        nearest = bisect_left(self.headings, (line,)) - 1
        chain = [self.headings[index] for index in self._chains[nearest]] if nearest >= 0 else []
        return [heading for heading in chain if heading.end > line]

    def next_heading(self, line: int) -> int:
        index = bisect_left(self.headings, (line + 1,))
        return self.headings[index].line if index < len(self.headings) else len(self.lines)

    def first_paragraph(self, box: Box) -> list[str]:
        """A box's text, with the lines that it wraps onto."""
        lines = [box.text]
        for line in range(box.line + 1, self.next_heading(box.line)):
            if _NEW_BLOCK.match(self.lines[line]) or _BOX.match(self.lines[line]):
                break
            lines.append(self.lines[line].strip())
        return lines

    def end_of(self, box: Box) -> int:
        """The line after everything that is indented under a box."""
        for line in range(box.line + len(self.first_paragraph(box)), len(self.lines)):
            text = self.lines[line].expandtabs(4)
            # One space more is a slip of the hand, and not nesting.
            if text.strip() and len(text) - len(text.lstrip()) <= box.indent + 1:
                return line
        return len(self.lines)

    def text(self, start: int, end: int) -> str:
        """These lines, without the rule that often ends a section."""
        text = textwrap.dedent("\n".join(line.rstrip() for line in self.lines[start:end]))
        return text.strip().removesuffix("---").strip()
