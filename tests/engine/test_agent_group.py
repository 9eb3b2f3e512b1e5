"""Conductors, their agents, and who may do what."""

import subprocess

import pytest

RESEARCH = """
    echo "Findings of $CMUX_TEAM_TASK_ID" > .team/output/researcher.md
    cmux-team create-task --title "From $CMUX_TEAM_AGENT_ID" --body 詳細 --ready
    ls .team/tasks/ .team/task-state.json .team/specs/requirements.md
    echo note | cmux-team artifacts add --type research --title "Notes"
    gate both-$CMUX_TEAM_TASK_ID
"""


@pytest.mark.slow(forked=True)
def test_two_conductors_with_a_tracked_team_never_mix(project):
    project.run("init")
    project.write({".team/specs/requirements.md": "Work.\n"})
    project.git("add", ".team")
    project.git("commit", "-qm", "Add the team")
    project.script("researcher", RESEARCH)
    project.start()
    lead = """
        cmux-team spawn-agent --role researcher --prompt 'Look around' --wait > $OUTPUT
        cp .team/output/researcher.md found-$CMUX_TEAM_TASK_ID
        git add -A && git commit -qam work
    """
    project.run("pause")
    tasks = [project.task(lead, role=None) for _ in range(2)]
    project.run("resume")
    waiter = subprocess.Popen(
        ["cmux-team", "await-task", "--task-id", "1"], cwd=project.root, stdout=subprocess.PIPE, text=True
    )
    for task in tasks:
        project.reached(f"both-{task}")
    for task in tasks:
        project.open_gate(f"both-{task}")
    project.wait(*tasks)

    assert "STATUS=completed\nFindings of 001" in waiter.communicate()[0]
    for task in tasks:
        assert project.git("show", f"HEAD:found-{task}") == f"Findings of {task}"
        assert f"From {task}-researcher" in project.json("show-task", task)["summary"]
    assert [each["status"] for each in project.json("tasks")] == ["closed", "closed", "draft", "draft"]
    assert sorted((each["id"], each["author"]) for each in project.json("artifacts")) == [
        ("A001", "researcher"),
        ("A002", "researcher"),
    ]
    assert project.git("diff", "--name-only", "HEAD~2", "HEAD").split() == ["found-001", "found-002"]


@pytest.mark.slow(forked=True)
def test_sub_agents_past_max_agents_queue_and_the_lead_outlasts_them(project):
    project.start(max_agents=1)
    spawn = "cmux-team spawn-agent --role researcher --prompt '$ gate $CMUX_TEAM_ROLE; touch $CMUX_TEAM_ROLE'"
    task = project.task(f"{spawn}\n{spawn}", role=None)
    project.agent("001-conductor", "completed")
    project.reached("researcher")
    assert project.agent("001-researcher-2")["state"] == "queued"
    project.open_gate("researcher")
    project.open_gate("researcher-2")
    project.wait(task)
    assert project.git("ls-files").split() == ["README.md", "researcher", "researcher-2"]


@pytest.mark.slow(forked=True)
def test_a_dozen_agents_each_get_a_titled_pane(project):
    project.start(max_agents=12)
    project.task(
        "for n in $(seq 12); do cmux-team spawn-agent --role tester --prompt '$ gate never'; done", role=None
    )
    project.until(
        lambda: (
            sum(agent["state"] == "working" for agent in project.running("001").get("agents", [])[1:]) == 12
        )
    )
    titles = dict(
        line.split() for line in project.tmux("list-panes", "-a", "-F", "#{pane_id} #{@title}").splitlines()
    )
    for agent in project.json("agents")[1:]:
        assert titles[agent["pane"]] == agent["id"]


def test_await_send_and_kill_agent(project):
    project.start()
    task = project.task("gate end", role=None)
    project.reached("end")
    script = "Build\n$ if heard 'Once more'; then echo second > $OUTPUT; else echo oops; exit 4; fi"
    assert (
        project.run("spawn-agent", task, "--role", "impl", "--prompt", script).stdout
        == "AGENT_ID=001-implementer\n"
    )
    assert "oops" in project.attention("crash")["reason"]
    assert project.run("await-agent", "1-implementer", code=10).stdout.startswith("STATUS=crashed")

    project.run("send-agent", "001-implementer", "Once more")
    assert project.run("await-agent", "T001-implementer").stdout == "STATUS=completed\nsecond\n"

    project.run("spawn-agent", "--task-id", task, "--role", "tester", "--prompt", "$ gate never")
    assert project.run("await-agent", "001-tester", "--timeout", "0.1", code=2).stdout == "STATUS=timeout\n"
    project.run("kill-agent", "001-tester")
    project.run("await-agent", "001-tester", code=10)
    project.open_gate("end")
    project.wait(task)
    assert project.run("await-agent", "001-implementer").stdout.startswith("STATUS=completed")


