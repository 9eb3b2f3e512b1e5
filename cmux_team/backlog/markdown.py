"""Parses a Markdown file into a tree of its headings and checkboxes, without code blocks and comments."""

import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple

from markdown_it import MarkdownIt

from cmux_team.errors import TeamError

MAX_LINES = 200_000
MAX_DEPTH = 100

_BULLET = r"(?:[-*+•]|\d{1,9}[.)])"
_BOX = re.compile(rf"\s*(?:{_BULLET}\s*)?\[(\s*|\s*[xX✓✔/~-]\s*)\](?![(\[:])(\\?\*(?=\s))?\s*(.*)")
_LIST_ITEM = re.compile(rf"\s*{_BULLET}\s+(.*)")
_NEW_BLOCK = re.compile(rf"\s*(?:{_BULLET}\s|#|---|\*\*|```|~~~|<|>|\||$)")
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n\s*[\w-]+:.*?\n---[ \t]*\n", re.DOTALL)
_PARSER = MarkdownIt("commonmark")


class Kind(Enum):
    """What the number at the start of a heading or a box says about it."""

    NONE = auto()
    NUMBER = auto()  # `1.`
    STEP = auto()  # `1.2`, `02-01`, `T001` or `Step 1`: a part of something larger
    PHASE = auto()  # `Phase 2` or `Task 3`, in any language: one of a sequence
    TICKET = auto()  # `SHOP-4`, `#12` or `Bug 7`: work that stands alone


class Label(NamedTuple):
    kind: Kind
    word: str  # such as `phase` or `shop`, in lower case
    number: str
    rest: str  # the text after it


# The first pattern that matches decides. Each has two groups: the word and the number.
_LABELS = [
    (kind, re.compile(rf"[^\w#]*{pattern}[\s:：.)\]–—-]*"))
    for kind, pattern in (
        (Kind.NONE, r"(?i:(p|prio\w*|tier|sprint|week|v|version|release|q|option|example|scenario) ?(\d))"),
        (Kind.STEP, r"(T)(\d{3,}\w*)"),
        (Kind.STEP, r"(?i:(step)) (\d[\w.]*)"),
        (Kind.STEP, r"()(\d{1,3}[.-]\d[\d.]*)"),
        (Kind.NUMBER, r"()(\d{1,3})[.):]"),
        (Kind.TICKET, r"([A-Z][A-Z\d]*(?:-[A-Z]+)*-|#|[A-Z]{1,3}(?=\d+[:.\]] ))(\d+(?:\.\d+)*)\b"),
        (Kind.TICKET, r"(?i:(bug|issue|ticket|feature|idea|item|(?:user )?story)) #?(\d[\w.]*)"),
        (Kind.PHASE, r"(?i:(phase|task|stage|milestone)) (\d[\w.]*|[A-Z]\d*\b|[IVX]+\b)"),
        (Kind.PHASE, r"([^\W\d_]+) ?(\d{1,3}(?:\.\d+)*)(?=\s*(?:[:：–—]|[.-] |$))"),
    )
]


@dataclass(eq=False)
class Node:
    """A heading with its section, or an item of a list with what is under it. Lines count from 0."""

    line: int
    end: int  # the line after its last
    text: str  # the Markdown of its first line, after the bullet and the box
    level: int = 0  # 1 to 6 for a heading
    mark: str | None = None  # what is between the brackets of its box; None if it has no box
    is_optional: bool = False  # Kiro writes `[ ]*`
    parent: "Node | None" = None
    children: list["Node"] = field(default_factory=list)

    @property
    def is_ticked(self) -> bool:
        return self.mark in ("x", "X", "✓", "✔")

    @cached_property
    def label(self) -> Label:
        text = plain(self.text)
        for kind, pattern in _LABELS:
            if match := pattern.match(text):
                if kind is not Kind.NONE:
                    return Label(kind, match[1].casefold(), match[2].rstrip("."), text[match.end() :] or text)
                break
        return Label(Kind.NONE, "", "", text)

    @property
    def subheadings(self) -> list["Node"]:
        return [child for child in self.children if child.level]

    @cached_property
    def boxes(self) -> list["Node"]:
        """Its own box and every box under it."""
        return [node for node in self.walk() if node.mark is not None]

    @property
    def list_items(self) -> list["Node"]:
        """The outermost items of the lists in its section."""
        return [node for node in self.walk() if not node.level and node.parent and not node.parent.is_item]

    @property
    def is_item(self) -> bool:
        return not self.level and self.parent is not None

    @property
    def headings_above(self) -> list["Node"]:
        """The headings whose sections hold it, outermost first."""
        if not self.parent:
            return []
        return self.parent.headings_above + ([self.parent] if self.parent.level else [])

    def walk(self) -> Iterator["Node"]:
        yield self
        for child in self.children:
            yield from child.walk()


