"""`plan`, from the request to landed work."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.project import steps

PLAN = [
    {"key": "write", "title": "Write it", "done": "It is there", "body": steps("echo one > greeting.txt")},
    {
        "key": "extend",
        "title": "Extend it",
        "done": ["It has two lines"],
        "body": steps("echo two >> greeting.txt"),
        "accept": 'grep -q two greeting.txt && touch "$HOME/accepted"',
        "files": ["greeting.txt"],
        "depends_on": ["write"],
    },
]
MASTER = {"CMUX_TEAM_AGENT_ID": "master"}


def output(plan):
    return f"Two steps.\n\n## Plan\n\n```json\n{json.dumps(plan, indent=2)}\n```\n\n## Outcome\nDone\n"


@pytest.mark.slow(forked=True)
def test_a_plan_is_checked_filed_as_drafts_and_started_only_by_a_person(project, home):
    (project.scratch / "plan.1").write_text(output([PLAN[0] | {"depends_on": ["extend"]}, PLAN[1]]))
    (project.scratch / "plan.2").write_text(output(PLAN))
    project.script("planner", 'touch stray.txt; cp "$SCRATCH/plan.$LAUNCH" "$OUTPUT"')
    project.write({"spec.md": "\ufeff# A greeting\r\n\r\nIn {two} lines.\r\n"})
    project.start(agents_start_tasks=True)

    done = project.run("plan", "--file", "spec.md", "--wait", env=MASTER)
    assert done.stdout.splitlines() == [
        "TASK_ID=001 FILE=.team/tasks/001-plan-a-greeting.md",
        "○ 002 Write it",
        "● 003 Extend it  (after 002)",
        f"Task 003 must pass: {PLAN[1]['accept']}",
    ]
    first_prompt, second_prompt = project.prompts("001-planner")
    assert "In {two} lines." in first_prompt
    assert "cycle: write -> extend -> write" in second_prompt
    assert project.landed() == []
    draft = project.json("show-task", "3")
    assert (draft["status"], draft["files"]) == ("draft", ["greeting.txt"])
    assert "## Done when\n\n- It has two lines" in draft["body"]

    assert "only a person" in project.run("update-task", "--all", "--ready", env=MASTER, code=1).stderr
    assert [entry["status"] for entry in project.states().values()] == ["closed", "draft", "draft"]
    assert PLAN[1]["accept"] in project.run("update-task", "--all", "--ready", "--wait").stderr
    assert project.landed() == ["002", "003"]
    assert project.git("ls-tree", "--name-only", "HEAD").split() == ["README.md", "greeting.txt"]
    assert (home / "accepted").exists()

    project.script("planner", "printf 'It is there.\\n## Outcome\\nNo change needed\\n' > $OUTPUT")
    done = project.run("plan", "Greet", "--wait", "--json")
    assert json.loads(done.stdout)["tasks"] == []
    assert "It is there." in done.stderr


def test_a_plan_needs_one_request_and_the_right_to_start_tasks(project):
    project.run("plan", code=64)
    assert "is empty" in project.run("plan", "-", stdin=" \n", code=1).stderr
    assert "may not" in project.run("plan", "More", env={"CMUX_TEAM_AGENT_ID": "009-tester"}, code=1).stderr
    assert not project.team.tasks.exists()


def test_a_bare_number_is_refused_with_the_flag_that_was_meant(project):
    for request in ("5", "#5", " T005\n"):
        assert "`cmux-team plan --task-id 005`" in project.run("plan", request, code=1).stderr
    project.run("plan", "More", "--task-id", 5, code=64)
    assert "no task 005" in project.run("plan", "--task-id", 5, code=1).stderr


@pytest.mark.slow(forked=True)
def test_an_item_of_a_backlog_is_split_ticked_and_reverted_as_a_whole(project):
    (project.scratch / "plan").write_text(output(PLAN))
    project.script("planner", 'cp "$SCRATCH/plan" "$OUTPUT"')
    project.write({"TODO.md": "- [ ] Greet\n  In two lines.\n"})
    project.arrange("import", "TODO.md")
    project.start()

    assert "● 003 Extend it  (after 002)" in project.run("plan", "--task-id", 1, "--wait").stdout
    assert [(each["parent"], each["parts"]) for each in project.json("tasks")] == [
        (None, ["002", "003"]),
        ("001", []),
        ("001", []),
    ]
    assert PLAN[1]["accept"] in project.run("await-task", 1, "--until-attention", code=3).stdout
    project.run("update-task", "--all", "--ready")
    assert "It was done in parts 2-3." in project.wait("1")
    assert project.landed() == ["002", "003"]
    assert "> In two lines." in project.prompts("002-conductor")[0].replace(">   ", "> ")
    report = project.run("report").stdout
    assert ("import TODO.md --tick" in report, "Done in parts (1)\n  001 Greet" in report) == (True, True)
    assert re.findall(r"(?m)^\+(\w+)", project.run("diff", 1).stdout) == ["one", "two"]
    project.run("import", "TODO.md", "--tick")
    assert (project.root / "TODO.md").read_text() == "- [x] Greet\n  In two lines.\n"

    project.run("revert-task", 1, "--wait")
    assert not (project.root / "greeting.txt").exists()
    assert project.json("show-task", 1)["reverted_by"] == "005"


@pytest.mark.slow(forked=True)
def test_what_depends_on_a_parent_gets_the_work_that_its_parts_left_on_branches(project):
    (project.scratch / "plan").write_text(output([PLAN[0], PLAN[1] | {"accept": None}]))
    project.script("planner", 'cp "$SCRATCH/plan" "$OUTPUT"')
    parent = project.task(ready=False)
    dependant = project.task('cp greeting.txt "$SCRATCH"; touch more', "--depends-on", parent)
    project.arrange("plan", "--task-id", parent, "--accept", "grep -q two greeting.txt", "--ready")
    project.start(delivery="branch")
    project.wait(dependant)
    assert (project.scratch / "greeting.txt").read_text() == "one\ntwo\n"


def test_a_goal_stops_if_the_branches_of_its_parts_conflict(project):
    other = {"key": "other", "title": "Write another", "done": "Yes", "body": steps("echo 1 > greeting.txt")}
    (project.scratch / "plan").write_text(output([PLAN[0], other]))
    project.script("planner", 'cp "$SCRATCH/plan" "$OUTPUT"')
    project.start(delivery="branch")
    stopped = project.run("plan", "Greet", "--accept", "test -e greeting.txt", "--ready", "--wait", code=1)
    assert "the work on its branches conflicts" in stopped.stderr


# It plans a task for each of the first two files that the linter names, so three files need two rounds.
LINT_PLANNER = r"""
if [ "$LAUNCH" = 2 ]; then gate planning; fi
files=$(sed -n 's/^\([a-z]*\.py\):[0-9]*:[0-9]*: F401.*/\1/p' "$PROMPT" | sort -u | head -2)
for file in $files; do
  tasks="$tasks${tasks:+,}{\"key\": \"$file\", \"title\": \"Clean $file\", \"done\": \"No errors\",
    \"body\": \"\$ $RUFF check --no-cache --fix $file\"}"
