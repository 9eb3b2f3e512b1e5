"""The one reader and writer of Markdown with front matter: tasks, artifacts, skills and prompts.

Every scalar is read as text, since YAML would make `010` the number 8 and `no` false. `null` is empty.
"""

import json
import re
from typing import Any, NamedTuple

import yaml

from cmux_team.errors import TeamError

MAX_HEADER = 64 * 1024
MAX_DEPTH = 20
MAX_REPAIRS = 20

Loader = yaml.CBaseLoader if yaml.__with_libyaml__ else yaml.BaseLoader
# People type prose here, so `: `, ` #` and brackets belong to the value.
_PROSE_KEYS = ("title", "description", "usage")
# A shell command is kept as typed, with its line breaks too.
_COMMAND_KEYS = ("accept",)
_OPENING = re.compile(r"\s*(?:(?P<heading># [^\n]*\n)\s*)?^---[ \t]*\n", re.MULTILINE)
_CLOSING = re.compile(r"^(?:---|\.\.\.)[ \t]*(?:\n|\Z)", re.MULTILINE)
_STARTS_WITH_KEY = re.compile(r"(?:[ \t]*(?:#[^\n]*)?\n)*[ \t]*[\"']?[\w-]+(?: on| only)?[\"']?[ \t]*:", re.I)
_ENTRY = re.compile(r"^(\w[\w-]*(?: \w+)*)[ \t]*:(.*(?:\n(?:[ \t]*\n)*(?:[ \t]+\S|- ).*)*)", re.MULTILINE)
_INNER_ENTRY = re.compile(r"([ \t]+(?:- +)?[\w-]+: +|- +[\w-]+: +)([^\s\"'].*:(?: .*)?)")
_COMMENT = re.compile(r"(?<!\S)#(?!\d).*")
# What starts like YAML's own syntax, and is text: `@me`, `*.py`, `#12`, `[file] [format]`, `a: b`.
_MEANT_AS_TEXT = re.compile(r"""[#@`*&!%>|]|\[[^][\"']*\] *\S|[^[{"'].*(?::\s|:$|#\d)""", re.DOTALL)
_QUOTED = re.compile(r"""(?:"(?:[^"\\]|\\.)*"|'(?:[^']|'')*')(?:\s+#.*)?\s*""", re.DOTALL)
_BLOCK = re.compile(r"[|>][-+\d]*[ \t]*(?:#.*)?(?:\n|\Z)")


class Document(NamedTuple):
    fields: dict[str, Any]
    body: str


class Parts(NamedTuple):
    header: str | None  # as written, between the rules
    first_line: int
    body: str


def parse(text: str, source: object) -> Document:
    """Read `text`, with its keys in lower case. `source` names it in errors."""
    header, first_line, body = split(text, source)
    return Document({} if header is None else read_fields(header, source, first_line), body)


def split(text: str, source: object) -> Parts:
    """Tell the front matter from the body, without reading it."""
    opening = _OPENING.match(text)
    if not opening:
        return Parts(None, 1, text)
    rest = text[opening.end() :]
    first_line = text.count("\n", 0, opening.end()) + 1
    closing = _CLOSING.search(rest)
    has_keys = _STARTS_WITH_KEY.match(rest)
    if opening["heading"] and not (closing and has_keys):
        return Parts(None, 1, text)  # only a rule under a heading
    if not closing:
        raise TeamError(f"{source}, line {first_line - 1}: the front matter never ends. Close it with `---`.")
    body = (opening["heading"] or "") + rest[closing.end() :].removeprefix("\n")
    return Parts(rest[: closing.start()], first_line, body)


def render(fields: dict[str, Any], body: str) -> str:
    return f"---\n{render_fields(fields)}---\n\n{body}"


def render_fields(fields: dict[str, Any]) -> str:
    return yaml.dump(fields, Dumper=_Dumper, allow_unicode=True, sort_keys=False, width=MAX_HEADER)


def read_fields(header: str, source: object, first_line: int = 1) -> dict[str, Any]:
    """The `key: value` lines of front matter, or of a small YAML file."""

    def refuse(line: int, cause: str) -> TeamError:
        return TeamError(f"{source}, line {first_line + line}: {cause}.")

    if len(header) > MAX_HEADER:
        raise refuse(0, f"the front matter is over {MAX_HEADER // 1024} KB. Move the text to the body")
    if control := yaml.reader.Reader.NON_PRINTABLE.search(header):
        raise refuse(header.count("\n", 0, control.start()), "a control character. Remove it")
    try:
        root = _compose(_ENTRY.sub(_quote_prose, header))
    except yaml.MarkedYAMLError as error:
        # Inside a block, the context's mark is only where the block starts.
        is_in_a_block = "block" in (error.context or "")
        mark = error.problem_mark if is_in_a_block else error.context_mark or error.problem_mark
        raise refuse(mark.line if mark else 0, f"{error.problem}. Write `key: value` lines") from None
    if root is None:
        return {}
    if not isinstance(root, yaml.MappingNode):
        raise refuse(0, "the front matter is not made of `key: value` lines")
    fields: dict[str, Any] = {}
    for key, value in root.value:
        name = str(key.value).lower()
        if name in fields:
            raise refuse(key.start_mark.line, f"`{name}` is given twice. Keep one")
        fields[name] = _plain(value)
    return fields


