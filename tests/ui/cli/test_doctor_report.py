"""What `doctor` says about the project's own files and tests."""

import pytest


def doctor(project, *flags):
    return {each["subject"]: each for each in project.json("doctor", *flags)}


@pytest.mark.parametrize("rule", [".team/", "*.md"])
def test_doctor_names_the_rule_by_which_git_ignores_the_team(project, rule):
    project.write({".gitignore": f"dist\n{rule}\n"})
    assert f".gitignore:2:{rule}" in doctor(project, "--quick")[".team"]["detail"]