class Document:
    """`root` holds the headings and the boxes. In a file with no box, it holds plain list items instead."""

    def __init__(self, text: str, name: str) -> None:
        self.name = name
        if header := _FRONT_MATTER.match(text):
            text = "\n" * header[0].count("\n") + text[header.end() :]
        self.lines = text.split("\n")
        if len(self.lines) > MAX_LINES:
            raise TeamError(f"{name} is over the limit of {MAX_LINES:,} lines. Split it.")
        self._headings: dict[int, Node] = {}  # by line
        self._hidden: set[int] = set()  # the lines of code blocks and comments
        self._parse(text)
        self.root = Node(-1, len(self.lines), "")
        self._build_tree([*self._headings.values(), *self._items()])

    def _parse(self, text: str) -> None:
        tokens = MarkdownIt("commonmark").disable("inline").parse(text.replace("\xa0", " "))
        for index, token in enumerate(tokens):
            start, end = token.map or (0, 0)
            if token.type == "heading_open" and not _BOX.match(self.lines[start]):
                heading = Node(start, len(self.lines), tokens[index + 1].content, int(token.tag[1]))
                if box := _BOX.fullmatch(heading.text):
                    heading.mark, heading.text = box[1].strip(), box[3]
                self._headings[start] = heading
            elif token.type == "fence" or token.content.lstrip().startswith("<!--"):
                self._hidden.update(range(start, end))
                closing = token.markup if token.type == "fence" else "-->"
                is_closed = closing in self.lines[end - 1] and (end - start > 1 or token.type != "fence")
                if not is_closed and any(map(_BOX.match, self.lines[start:end])):
                    raise TeamError(
                        f"{self.name}, line {start + 1}: this block never ends, and hides checkboxes. "
                        f"Close it with {closing}."
                    )

    def _items(self) -> list[Node]:
        """The Markdown parser is not asked, since people also type `-[ ]`, `[]` and uneven indents."""
        lines = {line: self.lines[line].rstrip() for line in self.visible() if line not in self._headings}
        boxes = [
            Node(line, line, match[3], mark=match[1].strip(), is_optional=bool(match[2]))
            for line, text in lines.items()
            if (match := _BOX.fullmatch(text))
        ]
        return boxes or [
            Node(line, line, match[1]) for line, text in lines.items() if (match := _LIST_ITEM.match(text))
        ]

    def _build_tree(self, nodes: list[Node]) -> None:
        around = [self.root]
        for node in sorted(nodes, key=lambda node: node.line):
            while not self._holds(around[-1], node):
                closed = around.pop()
                closed.end = min(closed.end, node.line)
            if len(around) > MAX_DEPTH:
                raise TeamError(f"{self.name}, line {node.line + 1}: it is nested too deeply. Flatten it.")
            if not node.level:
                # A numbered box also owns the text below it that is not indented.
                is_numbered = node.mark is not None and (
                    node.label.kind is Kind.NUMBER or node.label.word in ("step", "task")
                )
                is_outermost = not around[-1].is_item
                node.end = len(self.lines) if is_numbered and is_outermost else self._end_of_indent(node)
            node.parent = around[-1]
            around[-1].children.append(node)
            around.append(node)

    def _holds(self, outer: Node, node: Node) -> bool:
        if not outer.is_item:
            return not node.level or node.level > outer.level
        if node.level or node.line >= outer.end:
            return False
        is_its_step = node.label.kind is Kind.STEP and outer.label.kind is not Kind.STEP
        return is_its_step or self._indent(node.line) > self._indent(outer.line) + 1

    def _end_of_indent(self, item: Node) -> int:
        # One space more is a slip of the hand, and not nesting.
        margin = self._indent(item.line) + 1
        below = range(item.line + len(self.first_paragraph(item)), len(self.lines))
        ends = (line for line in below if self.lines[line].strip() and self._indent(line) <= margin)
        return next(ends, len(self.lines))

    def _indent(self, line: int) -> int:
        text = self.lines[line].expandtabs(4)
        return len(text) - len(text.lstrip())

    def visible(self, start: int = 0, end: int | None = None) -> list[int]:
        """The lines that are in no code block and no comment."""
        lines = range(start, len(self.lines) if end is None else end)
        return [line for line in lines if line not in self._hidden]

    def first_paragraph(self, item: Node) -> list[str]:
        """A list item's first line, and the lines of plain text directly below it."""
        lines = [item.text]
        for line in range(item.line + 1, len(self.lines)):
            if line in self._headings or _NEW_BLOCK.match(self.lines[line]) or _BOX.match(self.lines[line]):
                break
            lines.append(self.lines[line].strip())
        return lines

    def own_text(self, heading: Node) -> list[str]:
        """The lines between a heading and its first subheading that hold a word."""
        end = next((child.line for child in heading.subheadings), heading.end)
        return [
            text for line in self.visible(heading.line + 1, end) if re.search(r"\w", text := self.lines[line])
        ]

    def paragraphs(self, heading: Node) -> list[str]:
        """The lines of a heading's own text that are in no list."""
        outermost = (text for text in self.own_text(heading) if not text[0].isspace())
        return [text for text in outermost if not (_LIST_ITEM.match(text) or _BOX.match(text))]

    def text(self, node: Node) -> str:
        """All of its lines, without the rule that often ends a section."""
        text = textwrap.dedent("\n".join(line.rstrip() for line in self.lines[node.line : node.end]))
        return text.strip().removesuffix("---").strip()


def plain(markdown: str) -> str:
    """The text without bold marks and the addresses of links. Other marks stay, as in `__init__`."""
    if "**" not in markdown and "](" not in markdown:
        return markdown
    escaped = re.sub(r"(`[^`]*`)|(?<=/)\*\*(?=/)", lambda match: match[1] or r"\*\*", markdown)
    parts = []
    for token in _PARSER.parseInline(escaped)[0].children or []:
        if token.type == "code_inline":
            parts.append(f"{token.markup}{token.content}{token.markup}")
        elif token.type.startswith(("em_", "strong_")):
            parts.append(token.markup.replace("**", ""))
        else:
            parts.append(token.content or " " * token.type.endswith("break"))
    return "".join(parts)


def with_tick(line: str) -> str:
    """The same line, with `x` in its box."""
    return re.sub(r"\[[\s/~-]*\]", "[x]", line, count=1)
