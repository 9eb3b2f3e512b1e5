"""The one reader and writer of Markdown with front matter: tasks, artifacts, skills and prompts.

Every scalar is read as text, since YAML would make `010` the number 8 and `no` false. `null` is empty.
"""

import json
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from datetime import datetime
from enum import StrEnum
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import yaml

from cmux_team.errors import TeamError
from cmux_team.model.text import did_you_mean, one_line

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

T = TypeVar("T")
E = TypeVar("E", bound=StrEnum)

_HEADING = re.compile(r"^ {0,3}#{1,6}[ \t]+(\S.*)$|^(\S.*)\n=+[ \t]*$", re.MULTILINE)
_EMPTY = {"", "~", "null"}
_BOOLEANS = {
    "true": True,
    "yes": True,
    "on": True,
    "1": True,
    "false": False,
    "no": False,
    "off": False,
    "0": False,
}


class ParsedFile(NamedTuple):
    fields: dict[str, Any]
    body: str


class Parts(NamedTuple):
    header: str | None  # as written, between the rules
    first_line: int
    body: str


def parse(text: str, source: object) -> ParsedFile:
    """Read `text`, with its keys in lower case. `source` names it in errors."""
    header, first_line, body = split(text, source)
    return ParsedFile({} if header is None else read_fields(header, source, first_line), body)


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


class Fields:
    """Reads front matter's values as people type them.

    `depends_on`, `Depends on` and `dependsOn` are one key.
    """

    def __init__(self, path: Path, text: str, synonyms: Mapping[str, Iterable[str]] | None = None) -> None:
        """`path` is only for error messages."""
        self._path, self._text = path, text
        if not self._text.strip():
            raise TeamError(f"{path}, line 1: the file is empty. Write it, or delete it.")
        self.written, self.body = parse(self._text, path)
        main_key = {_fold(word): _fold(key) for key, words in (synonyms or {}).items() for word in words}
        self._spelling: dict[str, str] = {}  # each key as the file has it
        for key in self.written:
            folded = main_key.get(_fold(key), _fold(key))
            if folded in self._spelling:
                raise self.error(key, f"`{self._spelling[folded]}` is the same key. Keep one.")
            self._spelling[folded] = key

    def has(self, key: str) -> bool:
        return _fold(key) in self._spelling

    def other_than(self, keys: Iterable[str]) -> dict[str, Any]:
        """Every other key, with its value."""
        known = {self._spelling.get(_fold(key)) for key in keys}
        return {key: value for key, value in self.written.items() if key not in known}

    def nested(self, *keys: str) -> dict[str, Any]:
        """Those of `keys` whose value is more than text or a plain list."""
        return {key: self._value(key) for key in keys if not _is_flat(self._value(key))}

    def text(self, key: str) -> str:
        return self.read(key, one_line, "")

    def hint(self, key: str) -> str:
        """Text that nothing depends on, so that a nested value is passed over and not refused."""
        return "" if self.nested(key) else self.read(key, str, "")

    def command(self, key: str) -> str:
        """A shell command, exactly as written."""
        value = self._value(key)
        if not isinstance(value, str):
            raise self.error(key, "it should be one shell command. Join several with `&&`.")
        return "" if value.strip() in _EMPTY else value

    def words(self, key: str) -> tuple[str, ...]:
        return self.read(key, lambda text: tuple(map(str.strip, text.split(","))), ())

    def items(self, key: str) -> tuple[str, ...]:
        """The items of a list. A single value is a list of one."""
        if not self.text(key):
            return ()
        return tuple(item.strip() for item in _as_list(self._value(key)) if item.strip())

    def paths(self, key: str) -> tuple[str, ...]:
        """A list, or paths with commas between them. Like `hint`, it refuses nothing."""
        if not self.hint(key):
            return ()
        return self.items(key) if isinstance(self._value(key), list) else self.words(key)

    def flag(self, key: str) -> bool:
        return bool(self.optional_flag(key))

    def optional_flag(self, key: str) -> bool | None:
        return self.read(key, lambda text: _BOOLEANS[_one_of(text, list(_BOOLEANS))], None)

    def choice(self, key: str, default: E) -> E:
        enum = type(default)
        return self.read(key, lambda text: enum(_one_of(text, list(enum))), default)

    def time(self, key: str) -> str:
        return self.read(key, iso_time, "")

    def read(self, key: str, convert: Callable[[str], T], default: T) -> T:
        value = self._value(key)
        if not _is_flat(value):
            raise self.error(key, "it should be text or a plain list. Put it in quotes.")
        text = ", ".join(_as_list(value)).strip()
        try:
            return default if text.lower() in _EMPTY else convert(text)
        except TeamError as error:
            raise self.error(key, str(error)) from None

    def error(self, key: str, cause: str) -> TeamError:
        line = line_of(self._spelling.get(_fold(key), key), self._text)
        return TeamError(f"{self._path}, line {line}: `{key}`: {cause}")

    def heading(self) -> str:
        match = _HEADING.search(self.body)
        return one_line(match[1] or match[2]) if match else ""

    def _value(self, key: str) -> Any:
        return self.written[self._spelling[_fold(key)]] if self.has(key) else ""


def iso_time(text: str) -> str:
    """ISO 8601 where the spelling has one meaning. `01/02/2026` has two, so it stays as written."""
    with suppress(ValueError):
        datetime.fromisoformat(text)
        return text
    from dateutil import parser

    plain = re.sub("[年月]", "-", unicodedata.normalize("NFKC", text)).replace("日", " ")
    with suppress(ValueError, OverflowError):
        moment = parser.parse(plain, default=datetime.min)
        is_year_first = re.match(r"\d{4}", plain)
        is_clear = is_year_first or moment == parser.parse(plain, dayfirst=True, default=datetime.min)
        if is_clear and moment.year > datetime.min.year:
            return moment.isoformat().removesuffix("T00:00:00")
    return text


def _fold(key: str) -> str:
    return key.lower().replace("_", "").replace("-", "").replace(" ", "")


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _is_flat(value: Any) -> bool:
    return all(isinstance(item, str) for item in _as_list(value))


def _one_of(text: str, known: list[str]) -> str:
    if text.lower() not in known:
        raise TeamError(f"{text!r} is not understood.{did_you_mean(text.lower(), map(str, known))}")
    return text.lower()
