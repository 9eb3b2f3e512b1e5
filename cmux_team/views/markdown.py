"""Reads Markdown for showing, in a way that keeps every character of its sentences.

People and agents write `__init__.py`, `2*3*4` and `C:\\temp` without quoting them. So only blocks are laid
out: headings, lists, quotes, tables and code. In a line, code and bold text get a style and keep their marks.
"""

import re
from collections.abc import Iterator
from itertools import pairwise

from markdown_it import MarkdownIt
from markdown_it.rules_core import StateCore
from markdown_it.token import Token

_STYLED = re.compile(r"(?P<code>(?<!`)(`+)(?!`).+?(?<!`)\2(?!`))|(?P<bold>(?<![\w*])\*\*[^*\n]+\*\*)|\n")


def _read_lines(state: StateCore) -> None:
    for token in state.tokens:
        if token.type == "inline":
            token.children = list(_inline_tokens(token.content))


def _inline_tokens(text: str) -> Iterator[Token]:
    position = 0
    for match in _STYLED.finditer(text):
        yield Token("text", "", 0, content=text[position : match.start()])
        if match["code"]:
            yield Token("code_inline", "code", 0, content=match[0])
        elif match["bold"]:
            yield Token("strong_open", "strong", 1)
            yield Token("text", "", 0, content=match[0])
            yield Token("strong_close", "strong", -1)
        else:
            yield Token("softbreak", "br", 0)
        position = match.end()
    yield Token("text", "", 0, content=text[position:])


def _keep_source_of_altered_blocks(state: StateCore) -> None:
    lines, tokens = state.src.split("\n"), list[Token]()
    starts = [at for at, token in enumerate(state.tokens) if token.level == 0 and token.nesting >= 0]
    for start, end in pairwise([*starts, len(state.tokens)]):
        block = state.tokens[start:end]
        if any(_is_altered(block, at, lines) for at in range(len(block))):
            block = [Token("code_block", "code", 0, content=_source(block[0], lines), map=block[0].map)]
        tokens += block
    state.tokens = tokens


def _is_altered(block: list[Token], at: int, lines: list[str]) -> bool:
    """Whether laying out this token would renumber a list, hide a diff's `+`, or drop some of the text."""
    token = block[at]
    if token.type == "ordered_list_open":
        numbers = [
            int(item.info) for item in _inside(block, at) if item.level == token.level + 1 and item.info
        ]
        return any(second != first + 1 for first, second in pairwise(numbers))
    if token.type == "tr_open":
        cells = "".join(cell.content for cell in _inside(block, at))
        return re.sub(r"[|>\s]", "", cells) != re.sub(r"[|>\s]", "", _source(token, lines))
    if token.type == "fence":
        return len(token.info.split()) > 1  # more than the name of a language
    return token.type == "bullet_list_open" and token.markup == "+"


def _inside(block: list[Token], at: int) -> Iterator[Token]:
    for later in range(at + 1, len(block)):
        if block[later].level <= block[at].level:
            return
        yield block[later]


def _source(token: Token, lines: list[str]) -> str:
    return "\n".join(lines[slice(*token.map or (0, 0))])


# There is no HTML, no image, and no link, whose text could hide where it leads. A line of dashes stays a
# line, and does not turn the sentence above it into a heading.
MARKDOWN = MarkdownIt("js-default").disable(["reference", "lheading"])
MARKDOWN.core.ruler.at("inline", _read_lines)
MARKDOWN.core.ruler.after("block", "altered_blocks", _keep_source_of_altered_blocks)
