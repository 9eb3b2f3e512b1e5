"""`plan`, from the request to landed work."""

import json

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
