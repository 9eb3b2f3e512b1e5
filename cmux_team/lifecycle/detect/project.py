"""Finds a repository's projects, and joins their commands. It proposes only what this machine can run."""

import shlex
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from cmux_team.analysis.tests.commands import expand, make_targets
from cmux_team.lifecycle.detect.automation import enters, first_arguments, risk, values
from cmux_team.lifecycle.detect.node import node_project, runs_tests_of
from cmux_team.lifecycle.detect.package import (
    UNREADABLE,
    Commands,
    Package,
    ProjectFiles,
    may_be_package,
    needing,
    subcommands,
)
from cmux_team.lifecycle.detect.python import MANIFESTS, python_project, python_tests

MAX_PACKAGES = 10  # more than this in one `check` would be too slow, and too long to read

_MANIFESTS = (*MANIFESTS, "requirements.txt", "package.json", "Cargo.toml", "go.mod", "pom.xml", "Gemfile")

_Guess = Callable[[Package], Commands | None]


class _Project(NamedTuple):
    """One language's project in one folder."""

    package: Package
    guess: _Guess
    commands: Commands


def detect_commands(repository: Path, start: Path | None = None) -> Commands:
    """For the package that holds `start`, or else the whole repository; and for every package in that."""
    root = Package(ProjectFiles(repository), PurePosixPath())
    here = start.relative_to(repository) if start and start.is_relative_to(repository) else ""
    around = root._replace(folder=PurePosixPath(here)).and_parents()
    top = next((each for each in around if may_be_package(each.folder.name) and _projects_in(each)), root)
    projects = _projects_in(top)
    for package in top.below(_MANIFESTS):
        found = [_without_repeats(project, projects) for project in _projects_in(package)]
        if sum(bool(project.commands.check) for project in [*projects, *found]) > MAX_PACKAGES:
            note = f"Only {MAX_PACKAGES} packages are tested, and not those from {package.folder}/ on."
            return _join([*(project.commands for project in projects), Commands(left_out=(note,))])
        projects += found
    if projects:
        return _join([project.commands for project in projects])
    # Python without a project file is tried last: projects in any language have a few Python tests.
    return _try(python_tests, root) or Commands()


def _projects_in(package: Package) -> list[_Project]:
    for guesses in ((python_project, node_project, _rust, _go, _java, _ruby), (_make,)):
        if found := [_Project(package, guess, each) for guess in guesses if (each := _try(guess, package))]:
            return found
    return []


def _try(guess: _Guess, package: Package) -> Commands | None:
    with suppress(*UNREADABLE):
        return guess(package)
    return None


def _without_repeats(project: _Project, earlier: list[_Project]) -> _Project:
    """A project whose tests run from a folder above it needs no check, but may need its packages."""
    above = [each for each in earlier if each.package.folder in project.package.folder.parents]
    if not any(each.commands.check and _runs_tests_of(each, project) for each in above):
        return project
    setup = None if project.guess in (_rust, python_project) else project.commands.setup
    return project._replace(commands=project.commands._replace(setup=setup, check=None, check_report=None))


def _runs_tests_of(outer: _Project, inner: _Project) -> bool:
    top, package = outer.package, inner.package
    if outer.guess is node_project:
        return runs_tests_of(top, package)
    if outer.guess is _make:
        return enters(_test_target(top)[1], top, package)
    if outer.guess is inner.guess is python_project:
        return not any(map(package.has, MANIFESTS))
    if outer.guess is inner.guess is _rust:
        workspace = top.toml("Cargo.toml").get("workspace")
        excluded = (workspace or {}).get("exclude", ())
        is_excluded = any(package.folder.is_relative_to(top.folder / each) for each in excluded)
        return workspace is not None and not is_excluded and "workspace" not in package.toml("Cargo.toml")
    return outer.guess is inner.guess is _java


def _join(parts: list[Commands]) -> Commands:
    return Commands(
        _in_turn(part.setup for part in parts),
        _in_turn(part.check for part in parts),
        _one_glob([part.check_report for part in parts if part.check_report]),
        tuple(dict.fromkeys(command for part in parts for command in part.allow)),
        tuple(dict.fromkeys(program for part in parts for program in part.missing)),
        tuple(sentence for part in parts for sentence in part.left_out),
    )


