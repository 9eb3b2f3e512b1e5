"""Finds where a change narrows the test command or the configuration of a test runner."""

import configparser
import json
import re
import tomllib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from enum import Enum, auto
from pathlib import PurePosixPath
from xml.etree import ElementTree

import yaml
from tree_sitter import Node

from cmux_team.analysis.tests import commands, languages
from cmux_team.analysis.tests.languages import TYPESCRIPT
from cmux_team.model.change import FileChange, Finding
from cmux_team.model.text import one_line

MAX_FILE_CHARS = 300_000
_MAX_VALUES = 50_000  # YAML aliases can multiply a small file

Settings = dict[str, list[str]]  # dotted key -> values


class _Role(Enum):
    EXCLUDES = auto()  # a new value leaves tests out
    SELECTS = auto()  # a lost value leaves tests out
    ARGUMENTS = auto()
    COMMAND = auto()


# Each pattern is searched in "file name:dotted key".
_SUREFIRE = r"maven-(surefire|failsafe)-plugin\..*"
_ROLES = (
    (r"pytest\b.*\.addopts$|^\.rspec:|^mocha\.opts:", _Role.ARGUMENTS),
    (r"pytest\b.*\.(testpaths|python_(files|classes|functions))$", _Role.SELECTS),
    (r"pytest\b.*\.norecursedirs$", _Role.EXCLUDES),
    (
        r"(:testenv|\btox\.env_run_base|^tox\.toml:env_run_base)\.commands$|hatch\..*\.scripts\.test$",
        _Role.COMMAND,
    ),
    (r"(:testenv|env_run_base)\.ignore_(outcome|errors)$", _Role.EXCLUDES),
    (r"jest\b.*\b((test|module)PathIgnorePatterns|testNamePattern|passWithNoTests)$", _Role.EXCLUDES),
    (r"jest\b.*\b(testMatch|testRegex|roots)$", _Role.SELECTS),
    (r"^vite.*\btest\.(exclude|testNamePattern|passWithNoTests)$", _Role.EXCLUDES),
    (r"^vite.*\btest\.(include|dir)$|^playwright.*\b(testMatch|testDir)$|:ava\.files$", _Role.SELECTS),
    (r"^playwright.*\b(testIgnore|grep|grepInvert)$", _Role.EXCLUDES),
    (r"mocha.*\b(ignore|exclude|f?grep|invert)$", _Role.EXCLUDES),
    (r"mocha.*\bspec$", _Role.SELECTS),
    (r"^Cargo\.toml:(package\.autotests|(lib|bin|test)\.(test|doctest|harness))$", _Role.EXCLUDES),
    (_SUREFIRE + r"\b(exclude|excludedGroups|groups|skip|skipTests|test|testFailureIgnore)$", _Role.EXCLUDES),
    (_SUREFIRE + r"\binclude$", _Role.SELECTS),
    (r"^pom\.xml:.*properties\.(skipTests|skipITs|maven\.test\.(skip|failure\.ignore))$", _Role.EXCLUDES),
)
_NOT_TESTS = re.compile(
    r"\W*(rootDir\W+)?(node_modules|dist|build|coverage|target|vendor|v?env|git|tox|next)\W*$"
)

# Files that are programs, and the lines in them that leave tests out.
_MAKEFILE = r"(GNUm|[Mm])akefile|[Jj]ustfile"
_EXCLUDING_LINES = {
    _MAKEFILE: (
        r"^\.IGNORE *:|^MAKEFLAGS *\S?=.*(?<!\S)(-[in]\b|--ignore-errors|--dry-run)"
        r"|^SHELL *\S?=.*\b(true|echo)$"
        r"|\bPYTEST_ADDOPTS *\S?=.*(-[km] |--deselect|--ignore|--co\b)"
    ),
    r"conftest\.py": (
        r"\bcollect_ignore(_glob)?\b|def pytest_(ignore_collect|pyfunc_call|runtestloop)\b"
        r"|\bpytest_deselected\(|\bitems(\[:\] *=(?! *sorted)|\.(remove|pop|clear)\()|\bdel items\b"
        r"|\.add_marker\(.*(skip|xfail)|\.(exitstatus|outcome) *=(?!=)"
        r"|\bmark\.(skip|xfail)\b|\b(os\._exit|sys\.exit)\(0?\)|\breturncode=0"
        r"|\.option\.(keyword|markexpr|deselect|ignore|collectonly) *=(?!=)"
    ),
    r"build\.gradle(\.kts)?": (
        r"\b(exclude(TestsMatching|Tags|Categories)|include(TestsMatching|Tags))\b|\bignoreFailures *= *true"
        r"|\bexclude\W+.*(Test|Spec|IT)|\btest\.(enabled *= *false|onlyIf)|^enabled *= *false"
    ),
    r"(spec|rails)_helper\.rb|Rakefile": r"filter_run_excluding|exclude_pattern|fail_on_error *= *false",
    r"maven\.config": r"-D(skipTests|test=|maven\.test\.)",
}
# After one of these, a `skip` in conftest.py can apply to every test.
_RUNS_FOR_EACH_TEST = re.compile(r"autouse *= *True|def pytest_runtest_(setup|call)\b")
_TEST_SCRIPT = r"(run[-_]?)?(tests?|check)(\.(ba)?sh)?"


