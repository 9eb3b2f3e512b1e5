"""Compares test commands: a shell script, a Makefile's target or a script of package.json."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

_RUNNER = re.compile(
    r"(?:^|[\s/(])(?:py\.?test|unittest|nose2|tox|nox|jest|vitest|_?mocha|ava|tape?|borp|jasmine|karma|uvu"
    r"|rspec|gotestsum|ginkgo|nextest run|bats|ctest|node\b[^\n]{0,200}? --test"
    r"|(?:go|cargo|deno|bun|playwright|manage\.py|rails|rake|npm|yarn|pnpm|make|react-scripts)"
    r"(?: run)? (?:test|spec)"
    r"|(?:mvnw?|gradlew?)(?= .{0,200}\b(?:test|verify|check|install|package|build)\b)"
    r"|[\w.-]{0,60}tests?[\w.-]{0,60}\.sh)(?=\s|$)"
)
_NO_OP = re.compile(r"(echo|printf|true|exit|set|cd|export|:)(\s|$)")
_INSTALLS = re.compile(r"\b(pip3?|npm|go|cargo|gem|apt-get|uv) (install|add|i)\b")
_NARROWING_OPTION = re.compile(
    r"""(?<!\S)(?:
        (?:-k|-m|-t|-g|-e|-run|-skip|-pl|--(?:deselect|ignore(?:-glob)?|skip|exclude(?:-pattern)?|f?grep|filter
            |tag|example|tests|shard|test(?:Name|Path|PathIgnore)Patterns?|test-(?:name|skip)-pattern))
            [=\ ]+(?:"[^"]*"|'[^']*'|\S+)
      | -x\ test | -D(?:skipTests|skipITs|test=|maven\.test\.(?:skip|failure\.ignore)|excludedGroups)\S*
      | (?:-short|--(?:co|collect-only|lf|last-failed|no-run|lib|dry-run|listTests|onlyChanged|changed
            |version|help|fixtures|setup-(?:plan|only)|passWithNoTests|invert|test-only|only-failures))(?!\S)
    )""",
    re.VERBOSE,
)
_OPTION_WITH_PATH = re.compile(
    r"(?<!\S)(-[cprIo]|--(cov|config|require|import|junit|report|output|root|setup)[\w-]*) \S+"
)


class _Run(NamedTuple):
    """One run of a test runner."""

    arguments: str
    failure_ignored: bool


def narrowed(old: str, new: str) -> Iterator[str]:
    """How the new script tests less than the old one. Each result completes "The command ..."."""
    before, after = _runs(old), _runs(new)
    if not after and (before or (_does_something(old) and not _does_something(new))):
        yield "no longer runs the tests"
    elif before:
        if sum(run.failure_ignored for run in after) > sum(run.failure_ignored for run in before):
            yield "now ignores a failure of the tests"
        # A further run adds tests, whatever its options are.
        if not set(before) <= set(after):
            old_arguments = [run.arguments for run in before]
            yield from narrowed_arguments(old_arguments, [run.arguments for run in after])
        if len(after) < len(before) and set(after) <= set(before):
            yield "now leaves out one of its test runs"


def narrowed_arguments(old: list[str], new: list[str]) -> Iterator[str]:
    """Like `narrowed`, for the arguments of each run of a test runner."""
    for option in sorted(_narrowing_options(new) - _narrowing_options(old)):
        yield f"now has `{option}`, which leaves tests out"
    old_paths, new_paths = _paths(old), _paths(new)
    if selects_less(old_paths, new_paths):
        yield f"now runs only `{' '.join(sorted(new_paths))}`"


def selects_less(old: set[str], new: set[str]) -> bool:
    """Compares two sets of paths or globs. An empty set selects everything."""
    if not new or new >= old > set():
        return False
    if not old:  # naming the usual top folder, or a pattern for all tests, leaves nothing out
        return all(re.search(r"/[^*]|^[^*]*\.\w+$", _plain(path).removeprefix("src/")) for path in new)
    lost = {_plain(path) for path in old} - {_plain(path) for path in new}
    lost = {
        path
        for path in lost
        if not any(path.startswith(_folder(kept)) and _is_wide(kept) for kept in new - old)
    }
    inside_lost = any(_folder(path).startswith(_folder(gone)) for path in new - old for gone in lost)
    return bool(lost) and (new < old or inside_lost)


def _plain(path: str) -> str:
    return path.removeprefix("<rootDir>/").removeprefix("./").removesuffix("...").rstrip("/")


def _folder(path: str) -> str:
    return _plain(path).partition("*")[0].rstrip("/")


def _is_wide(path: str) -> bool:
    return "*" in path or "." not in _plain(path)


def _commands(script: str) -> Iterator[tuple[str, str]]:
    """Each simple command that can be reached, with the rest of its line."""
    for line in script.replace("\\\n", " ").splitlines():
        line = re.sub(r"(^|\s)#.*", "", line[:2000])
        parts = re.split(r"(&&|\|\||;)", line)
        for index in range(0, len(parts), 2):
            command = parts[index].strip().lstrip("@")
            is_unconditional = not line[:1].isspace() and "||" not in parts[:index] and index == 0
            if is_unconditional and re.fullmatch(r"exit( 0)?", command):
                return
            if command:
                yield command, "".join(parts[index + 1 :])


def _does_something(script: str) -> bool:
    return any(not _NO_OP.match(command) for command, _ in _commands(script))


def _runs(script: str) -> list[_Run]:
    runs = []
    stops_on_error = bool(re.search(r"(?m)^set -\w*e|^#!.* -\w*e", script)) and "set +e" not in script
    ends_well = not stops_on_error and bool(re.search(r"\n(exit 0|true)$", script.rstrip()))
    for command, rest in _commands(script):
        runner = _RUNNER.search(command.lstrip("-"))
        if runner and not _NO_OP.match(command) and not _INSTALLS.search(command):
            swallowed = re.search(r"(\|\||;) *(true|:|exit 0|echo\b(?!.*\b(exit|false)\b))", rest)
            arguments = command.lstrip("-")[runner.end() :]
            loses_exit_code = arguments.endswith(" &") or (" | " in arguments and "pipefail" not in script)
            ignored = ends_well or command.startswith("-") or bool(swallowed) or loses_exit_code
            runs.append(_Run(re.split(r" \d?[|>]", arguments)[0].strip(), ignored))
    return runs


def _narrowing_options(runs: list[str]) -> set[str]:
    options = (option for arguments in runs for option in _NARROWING_OPTION.findall(arguments))
    return {re.sub(r"[= ]+", " ", option, count=1).replace("'", '"') for option in options}


def _paths(runs: list[str]) -> set[str]:
    """The paths that the runs name. Empty if one run names none, because that run takes every test."""
    paths = set()
    for arguments in runs:
        words = _OPTION_WITH_PATH.sub("", _NARROWING_OPTION.sub("", arguments)).split()
        named = {
            word.strip("\"'") for word in words if re.match(r"(?![-${])[^=]*(/|::|test|spec)[^=]*$", word)
        }
        if not named:
            return set()
        paths |= named
    return paths


def make_targets(makefile: str) -> dict[str, str]:
    """Each target's recipe, with variables filled in and a `make NAME` line for each prerequisite."""
    text = makefile.replace("\\\n", " ")
    variables = {"MAKE": "make"}
    for name, appends, value in re.findall(r"(?m)^(\w+) *(?:[:?]|(\+))?= *(.*)", text):
        variables[name] = f"{variables.get(name, '')[:500]} {value}" if appends else value
    calls: defaultdict[str, list[str]] = defaultdict(list)
    recipes: dict[str, list[str]] = {}
    for names, prerequisites, recipe in re.findall(
        r"(?m)^(\w[\w ./-]*):(?!=)(.*)((?:\n[\t #].*|\n$)*)", text
    ):
        prerequisites, _, inline = prerequisites.partition("#")[0].partition(";")
        lines = [line.strip() for line in (inline, *recipe.splitlines())]
        for name in names.split()[:20]:
            calls[name] += [f"make {prerequisite}" for prerequisite in prerequisites.split()]
            if any(line and not line.startswith("#") for line in lines):
                recipes[name] = lines  # a later recipe replaces an earlier one

    def fill_in(script: str) -> str:
        return re.sub(r"\$[({](\w+)[)}]", lambda use: variables.get(use[1], use[0])[:500], script)

    return {name: fill_in("\n".join([*calls[name], *recipes.get(name, ())])) for name in calls}


def expand(name: str, scripts: dict[str, str]) -> str:
    """One of a file's named scripts, with each call to another of them replaced by its text."""
    seen = {name}

    def fill_in(call: re.Match[str]) -> str:
        if call[1] in seen or call[1] not in scripts:
            return call[0]
        seen.add(call[1])
        return scripts[call[1]].strip()

    script = scripts.get(name, "")
    for _ in range(5):
        script = re.sub(r"\b(?:make|npm|yarn|pnpm|bun|just)(?: run)?(?: -\S+)* ([\w:./-]+)", fill_in, script)
    return script
