"""Reads what a project's tox, CI, Makefile and justfile run to test it.

Callers take single facts from these commands, such as an extra or an option. No command is proposed whole,
because it may also publish, deploy or need a secret.
"""

import configparser
import posixpath
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any

import yaml

from cmux_team.analysis.tests.commands import expand, make_targets
from cmux_team.lifecycle.detect.package import UNREADABLE, Package

Command = list[str]  # its words; one with a `$` in it has a value that is not known here
Script = list[Command]  # one job, target or tox environment

_OTHER_JOB = re.compile(
    r"bench|codspeed|release|publish|deploy|e2e|integration|nightly|fuzz|oldest|lowest|minim|downstream", re.I
)
_SECRET = re.compile(r"\bsecrets\.(?!GITHUB_TOKEN)")
_RISKS = {
    "publishes or deploys": re.compile(
        r"(?<![\w/.-])(?<!migrate )(publish|deploy)(?![\w/.])"
        r"|(?<!test/)(?<!tests/)\b(publish|deploy|release)\.(sh|[cm]?js|py)\b"
        r"|\b(twine upload|semantic-release|goreleaser|(git|docker|podman|gem) push|gh release|aws s3|scp"
        r"|(terraform|kubectl) apply|helm (install|upgrade))\s"
    ),
    "needs a secret": re.compile(
        r"\$[({]?\w*(TOKEN|SECRET|PASSWORD|API_KEY|ACCESS_KEY)|\b(op|doppler|infisical) run\b"
    ),
}


def sources(package: Package) -> Iterator[list[Script]]:
    """The scripts that run in the package's folder, for each of tox, CI and task runners in turn."""
    for read in (_tox, _github_actions, _gitlab_ci, _make, _just):
        scripts: list[Script] = []
        with suppress(*UNREADABLE, configparser.Error):
            scripts += read(package)
        yield scripts


def first_arguments(package: Package, *program: str) -> Command:
    """The arguments of the first call of this program."""
    commands = (command for source in sources(package) for script in source for command in script)
    return next((found for command in commands if (found := after(command, *program)) is not None), [])


def after(command: Command, *words: str) -> Command | None:
    """What follows these words in the command. None if they are not in it."""
    starts = (index for index in range(len(command)) if tuple(command[index : index + len(words)]) == words)
    return next((command[start + len(words) :] for start in starts), None)


def values(command: Command, *options: str) -> list[str]:
    """What these options are set to, as `--name value` or as `--name=value`."""
    found = []
    for word, following in zip(command, [*command[1:], ""], strict=False):
        name, equals, value = word.partition("=")
        if name in options:
            found.append(value if equals else following)
    return [value for value in found if value and "$" not in value]


def risk(package: Package, script: str) -> str:
    """Why this shell text must not run for every task. It completes "The command ...", or is empty."""
    called = [package.read(name) for name in re.findall(r"[\w./-]+\.(?:ba)?sh\b", script)]
    text = re.sub(r"(?m)(^|\s)#.*|\becho [^;&|\n]*", "", "\n".join([script, *called, ""]))
    return next((reason for reason, pattern in _RISKS.items() if pattern.search(text)), "")


def enters(script: str, top: Package, package: Package) -> bool:
    """Whether a shell text that starts in `top` runs tests in the folder of a package below it."""
    folder = re.escape(str(package.folder.relative_to(top.folder)))
    option = r"(\bcd|-C|--prefix|--cwd|--dir|--workspace|-w)"
    return bool(re.search(rf"(?m)^(?=.*test).*{option}[ =](\./)?{folder}/?(?![\w./-])", script))


def _commands(package: Package, text: str, folder: str) -> Script:
    """Those of a shell text's commands that run in the package's folder. The text starts in `folder`."""
    text = re.sub(r"\$?\{\{.*?\}\}", "$unknown", text.replace("\\\n", " "))
    found = []
    for command in (command for line in text.splitlines() for command in _split(line)):
        if command[0] == "cd":
            folder = posixpath.join(folder, command[-1])
        elif command[0] != "echo" and posixpath.normpath(folder) == str(package.folder):
            found.append(command)
    return found


def _split(line: str) -> Script:
    lexer = shlex.shlex(re.sub(r"\$\(([^()]*)\)", "$unknown", line).strip().lstrip("@-"), None, True, ";&|")
    lexer.whitespace_split = True
    commands: Script = [[]]
    try:
        for word in lexer:
            if word.strip(";&|"):
                commands[-1].append(word)
            else:
                commands.append([])
    except ValueError:  # The line opens a quote and does not close it.
        return []
    return [command for command in commands if command]


def _exports(variables: dict[str, object]) -> Script:
    return [["export", f"{name}={value}"] for name, value in variables.items()]


# tox.


def _tox(package: Package) -> Iterator[Script]:
    """Its default environment, with what that installs written as a call of pip."""
    settings = _tox_settings(package)

    def lines(*keys: str) -> list[str]:
        return [_fill_in_tox(line) for key in keys for line in settings.get(key, ())]

    install = ["pip", "install", f".[{','.join(lines('extras'))}]"]
    install += [f"--group={name.strip()}" for line in lines("dependency_groups") for name in line.split(",")]
    for line in lines("deps"):
        install += re.sub(r"^-r", "-r ", line).split() if line.startswith("-") else [line]
    variables = [["export", re.sub(r" *= *", "=", line, count=1)] for line in lines("setenv", "set_env")]
    commands = _commands(package, "\n".join(lines("commands")), str(package.folder))
    yield [install, *variables, *commands]