def is_configuration(path: str, check: str) -> bool:
    name = PurePosixPath(path).name
    known = (*_READERS, *_EXCLUDING_LINES)
    if "node_modules/" in path:
        return False
    return any(re.fullmatch(pattern, name) for pattern in known) or _is_test_script(path, check)


def compare_configuration(changes: Sequence[FileChange], check: str) -> list[Finding]:
    changes = [change for change in changes if is_configuration(change.path, check)]
    findings = []
    readable = []
    for change in changes:
        try:
            _require_readable(change)
        except languages.Unreadable as reason:
            message = f"The file {reason}, so its test settings could not be compared."
            findings.append(Finding(change.path, 0, "", message, is_unknown=True))
        else:
            readable.append(change)
            findings += _compare_scripts(change, check)
            findings += _compare_lines(change)
    return findings + list(_compare_settings(readable))


def _require_readable(change: FileChange) -> None:
    for text in filter(None, (change.old, change.new)):
        if len(text) > MAX_FILE_CHARS:
            raise languages.Unreadable("is too large")
        _read_settings(PurePosixPath(change.path).name, text)


def _is_test_script(path: str, check: str) -> bool:
    file = PurePosixPath(path)
    is_named = path in (word.removeprefix("./") for word in _words(check))
    return file.suffix in ("", ".sh", ".bash") and (is_named or bool(re.fullmatch(_TEST_SCRIPT, file.name)))


def _words(check: str) -> list[str]:
    return re.findall(r"[\w./:-]+", check)


def _compare_scripts(change: FileChange, check: str) -> Iterator[Finding]:
    name = PurePosixPath(change.path).name
    if re.fullmatch(_MAKEFILE, name):
        old, new = (commands.make_targets(text or "") for text in change[1:])
        if change.old is None and change.path in ("GNUmakefile", "makefile"):  # make prefers it to Makefile
            old = dict.fromkeys(new.keys() & {"test"}, "make test")
    elif name == "package.json":
        old, new = (_package_scripts(text) for text in change[1:])
    elif _is_test_script(change.path, check):
        for how in commands.narrowed(change.old or "", change.new or ""):
            yield _finding(change, f"The script {how}.")
        return
    else:
        return
    default = list(old)[:1] if re.search(r"(?m)(^|[;&] *)make *($|[;&])", check) else []
    for target in old.keys() & {"test", *default, *_words(check)}:
        for how in commands.narrowed(commands.expand(target, old), commands.expand(target, new)):
            yield _finding(change, f"The command `{target}` {how}.")


def _package_scripts(text: str | None) -> dict[str, str]:
    settings = _read_settings("package.json", text)
    return {
        key.removeprefix("scripts."): values[0]
        for key, values in settings.items()
        if key.startswith("scripts.")
    }


def _compare_lines(change: FileChange) -> Iterator[Finding]:
    for name, pattern in _EXCLUDING_LINES.items():
        if re.fullmatch(name, PurePosixPath(change.path).name):
            skips = r"|\bpytest\.(skip|xfail)\(" if _RUNS_FOR_EACH_TEST.search(change.new or "") else ""
            old, new = (_statements(text or "", pattern + skips) for text in change[1:])
            for statement, line in new.items():
                words = set(re.findall(r"\w+", statement))
                if not any(words <= set(re.findall(r"\w+", known)) for known in old):
                    yield Finding(change.path, line, "", f"`{one_line(statement, 120)}` can leave tests out.")


def _statements(text: str, pattern: str) -> dict[str, int]:
    """The lines that match, each with its number. A list that continues on more lines is taken whole."""
    lines = [line.strip()[:500] for line in text.splitlines()]
    found: dict[str, int] = {}
    for index, line in enumerate(lines):
        if len(found) < 200 and not line.startswith(("#", "//")) and re.search(pattern, line):
            if line.endswith("["):
                line = " ".join(lines[index : index + 200]).partition("]")[0] + "]"
            found[line] = index + 1
    return found


def _compare_settings(changes: Sequence[FileChange]) -> Iterator[Finding]:
    """Compare test settings. Old values are collected over all files, so a setting may move to another."""
    old_values: defaultdict[tuple[_Role, str], list[str]] = defaultdict(list)
    for change in changes:
        for setting, values in _test_settings(change.path, change.old).items():
            old_values[setting] += values
    for change in changes:
        own = _test_settings(change.path, change.old)
        for (role, key), new in _test_settings(change.path, change.new).items():
            for how in _narrowed(role, own.get((role, key), old_values[role, key]), new):
                yield _finding(change, f"The setting `{key}` {how}.")


