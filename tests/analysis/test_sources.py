"""Telling source from tests, and making a file fail on load."""

import shutil
import subprocess

import pytest

from cmux_team.analysis.sources import fail_on_load, find_parts, is_source, is_test, with_new_rust_tests

SOURCE = "a.py src/click/testing.py lib/contest.js cmd/main.go src/com/example/A.java src/A.CPP bin/go.sh"
TESTS = "test_a.py a_test.go tests/data.json src/a.spec.ts test.js conftest.py src/test/java/A.java"
NEITHER = "README.md docs/conf.py setup.py web/vite.config.ts .eslintrc.js vendor/a/a.go examples/a.rb"
# Each exits with 0 before its last line.
PROGRAMS = {
    "a.py": ("python", b"from __future__ import annotations\nif __name__ == '__main__':\n    exit()\n"),
    "b.py": ("python", b"\xef\xbb\xbfimport sys\r\nsys.exit(0)"),
    "a.js": ("node", b"#!/usr/bin/env node\n'use strict';\nprocess.exit(0);\n"),
    "a.sh": ("sh", b"#!/bin/sh\nexit 0\n"),
    "a.pl": ("perl", b"exit 0;\n"),
}


def test_a_file_is_source_or_a_test_or_neither():
    paths = f"{SOURCE} {TESTS} {NEITHER}".split()
    assert list(filter(is_source, paths)) == SOURCE.split()
    assert list(filter(is_test, paths)) == TESTS.split()


def test_a_file_belongs_to_the_nearest_folder_that_has_a_manifest():
    paths = [
        "a.py",
        "lib/b.py",
        "server/package.json",
        "server/src/c.js",
        "docs/requirements.txt",
        "docs/d.py",
    ]
    assert find_parts(paths) == {"": ["a.py", "lib/b.py"], "server": ["server/src/c.js"]}


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_that_passes_is_made_to_fail(tmp_path, name):
    program, content = PROGRAMS[name]
    if not shutil.which(program):
        pytest.skip(f"needs {program}")

    def passes(text):
        (tmp_path / name).write_bytes(text)
        return subprocess.run([program, tmp_path / name], capture_output=True).returncode == 0

    assert passes(content)
    assert not passes(fail_on_load(name, content))


@pytest.mark.parametrize("content", [b"", b"import os\n\nHOME = os.sep\n", b"def f():\n    return 1\n"])
def test_a_linter_does_not_notice_a_file_that_fails_on_load(tmp_path, content):
    (tmp_path / "a.py").write_bytes(fail_on_load("a.py", content))
    for command in (["check", "--select=E,F,I,W,B"], ["format", "--check"]):
        subprocess.run(["ruff", *command, "--no-cache", tmp_path], check=True)


def test_the_tests_of_a_rust_file_are_taken_without_its_code():
    tests = "#[cfg(test)]\nmod tests {\n    #[test]\n    fn one() {}\n}\n"
    assert with_new_rust_tests("fn old() {}\n", f"fn new() {{}}\n{tests}") == f"fn old() {{}}\n{tests}"
    assert with_new_rust_tests(f"fn old() {{}}\n{tests}", f"fn new() {{}}\n{tests}") is None