def line_of(key: str, text: str) -> int:
    """The line of `text` that sets `key`, for a message about its value."""
    pattern = "[-_ ]?".join(map(re.escape, re.sub(r"[-_ ]", "", key)))
    match = re.search(rf"^{pattern}[ \t]*:", text, re.MULTILINE | re.IGNORECASE)
    return text.count("\n", 0, match.start()) + 1 if match else 1


def _quote_prose(entry: re.Match[str]) -> str:
    """Quote a value that its author plainly meant as text. The count of lines stays the same."""
    key, written = entry.groups()
    value = written.lstrip()
    gap = re.sub(r"[^\n]", " ", written.removesuffix(value))  # to YAML a no-break space is text
    uncommented = _COMMENT.sub("", value)
    starts_on_key_line = _COMMENT.sub("", written.partition("\n")[0]).strip()
    if _QUOTED.fullmatch(value) or _BLOCK.match(value):
        return f"{key}: {written}"
    is_list = "\n" in gap and value.startswith("- ")
    if key.lower() in _COMMAND_KEYS and not is_list:
        command = "\n".join(line.strip() for line in value.split("\n"))
        return f"{key}: {json.dumps(command, ensure_ascii=False)}" + "\n" * written.count("\n")
    if key.lower() in _PROSE_KEYS and not is_list:
        return f"{key}: {gap}{_quoted(value)}"
    if starts_on_key_line and _MEANT_AS_TEXT.match(uncommented.strip()):
        return f"{key}: {gap}{_quoted(uncommented)}"
    if re.fullmatch(r"[][\s\w,#.-]*", uncommented):
        written = re.sub(r"#(?=\d)", "", written)  # a list of task ids, as in [#3, #4]
    return f"{key}: {written}"


def _quoted(text: str) -> str:
    words = text.rstrip()
    return "'{}'{}".format(words.replace("'", "''"), text.removeprefix(words))


def _compose(header: str, repairs: int = MAX_REPAIRS) -> yaml.Node | None:
    """An indented line may be part of a text, so it is quoted only after YAML fails on it."""
    try:
        _check_limits(header)
        root: yaml.Node | None = yaml.compose(header, Loader=Loader)
    except yaml.scanner.ScannerError as error:
        lines = header.split("\n")
        failed_line = min(error.problem_mark.line if error.problem_mark else 0, len(lines) - 1)
        entry = _INNER_ENTRY.fullmatch(lines[failed_line])
        if not (entry and repairs):
            raise
        lines[failed_line] = entry[1] + _quoted(entry[2])
        return _compose("\n".join(lines), repairs - 1)
    return root


def _check_limits(header: str) -> None:
    """Deep nesting overflows the stack, and aliases can multiply a small file into gigabytes."""
    if "*" not in header and sum(map(header.count, "[{:?-")) <= MAX_DEPTH:
        return  # an alias needs a star, and each level of nesting needs one of these signs
    depth = 0
    for event in yaml.parse(header, Loader=Loader):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_DEPTH or isinstance(event, yaml.AliasEvent):
            problem = f"aliases and nesting beyond {MAX_DEPTH} levels are not read"
            raise yaml.MarkedYAMLError(problem=problem)


def _plain(node: yaml.Node) -> Any:
    if isinstance(node, yaml.MappingNode):
        return {str(key.value): _plain(value) for key, value in node.value}
    if isinstance(node, yaml.ScalarNode):
        return "" if node.value in ("null", "~") and not node.style else node.value
    return [_plain(item) for item in node.value]


class _Dumper(yaml.SafeDumper):
    """Writes each text on one line, and short lists as `[a, b]`."""

    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.Node:
        is_plain = text.isprintable() and "#" not in text
        return self.represent_scalar("tag:yaml.org,2002:str", text, style=None if is_plain else '"')

    def represent_items(self, items: list[object]) -> yaml.Node:
        return self.represent_sequence("tag:yaml.org,2002:seq", items, flow_style=True)


_Dumper.add_representer(str, _Dumper.represent_text)
_Dumper.add_representer(list, _Dumper.represent_items)