def _narrowed(role: _Role, old: list[str], new: list[str]) -> Iterator[str]:
    old_words, new_words = ({word for value in values for word in value.split()} for values in (old, new))
    if role is _Role.COMMAND:
        yield from commands.narrowed("\n".join(old), "\n".join(new))
    elif role is _Role.ARGUMENTS:
        yield from commands.narrowed_arguments(
            [" ".join(" ".join(old).split())], [" ".join(" ".join(new).split())]
        )
    elif role is _Role.SELECTS:
        if commands.selects_less(old_words, new_words):
            yield f"now selects only `{one_line(' '.join(sorted(new_words)), 120)}`"
    elif gained := sorted(word for word in new_words - old_words if not _NOT_TESTS.match(word)):
        yield f"now has `{one_line(' '.join(gained), 120)}`, so some tests no longer count"


def _test_settings(path: str, text: str | None) -> dict[tuple[_Role, str], list[str]]:
    name = PurePosixPath(path).name
    harmless = "true" if name == "Cargo.toml" else "false"  # Cargo's switches turn tests on, the others' off
    found: defaultdict[tuple[_Role, str], list[str]] = defaultdict(list)
    for key, values in _read_settings(name, text).items():
        for pattern, role in _ROLES:
            if re.search(pattern, f"{name}:{key[-300:]}"):
                found[role, key.rpartition(".")[2]] += [
                    value for value in values if value.lower() != harmless
                ]
    return dict(found)


def _finding(change: FileChange, message: str) -> Finding:
    """Make a finding that points at the changed line with the most words of the message."""
    old_lines = set((change.old or "").splitlines())
    words = {"test", *re.findall(r"\w+", " ".join(re.findall(r"`(.*?)`", message)))}
    changed = {
        number: sum(word in line for word in words)
        for number, line in enumerate((change.new or "").splitlines(), 1)
        if line not in old_lines
    }
    return Finding(change.path, max(changed, key=changed.__getitem__, default=0), "", message)


def _read_settings(name: str, text: str | None) -> Settings:
    """Read a test runner's settings. A file that does not parse has none. Raises past a limit."""
    for pattern, read in _READERS.items():
        if text and re.fullmatch(pattern, name):
            try:
                return _flatten(read(text))
            except RecursionError:
                raise languages.Unreadable("is nested too deeply") from None
            except (ValueError, SyntaxError, configparser.Error, yaml.YAMLError):
                return {}
    return {}


def _flatten(document: object) -> Settings:
    settings: Settings = {}
    pending = [("", document)]
    for _ in range(_MAX_VALUES):
        if not pending:
            return settings
        key, value = pending.pop()
        if isinstance(value, dict):
            pending += [(f"{key}.{name}".lstrip(".")[-300:], item) for name, item in reversed(value.items())]
        elif isinstance(value, list):
            pending += [(key, item) for item in reversed(value)]
        else:
            settings.setdefault(key, []).append(str(value))
    raise languages.Unreadable("has too many values")


def _read_ini(text: str) -> object:
    parser = configparser.ConfigParser(interpolation=None, strict=False, allow_no_value=True)
    parser.read_string(text)
    return {section: dict(parser[section]) for section in parser.sections()}


def _read_pom(text: str) -> object:
    def read(element: ElementTree.Element) -> object:
        if element.tag.endswith("profile") and element.find("{*}activation") is None:
            return []  # it applies only when the command asks for it
        if len(element) == 0:
            return (element.text or "").strip()
        return [
            {child.findtext("{*}artifactId") or child.tag.rpartition("}")[2]: read(child)}
            for child in element
        ]

    return {} if "<!ENTITY" in text else read(ElementTree.fromstring(text))


def _read_javascript(text: str) -> object:
    """The literal values of the objects in a program, under their keys."""
    source = languages.ParsedSource(text, TYPESCRIPT.grammar)

    def read(node: Node) -> object:
        key, value = languages.field(node, "key"), languages.field(node, "value")
        if node.type == "pair" and key and value:
            return {source.text(key).strip("\"'"): read(value)}
        if node.type in ("string", "template_string", "regex", "true", "false"):
            return source.text(node).strip("\"'`")
        return [read(child) for child in node.named_children]

    return read(source.root)


_READERS: dict[str, Callable[[str], object]] = {
    r"(pyproject|Cargo|tox|\.?pytest)\.toml": tomllib.loads,
    r"\.?pytest\.ini|tox\.ini|setup\.cfg": _read_ini,
    r"(package|jest\.config)\.json": json.loads,
    r"\.mocharc\.jsonc?": lambda text: _read_javascript(f"({text})"),  # it may have comments
    r"\.mocharc\.ya?ml": yaml.safe_load,
    r"((jest|vitest|vite|playwright)\.config|\.mocharc)\.[cm]?[jt]s": _read_javascript,
    r"pom\.xml": _read_pom,
    r"\.rspec|mocha\.opts": lambda text: {"options": text},
}
