"""Proposes the commands of a JavaScript or TypeScript project."""

import json
import posixpath
import re
from fnmatch import fnmatch

from cmux_team.analysis.tests.commands import expand
from cmux_team.lifecycle.detect.automation import enters, read_yaml, risk
from cmux_team.lifecycle.detect.package import Commands, Package, needing, subcommands

# This folder never lands, so neither does a report that an agent's own run of `check` leaves there.
_REPORT = "node_modules/.cache/junit.xml"
_INSTALLERS = {
    "pnpm-lock.yaml": "pnpm install --frozen-lockfile",
    "yarn.lock": "yarn install --frozen-lockfile",
    "bun.lock": "bun install --frozen-lockfile",
    "bun.lockb": "bun install --frozen-lockfile",
    "package-lock.json": "npm ci",
}
_WITHOUT_LOCK = "npm install --no-package-lock"
_TOOLS = {"typescript": "tsc", **{name: name for name in ("vitest", "jest", "eslint", "prettier")}}
_TEST_SCRIPTS = ("test", "test:unit", "test:ci")
_TEST_FILE = re.compile(r"(^|[/._-])(tests?|specs?)[/._-]")
_SEARCHES_FOR_TESTS = re.compile(r"(jest|vitest|mocha|react-scripts test)\b")
_RUNS_IN_MEMBERS = re.compile(r"\b(turbo|lerna|nx|workspaces|recursive)\b|pnpm.* -r\b| -ws\b")


def node_project(package: Package) -> Commands | None:
    manifest = json.loads(package.read("package.json"))
    scripts = manifest.get("scripts", {})
    names = [name for name in _TEST_SCRIPTS if scripts.get(name) and "no test specified" not in scripts[name]]
    if not names:
        return None
    reasons = {name: _reason_to_leave_out(package, name, scripts) for name in names}
    if not (name := next((name for name in names if not reasons[name]), None)):
        script = f"The script `{names[0]}` of {package.path('package.json')}"
        return Commands(left_out=(f"{script} {reasons[names[0]]}.",))
    workspace, install = _installer(package)
    program = install.split()[0]
    dependencies = {*manifest.get("dependencies", ()), *manifest.get("devDependencies", ())}
    tools = [tool for dependency, tool in _TOOLS.items() if dependency in dependencies]
    allow = (*subcommands(program, "test", "run", "install", "add"), *subcommands("npx", *tools))
    variable, reporting = _report_options(scripts[name], dependencies)
    test = variable + _call(program, name, [*reporting, *_without_watching(scripts[name])])
    report = package.path(_REPORT) if reporting else None
    return needing(program, Commands(workspace.inside(install), package.inside(test), report, allow))


def _reason_to_leave_out(package: Package, name: str, scripts: dict[str, str]) -> str:
    text = "\n".join(expand(f"{when}{name}", scripts) for when in ("pre", "", "post"))
    if package.folder.name and re.search(r"playwright test|cypress (run|open)", text):
        return "needs a browser and a running application"
    # A project's template leaves such a script, and it fails where it finds nothing.
    if package.folder.name and _SEARCHES_FOR_TESTS.match(scripts[name]) and not _has_tests(package):
        return "has no tests to run"
    return risk(package, text)


def _has_tests(package: Package) -> bool:
    return any(map(_TEST_FILE.search, package.files))


def _installer(package: Package) -> tuple[Package, str]:
    """Where the packages are installed, and the command for it."""
    for each in package.and_parents():
        if each == package or _is_member(package, each):
            if lock := next(filter(each.has, _INSTALLERS), None):
                return each, _INSTALLERS[lock]
            if each != package:
                return each, "pnpm install" if each.has("pnpm-workspace.yaml") else _WITHOUT_LOCK
    return package, _WITHOUT_LOCK


def _is_member(package: Package, top: Package) -> bool:
    listed = json.loads(top.read("package.json") or "{}").get("workspaces", [])
    globs = listed.get("packages", []) if isinstance(listed, dict) else listed
    if top.has("pnpm-workspace.yaml"):
        globs = read_yaml(top, "pnpm-workspace.yaml").get("packages", [])
    folder = str(package.folder.relative_to(top.folder))
    matches = [glob for glob in globs if fnmatch(folder, posixpath.normpath(glob.removeprefix("!")))]
    return bool(matches) and not any(glob.startswith("!") for glob in matches)


def _call(program: str, script: str, arguments: list[str]) -> str:
    """`bun test` is not the script, and `pnpm test` keeps some options for itself."""
    is_short = script == "test" and program != "bun" and not (program == "pnpm" and arguments)
    separator = ["--"] if program == "npm" and arguments else []
    return " ".join([program, script if is_short else f"run {script}", *separator, *arguments])


def _without_watching(script: str) -> list[str]:
    """Jest and Vitest obey a flag to watch files even under `CI`, and would never end."""
    last_command = re.split(r"[;&|]", script)[-1]
    if not re.search(r"jest|test", last_command):
        return []
    return [f"{flag}=false" for flag in re.findall(r"--watch(?:All)?(?![\w=])", last_command)]


def _report_options(script: str, dependencies: set[str]) -> tuple[str, list[str]]:
    """A variable and options that turn on JUnit XML, if the script is one call of a runner that has it."""
    runner = "" if re.search(r"[;&|<>]|--reporter|--outputFile", script) else script.split()[0]
    if runner == "vitest":
        return "", ["--reporter=default", "--reporter=junit", f"--outputFile.junit={_REPORT}"]
    if runner == "jest" and "jest-junit" in dependencies:
        return f"JEST_JUNIT_OUTPUT_FILE={_REPORT} ", ["--reporters=default", "--reporters=jest-junit"]
    return "", []


def runs_tests_of(top: Package, package: Package) -> bool:
    """Whether the `test` script of `top` goes on to run those of a package in it."""
    script = expand("test", json.loads(top.read("package.json") or "{}").get("scripts", {}))
    return enters(script, top, package) or bool(_RUNS_IN_MEMBERS.search(script) and _is_member(package, top))