def _tox_settings(package: Package) -> dict[str, list[str]]:
    in_pyproject = package.toml("pyproject.toml", "tool", "tox")
    ini = configparser.ConfigParser(interpolation=None, strict=False, inline_comment_prefixes=("#",))
    ini.read_string(package.read("tox.ini") or in_pyproject.get("legacy_tox_ini", package.read("setup.cfg")))
    if ini.has_section("testenv"):
        # A line such as `py39: mock` holds for some environments only.
        conditional = re.compile(r"[\w{},.!-]+ ?:(\s|$)")
        return {
            key: [
                line
                for line in re.sub(r"\\\n", " ", text).splitlines()
                if line and not conditional.match(line)
            ]
            for key, text in ini["testenv"].items()
        }
    table = (in_pyproject or package.toml("tox.toml")).get("env_run_base", {})
    settings = {key: _tox_words(table.get(key, [])) for key in ("extras", "dependency_groups", "deps")}
    settings["set_env"] = [f"{name}={value}" for name, value in table.get("set_env", {}).items()]
    return settings | {"commands": [shlex.join(_tox_words(each)) for each in table.get("commands", ())]}


def _tox_words(items: list[Any]) -> list[str]:
    """A table among them stands for the user's arguments, and may have a default."""
    return [word for item in items for word in ([item] if isinstance(item, str) else item.get("default", ()))]


def _fill_in_tox(line: str) -> str:
    line = re.sub(r"\{/\}", "/", line)
    line = re.sub(r"\{(tox_?ini_?dir|tox_root|env_?site_?packages_?dir)\}", ".", line)
    line = re.sub(r"\{posargs:?([^{}]*)\}", r"\1", line)
    return re.sub(r"\{[^{}]*\}", "$unknown", line)


# CI services.


@lru_cache
def read_yaml(package: Package, name: str) -> dict[str, Any]:
    """Every value is text, so `on` stays a word, and tags such as GitLab's `!reference` are no error."""
    with suppress(*UNREADABLE, yaml.YAMLError):
        return dict(yaml.load(package.read(name), yaml.BaseLoader))
    return {}


def _github_actions(package: Package) -> Iterator[Script]:
    root = package.and_parents()[-1]
    names = [name for name in root.files if re.fullmatch(r"\.github/workflows/[^/]+\.ya?ml", name)]
    for name in sorted(names, key=lambda name: ("test" not in name, name)):
        workflow = read_yaml(root, name)
        if not any(event in workflow.get("on", ()) for event in ("push", "pull_request", "workflow_call")):
            continue
        for key, job in workflow.get("jobs", {}).items():
            with suppress(*UNREADABLE):
                if not (_OTHER_JOB.search(f"{name} {key}") or "environment" in job):
                    yield _github_job(package, workflow, job)


def _github_job(package: Package, workflow: dict[str, Any], job: dict[str, Any]) -> Script:
    defaults = job.get("defaults", workflow.get("defaults", {})).get("run", {})
    script = []
    for step in job.get("steps", ()):
        variables = workflow.get("env", {}) | job.get("env", {}) | step.get("env", {})
        text = step.get("run", "")
        if "if" not in step and not any(map(_SECRET.search, [text, *variables.values()])):
            folder = (defaults | step).get("working-directory", ".")
            if commands := _commands(package, _with_recipes(package, text), folder):
                script += [*_exports(variables), *commands]
    return script


def _gitlab_ci(package: Package) -> Iterator[Script]:
    pipeline = read_yaml(package.and_parents()[-1], ".gitlab-ci.yml")
    for key, job in pipeline.items():
        if "script" in job and isinstance(job, dict) and not (_OTHER_JOB.search(key) or "environment" in job):
            job = pipeline | pipeline.get("default", {}) | job
            parts = [job.get("before_script", []), job["script"]]
            lines = [line for part in parts for line in ([part] if isinstance(part, str) else part)]
            text = "\n".join(line for line in lines if isinstance(line, str))
            if not risk(package, text):
                yield _commands(package, _with_recipes(package, text), ".")


# Task runners.


def _with_recipes(package: Package, text: str) -> str:
    """The text, with each call of `make` replaced by its recipe."""
    return expand("", make_targets(package.read("Makefile")) | {"": text})


def _make(package: Package) -> Iterator[Script]:
    for target in ("test", "tests", "check"):
        lines = _with_recipes(package, f"make {target}").splitlines()  # Each has a shell of its own.
        yield [command for line in lines for command in _commands(package, line, str(package.folder))]


def _just(package: Package) -> Iterator[Script]:
    text = package.read("justfile") or package.read("Justfile")
    for recipe in re.findall(r"(?m)^@?tests?(?: [^\n]*)?:(?!=).*((?:\n[ \t].*)+)", text):
        yield _commands(package, recipe, str(package.folder))
