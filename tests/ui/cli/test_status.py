"""`status` tells the truth, and first things first."""

import json
import time
from datetime import datetime, timedelta, timezone

from click.testing import CliRunner

from cmux_team.model.job import CommandProgress
from cmux_team.model.permissions import PERSON, Caller, CallerKind
from cmux_team.model.spend import UsageLimit, UsageSnapshot
from cmux_team.model.task import Status, Task
from cmux_team.store.check_cache import CheckCache, save_check_cache
from cmux_team.store.log import log
from cmux_team.store.runs import running_command_path
from cmux_team.store.task_sync import edit_tasks
from cmux_team.store.usage import write_usage
from cmux_team.ui.cli import status
from cmux_team.views import period

HOUR = 3600


def row_of(said, task_id):
    return next(" ".join(line.split()) for line in said.splitlines() if f"  {task_id}  " in line)


def test_it_shows_what_happened_since_the_last_look_whatever_the_date(project, monkeypatch):
    ran = project.scratch / "ran"
    project.start(check=f"test -e {ran} || {{ touch {ran}; exit 1; }}", check_retries=1)
    script = "touch a\nprintf '## Summary\\nAdded a.\\n\\n## Outcome\\nDone\\n' > $OUTPUT"
    project.wait(project.task(script, title="Add a"))
    assert project.git("log", "-1", "--format=%b").startswith("Added a.\n")
    script = "cmux-team create-task --title Later\nprintf '## Outcome\\nNo change needed\\n' > $OUTPUT"
    project.wait(project.task(script, title="Look"))
    project.close()

    now = time.time()
    monkeypatch.setattr(time, "time", lambda: now + 24 * HOUR)
    for _ in range(2):  # a second look straight after the first shows the same
        said = project.arrange("status")
        assert "1 landed, 1 needed no change, " in said
        assert "1 new draft" in said
    assert row_of(said, "001").startswith("landed 001 Add a Landed on main")
    assert row_of(said, "001").endswith("(+0 -0 in 1 file). Worth a second look: its check needed a rerun.")
    assert row_of(said, "002").startswith("no change needed 002")
    assert row_of(said, "003") == "raised 003 Later (task, draft)"

    monkeypatch.setattr(time, "time", lambda: now + 30 * HOUR)
    assert ": 0 landed\n  Still to read from earlier: 001.\n" in project.arrange("status")
    since = project.json("status", "--since", "2d")["since"]
    assert [task["flags"] for task in since["landed"]] == [["its check needed a rerun"]]
    assert [task["ending"] for task in since["closed"]] == ["no change needed"]


def test_a_raised_task_is_listed_once_and_a_question_is_no_draft(sim, monkeypatch):
    sim.task("## Outcome\nBlocked: Which one?\n")
    sim.run_until(lambda: sim.attention() == ["blocker"])
    with edit_tasks(sim.team) as store:
        raised = store.add(Task(title="Raised", role="implementer"), "", Status.READY, "001-implementer")
    sim.world.turns[raised.id] = [{"file": "good"}]
    sim.run_until(lambda: raised.id in sim.overview().runs)
    monkeypatch.setattr(status, "team_and_caller", lambda: (sim.team, PERSON))

    said = CliRunner().invoke(status.status, ["--log", "0"], catch_exceptions=False).output
    assert "3 open (2 assigned, 1 question)" in said
    assert (said.count("Raised"), said.count("Which one?"), said.count("draft")) == (1, 1, 0)


def test_only_a_persons_look_counts(project, monkeypatch):
    now = time.time()
    project.json("status")
    project.arrange("status", "--since", "1m")
    period.record_look(project.team, Caller(CallerKind.MASTER, "master"))
    monkeypatch.setattr(time, "time", lambda: now + HOUR)
    assert period.last_looked(project.team) == 0
    period.record_look(project.team, PERSON)
    monkeypatch.setattr(time, "time", lambda: now + 2 * HOUR)
    assert period.last_looked(project.team) == now + HOUR


def test_a_running_check_shows_and_a_slow_one_needs_attention_until_the_team_stops(project):
    save_check_cache(project.team, CheckCache(durations=[12.0]))
    told = project.scratch / "told"
    project.start(check=r"printf 'one\n\033[32mtest_loop\033[0m'; sleep 600", notify=f"cat >> {told}")
    task = project.task("touch work")
    project.until(lambda: (project.running(task).get("command") or {}).get("last_line") == "test_loop")
    said = project.arrange("status")
    for part in ("(usually 12s), silent for", ".team/output/001/check-1.log", "> test_loop"):
        assert part in said
    assert project.status()["attention"] == []

    record = running_command_path(project.team, task)
    record.write_text(json.dumps(json.loads(record.read_text()) | {"started_at": time.time() - HOUR}))
    assert "usually takes 12s" in project.attention("slow_check")["reason"]
    project.until(lambda: told.exists() and "slow_check" in told.read_text())

    working = project.task("gate end")
    project.reached("end")
    project.close()
    said = project.arrange("status", "--log", 0)
    assert f"{working} A task  (waits for the team to be started" in said
    for word in ("running", "working", "checking", "silent", "slow_check"):
        assert word not in said + project.arrange("agents")


def test_a_quick_check_is_not_slow_for_a_few_seconds_more():
    def check(usual):
        return CommandProgress("check", "check-1.log", 0, "", 0, usual)

    assert [check(1).is_slow(now) for now in (20, 40)] == [False, True]
    assert [check(100).is_slow(now) for now in (390, 410)] == [False, True]
    assert not check(None).is_slow(HOUR)


def test_times_are_local_and_a_limit_says_what_it_holds(project):
    until = time.time() + HOUR
    write_usage(
        project.team, UsageSnapshot(limits=[UsageLimit(until, "the weekly limit on Opus", family="opus")])
    )
    log(project.team, "paused")
    logged = datetime.fromisoformat(project.log()[1:25])
    said = project.run("status", env={"TZ": "JST-9"}).stdout
    tokyo = timezone(timedelta(hours=9))
    assert f"{logged.astimezone(tokyo):%H:%M:%S} paused" in said
    assert f"{datetime.fromtimestamp(until, tokyo):%H:%M}. Work on other accounts or models goes on." in said
    assert "the weekly limit on Opus" in said


def test_what_holds_the_most_work_comes_first(project):
    def blocker(*flags):
        return project.task("", "--type", "blocker", *flags, ready=False)

    plain, urgent, holding = blocker(), blocker("--priority", "high"), blocker()
    project.task("", "--depends-on", holding)
    items = [item for item in project.status()["attention"] if item["kind"] == "blocker"]
    assert [item["task_id"] for item in items] == [holding, urgent, plain]