@pytest.mark.slow(forked=True)
def test_a_blocker_holds_the_landing_but_no_slot_and_its_answer_reaches_the_lead(project):
    project.start(max_conductors=1)
    script = "touch work\nif first; then cmux-team create-task --type blocker --title 'Which colour?'; fi"
    asking = project.task(script)
    item = project.attention("blocker")
    assert (item["task_id"], item["blocker_id"]) == (asking, "002")
    (project.team.tasks / "002-which-colour.md").unlink()  # as `git stash -u` does
    project.wait(project.task("touch other"))
    assert project.landed() == ["003"]
    project.run("close-task", "2", "--journal", "Blue")
    project.wait(asking)
    assert "Blue" in project.prompts("001-implementer")[1]


@pytest.mark.slow(forked=True)
def test_a_lead_that_awaits_another_task_gives_its_slot_back_and_has_not_finished(project):
    project.start(max_conductors=1)
    other = project.task("touch other", ready=False)
    task = project.task(f"nohup cmux-team await-task {other} > awaited 2>/dev/null &")
    assert "awaits task 001, which is a draft" in project.attention("dependency")["reason"]
    project.run("update-task", other, "--ready")
    project.wait()
    assert project.landed() == [other, task]
    assert "Landed on main" in (project.root / "awaited").read_text()


RIGHTS = {
    "create-task --title Draft": "master lead sub",
    "update-task 2 --title Better": "master lead sub",
    "update-task 2 --ready": "master",
    "abort-task 2": "master",
    "close-task 2": "master",
    "delete-task 2": "master",
    "pause": "master",
    "send-agent 001-tester hello": "lead",
    "spawn-agent 1 --role tester --prompt x": "lead",
    "close-task 2 --force": "",
    "approve-task 1": "",
    "start": "",
    "stop": "",
}


@pytest.mark.parametrize(
    ("rank", "agent_id"), [("sub", "001-researcher"), ("lead", "001-conductor"), ("master", "master")]
)
def test_each_rank_may_do_just_what_the_table_says(project, rank, agent_id):
    project.start()
    project.task("cmux-team spawn-agent --role tester --prompt x\ngate never", role=None)
    project.reached("never")
    project.task(ready=False)
    project.run("pause")
    env = {"CMUX_TEAM_AGENT_ID": agent_id, "CMUX_TEAM_ROOT": str(project.root)}
    for command, ranks in RIGHTS.items():
        done = project.run(*command.split(), env=env, code=0 if rank in ranks else 1)
        assert ("may not" in done.stderr) == (rank not in ranks), command


def test_a_lead_closes_its_sub_agents_blockers_and_reaches_no_other_task(project):
    project.script("researcher", "cmux-team create-task --type blocker --title 'Where?'")
    project.start()
    project.task("gate never")
    project.reached("never")
    task = project.task(
        """
        cmux-team spawn-agent --role researcher --prompt Look --wait
        cmux-team close-task 3 --journal There
        if cmux-team kill-agent 001-implementer; then exit 1; fi
        if cmux-team await-task $CMUX_TEAM_TASK_ID; then exit 1; fi
        """,
        role=None,
    )
    project.wait(task)
    assert len(project.prompts("002-conductor")) == 1


def test_an_agents_scratch_repository_reaches_neither_our_server_nor_our_team(project):
    project.start()
    script = """
        test -z "$TMUX"
        git init -q $HOME/scratch && cd $HOME/scratch
        if cmux-team create-task --title Stray; then exit 1; fi
        git commit -q --allow-empty -m x && cmux-team init && cmux-team create-task --title Own --ready
        cmux-team tasks --status ready | grep Own
    """
    project.wait(project.task(script))
    assert len(project.json("tasks")) == 1
