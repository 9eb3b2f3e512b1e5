"""Which files are source and which are tests, how they form parts, and how to make one fail on load."""

import codecs
import re
from collections.abc import Collection, Iterable
from pathlib import PurePosixPath

ROOT = ""  # the part that holds whatever no other part does
NOTICE = b"cmux-team made this file fail, to see whether the check notices"

_CODE = re.compile(
    r"\.(py|pyx|[cm]?[jt]s|[jt]sx|vue|svelte|go|rs|java|kt|scala|groovy|clj[sc]?|rb|php|pl|pm|lua|sh|bash|zsh"
    r"|c|h|cc|cpp|cxx|hh|hpp|mm?|cs|fs|swift|dart|exs?|erl|hs|ml|elm|zig|nim|jl|r|sol)$",
    re.IGNORECASE,
)
_TEST = re.compile(
    r"(^|/)((?i:tests?|specs?)|__tests__|__mocks__|__snapshots__|testing|testdata|e2e|t|[\w.]+Tests)/"
    r"|(^|/)(conftest\.py|(run[_-]?)?tests?\.\w+|test[_-][^/]*)$"
    r"|[._-](tests?|spec|cy)\.\w+$|\.bats$|(Tests?|Spec)\.(java|kt|scala|groovy|cs|php|swift)$"
)
# No check is expected to load these: others' code, examples, and the settings of tools.
_NOT_SOURCE = re.compile(
    r"(^|/)(\.[^/]+|node_modules|vendor|third_party|site-packages)(/|$)"
    r"|^((?!(src|lib|app)/)[^/]+/){0,2}(docs?|examples?|samples?|bench(es|marks?)?)/"
    r"|(^|/)(setup\.py|noxfile\.py|[gG](ulp|runt)file\.\w+|[^/]+\.conf(ig)?\.[cm]?[jt]s)$"
)
_MANIFEST = re.compile(
    r"package\.json|deno\.jsonc?|pyproject\.toml|setup\.py|requirements\.txt|go\.mod|Cargo\.toml|pom\.xml"
    r"|build\.gradle(\.kts)?|Gemfile|composer\.json|mix\.exs|pubspec\.yaml|Package\.swift|.+\.csproj"
)
# These say what a project needs too, but do not make their folder a part.
_OTHER_MANIFEST = re.compile(r"setup\.cfg|Pipfile|requirements[\w.-]*\.(txt|in)|.+\.gemspec")
_CHANGELOG = re.compile(
    r"(change.?log|changes|history|news|release.?notes)(\.(md|markdown|rst|txt|adoc))?", re.IGNORECASE
)
_RUST_TESTS = re.compile(r"^#\[cfg\(test\)\]\s*mod \w+\s*\{", re.MULTILINE)
_ASSERTION = re.compile(r"assert|expect|should|\bt\.(Error|Fatal)", re.IGNORECASE)

# From such a line on, a Python script may never return.
_PYTHON_MAIN = re.compile(rb"^(if __name__\b|raise SystemExit|[\w.]*(exit|main|run|cli)\()", re.MULTILINE)
_RUNS_IN_TYPESCRIPT = re.compile(rb"^(export )?(default|async|function|class|const|let|enum)\b", re.MULTILINE)
_FIRST_LINE = re.compile(rb"\A(#!.*\n)?")


def is_test(path: str) -> bool:
    """Whether the file belongs to the tests, as code or as data."""
    return bool(_TEST.search(path))


def is_source(path: str) -> bool:
    return bool(_CODE.search(path)) and not is_test(path) and not _NOT_SOURCE.search(path)


def is_manifest(path: str) -> bool:
    """Whether the file states a package's dependencies, or the versions that it runs on."""
    name = path.rpartition("/")[2]
    return bool(_MANIFEST.fullmatch(name) or _OTHER_MANIFEST.fullmatch(name))


def is_changelog(path: str) -> bool:
    """With no extension, it needs a capital: `history` may be a script, and `debian/changelog` is strict."""
    name = PurePosixPath(path).name
    return bool(_CHANGELOG.fullmatch(name)) and ("." in name or not name.islower())


def find_parts(paths: Collection[str]) -> dict[str, list[str]]:
    """The source files of each part. A part is the top folder, or a folder that has a manifest of its own."""
    split = (path.rpartition("/") for path in paths)
    folders = {folder for folder, _, name in split if _MANIFEST.fullmatch(name)}
    parts: dict[str, list[str]] = {}
    for path in filter(is_source, paths):
        parts.setdefault(part_of(path, folders), []).append(path)
    return parts


def part_of(path: str, parts: Collection[str]) -> str:
    return next((str(folder) for folder in PurePosixPath(path).parents if str(folder) in parts), ROOT)


def fail_on_load(path: str, content: bytes) -> bytes:
    """The file, changed so that any program that loads it fails.

    Where the language allows, it stays valid and tidy. Otherwise a linter in the check would notice the
    change, though no test loads the file.
    """
    content, suffix = content.removeprefix(codecs.BOM_UTF8), PurePosixPath(path).suffix.lower()
    match suffix:
        case ".py":
            return _fail_in_python(content)
        case ".go":
            return content + b'\nfunc init() {\n\tpanic("%s")\n}\n' % NOTICE
        case ".ts" | ".mts" | ".cts" if not _RUNS_IN_TYPESCRIPT.search(content):
            line = b")( " + NOTICE  # it holds only types, which nothing but the compiler loads
        case ".js" | ".mjs" | ".cjs" | ".jsx" | ".ts" | ".mts" | ".cts" | ".tsx":
            # After a `throw`, the compiler would take the rest of the file for dead code.
            line = b'/* eslint-disable */\n// prettier-ignore\nJSON.parse("%s");' % NOTICE
        case ".vue" | ".svelte":
            line = b"<script>)( %s</script>" % NOTICE
        case ".rb":
            line = b"raise '%s' # rubocop:disable all" % NOTICE
        case ".php":
            line = b"<?php throw new Exception('%s'); ?>" % NOTICE
        case ".sh" | ".bash" | ".zsh":
            line = b'[ -z "$0" ] || exit 97 # ' + NOTICE
        case _:
            line = b")( " + NOTICE  # no compiler accepts it
    return _FIRST_LINE.sub(lambda shebang: shebang[0] + line + b"\n", content, count=1)


def _fail_in_python(content: bytes) -> bytes:
    statement = b"# %s.\nraise RuntimeError\n" % NOTICE
    content = _PYTHON_MAIN.sub(lambda line: statement + line[0], content, count=1).rstrip()
    ends_in_block = content.rpartition(b"\n")[2][:1].isspace()
    return (content + b"\n" * (3 if ends_in_block else 2)).lstrip(b"\n") + statement


def with_new_rust_tests(old: str, new: str) -> str | None:
    """The old code of a Rust file with its new test module. None if that module has not changed."""
    before, after = _RUST_TESTS.search(old), _RUST_TESTS.search(new)
    code, old_tests = (old[: before.start()], old[before.start() :]) if before else (old, "")
    return code + new[after.start() :] if after and new[after.start() :] != old_tests else None


def count_assertions(texts: Iterable[str]) -> int:
    """A rough count that works in any language. In a file that seems to have none, each line counts."""
    return sum(len(_ASSERTION.findall(text)) or text.count("\n") for text in texts)