def _in_turn(commands: Iterable[str | None]) -> str | None:
    unique = list(dict.fromkeys(filter(None, commands)))
    return " && ".join(f"({command})" if len(unique) > 1 else command for command in unique) or None


def _one_glob(reports: list[str]) -> str | None:
    """`check_report` is one glob, so it takes the reports that are of the same kind as the first."""
    paths = list(map(PurePosixPath, reports))
    alike = [path for path in paths if path.parent.name == paths[0].parent.name]
    return f"**/{alike[0].parent.name}/*.xml" if len(alike) > 1 else next(iter(reports), None)


# The languages that need few words.


def _rust(package: Package) -> Commands | None:
    manifest = package.toml("Cargo.toml")
    # An extension for Python does not link without Python, and is tested from there.
    if not package.has("Cargo.toml") or "extension-module" in package.read("Cargo.toml"):
        return None
    # Where the root is a package too, a plain `cargo test` leaves the other members out.
    words = ["cargo", "test", *(["--workspace"] if manifest.keys() >= {"package", "workspace"} else [])]
    own = first_arguments(package, "cargo", "test")
    words += ["--all-features"] if "--all-features" in own else []
    words += [f"--features={each}" for each in values(own, "--features", "-F")]
    allow = subcommands("cargo", "build", "check", "test", "run", "clippy", "fmt", "add")
    setup, check = package.inside("cargo fetch"), package.inside(shlex.join(words))
    return needing("cargo", Commands(setup, check, allow=allow))


def _go(package: Package) -> Commands | None:
    # A module below the top that has no tests usually only pins tools, and `go test` fails in it.
    has_tests = not package.folder.name or any(name.endswith("_test.go") for name in package.files)
    if not (package.has("go.mod") and has_tests):
        return None
    tags = [f"-tags={each}" for each in values(first_arguments(package, "go", "test"), "-tags", "--tags")]
    check = package.inside(shlex.join(["go", "test", *tags, "./..."]))
    allow = (*subcommands("go", "build", "test", "run", "vet", "fmt", "get", "mod"), "gofmt")
    return needing("go", Commands(package.inside("go mod download"), check, allow=allow))


def _java(package: Package) -> Commands | None:
    if package.has("gradlew"):
        report = package.path("**/build/test-results/test/*.xml")
        allow = subcommands("./gradlew", "build", "test", "check")
        return needing("java", Commands(None, package.inside("./gradlew test"), report, allow))
    if package.has("pom.xml"):
        maven, program = ("./mvnw", "java") if package.has("mvnw") else ("mvn", "mvn")
        report = package.path("**/target/surefire-reports/TEST-*.xml")
        allow = subcommands(maven, "compile", "test", "verify")
        return needing(program, Commands(None, package.inside(f"{maven} -B test"), report, allow))
    return None


def _ruby(package: Package) -> Commands | None:
    """Rake's default task is not used, because it may do anything."""
    if not package.has("Gemfile"):
        return None
    if package.has(".rspec") or any(name.endswith("_spec.rb") for name in package.files):
        runner = "rspec"
    elif package.has("Rakefile") and package.holds("test"):
        runner = "rake test"
    else:
        return None
    setup, check = package.inside("bundle install"), package.inside(f"bundle exec {runner}")
    return needing("bundle", Commands(setup, check, allow=subcommands("bundle", "exec", "install", "add")))


def _make(package: Package) -> Commands | None:
    target, recipe = _test_target(package)
    if not target:
        return None
    if reason := risk(package, recipe):
        return Commands(left_out=(f"The target `{target}` of {package.path('Makefile')} {reason}.",))
    targets = make_targets(package.read("Makefile"))
    everyday = [name for name in ("build", "test", "check", "lint", "format", "fmt") if name in targets]
    return needing(
        "make", Commands(None, package.inside(f"make {target}"), allow=subcommands("make", *everyday))
    )


def _test_target(package: Package) -> tuple[str, str]:
    """The name of the Makefile's target that tests, and all that it runs."""
    targets = make_targets(package.read("Makefile"))
    name = next((name for name in ("test", "tests", "check") if name in targets), "")
    return name, expand(name, targets)
