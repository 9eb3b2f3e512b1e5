"""Questions, messages and advice: what a person tells a task, and the wait that says when to."""

import json
import subprocess

import pytest

from cmux_team.errors import TeamError
from cmux_team.store.runs import read_agent

ASK = """
first && printf '## Outcome\\nBlocked: Which colour?\\n' > $OUTPUT && exit
heard Green || { printf '## Outcome\\nBlocked: Which colour?\\n' > $OUTPUT; exit; }
echo green > colour.txt
"""


def wait_for_attention(project, *ids):
    said = project.run("await-task", *ids, "--until-attention", "--json", "--timeout", 90, code=3).stdout
    return json.loads(said)["attention"]


def refusal(project, *args):
    with pytest.raises(TeamError) as error:
        project.arrange(*args)
    return str(error.value)


@pytest.mark.slow(forked=True)
def test_a_question_wakes_the_wait_each_wrong_way_leads_to_answer_and_the_answer_survives_a_kill(project):
    task = project.start().task(ASK)
    [item] = wait_for_attention(project, task)
    assert (item["kind"], item["task_id"], item["blocker_id"]) == ("blocker", task, "002")
    dependant = project.task("touch later", "--depends-on", task)
    woken = project.run("await-task", dependant, "--until-attention", "--timeout", 0, code=3).stdout
    assert "Which colour?" in woken

    right_way = 'cmux-team answer 002 "..."'
    assert right_way in item["reason"]
    closing = refusal(project, "close-task", task, "--journal", "Green")
    assert right_way in closing
    assert "--force" not in closing
    assert right_way in refusal(project, "approve-task", task)
    assert right_way in refusal(project, "send-agent", task, "Green")
    assert right_way in project.run("send-agent", f"{task}-implementer", "Any will do").stderr
    assert right_way in project.run("restart-task", task).stderr
    assert "needs some text" in refusal(project, "answer", task, " ")

    project.until(lambda: "blocker" in str(project.running(task).get("waiting")))
    project.kill_manager()
    assert "Blocker 002 is answered" in project.run("answer", task, "Green").stdout
    project.run("await-task", dependant, "--until-attention", "--timeout", 90)
    assert project.landed() == [task, dependant]
    assert "has its answer already: Green" in refusal(project, "answer", "2", "Red")
    assert "no open question" in refusal(project, "answer", task, "Red")


def test_a_question_that_is_answered_before_its_lead_stops_is_not_asked_again(project):
    ask = "cmux-team create-task --type blocker --title Colour; printf '## Outcome\\nBlocked' > $OUTPUT"
    task = project.start().task(f"if first; then {ask}; gate asked; else heard Green; touch work; fi")
    project.reached("asked")
    project.run("answer", task, "Green")
    project.until(lambda: read_agent(project.team, f"{task}-implementer").pending_messages)
    project.open_gate("asked")
    project.run("await-task", task, "--until-attention", "--timeout", 90)
    assert (project.landed(), list(project.states())) == ([task], [task, "002"])


def test_a_task_with_two_questions_names_both(project):
    first, second = (project.task("", "--type", "blocker", title=title, ready=False) for title in "AB")
    task = project.task("", "--depends-on", f"{first},{second}")
    assert "  001 A\n  002 B" in refusal(project, "answer", task, "Yes")
    project.run("answer", first, "-", stdin="--no, thanks\r\n")
    project.arrange("answer", task, "Use", "--force")
    assert [project.state(each)["journal"] for each in (first, second)] == ["--no, thanks\n", "Use --force"]


@pytest.mark.slow(forked=True)
def test_a_wait_ends_for_a_stopped_team_a_pause_and_a_draft_but_not_for_another_tasks_question(project):
    project.task("", "--type", "blocker", ready=False)
    project.arrange("pause")
    task, draft = project.task("gate end\ntouch work"), project.task(ready=False)
    assert [item["kind"] for item in wait_for_attention(project, task, draft)] == [
        "stopped",
        "paused",
        "draft",
    ]

    project.start().arrange("resume")
    project.reached("end")
    project.run("await-task", task, "--until-attention", "--timeout", 0, code=2)
    command = ["cmux-team", "await-task", task, "--until-attention", "--timeout", "90"]
    with subprocess.Popen(command, cwd=project.root, stdout=subprocess.PIPE, text=True) as waiter:
        project.close()
        assert "cmux-team start" in waiter.communicate()[0]
    assert waiter.returncode == 3


def test_advice_reaches_the_next_lead_after_a_kill(project):
    task = project.start(max_attempts=1).task("heard 'the blue key'\ntouch opened")
    project.wait(task, code=1)
    assert "restart-task 001 --message" in refusal(project, "answer", task, "Try the blue key")
    assert "restart-task 001 --message" in refusal(project, "send-agent", f"{task}-implementer", "Hello")
    project.kill_manager()
    project.run("restart-task", task, "--message", "Try the blue key")
    project.wait(task)
    assert project.landed() == [task]


def test_a_queued_message_shows_and_the_summary_says_if_it_never_arrived(project):
    task = project.start().task("gate end")
    project.reached("end")
    lead = f"{task}-implementer"
    project.arrange("send-agent", lead, "Mind the cat")
    assert "1 message queued" in project.arrange("status")
    project.close()
    assert "once the team is started" in project.arrange("send-agent", lead, "And the dog")
    assert [each["text"] for each in project.running(task)["queued_messages"]] == [
        "Mind the cat",
        "And the dog",
    ]
    assert "has not got 2 messages" in project.arrange("agents")
    project.run("abort-task", task)
    never_delivered = project.arrange("show-task", task).partition("## Messages never delivered")[2]
    assert "Mind the cat" in never_delivered
    assert "And the dog" in never_delivered


def test_a_task_that_gives_up_shows_the_facts_and_not_what_its_lead_was_told_to_do(project):
    task = project.start(max_attempts=2).task("printf '<<<<<<< ours\\n' > merged.txt")
    project.wait(task, code=1)
    reason = project.attention("aborted")["reason"]
    assert "merged.txt" in reason
    assert ".gitattributes" in project.prompts(f"{task}-implementer")[1]
    assert ".gitattributes" not in reason