done
printf '## Plan\n[%s]\n## Outcome\nDone\n' "$tasks" > "$OUTPUT"
"""


@pytest.mark.slow(forked=True)
def test_a_goal_takes_a_project_from_many_lint_errors_to_none_though_its_manager_is_killed(project):
    unused = "".join(f"import {module}\n" for module in ("json", "os", "re", "sys"))
    project.commit({f"{name}.py": f'{unused}\nprint("{name}")\n' for name in ("a", "b", "c")})
    ruff = Path(sys.executable).with_name("ruff")
    lint = f"{ruff} check --no-cache --isolated --select F --output-format concise ."
    project.script("planner", f"RUFF={ruff}\n{LINT_PLANNER}")
    project.start()

    project.run("plan", "Fix the lint errors", "--accept", lint, "--ready")
    project.reached("planning")
    project.kill_manager()
    project.open_gate("planning")
    assert "It was done in parts 2-4." in project.wait("1")

    first, second = project.prompts("001-planner")
    assert ("Found 12 errors" in first, "Found 4 errors" in second) == (True, True)
    assert sorted(project.landed()) == ["002", "003", "004"]
    subprocess.run(["sh", "-c", lint], cwd=project.root, check=True)
    assert (project.status()["attention"], project.branches()) == ([], [])
