"""A Verifier's tests join the work, and the lead can dispute them. The manager runs on a virtual clock."""

from itertools import count

import pytest

from cmux_team.actions import control, review
from cmux_team.model.events import SentBack, of_kind
from cmux_team.model.permissions import PERSON
from cmux_team.model.task import Status
from cmux_team.store.history import History
from cmux_team.store.runs import AgentFiles, read_agent, read_run
from cmux_team.store.summaries import read_summary
from tests.support.fakes import CRASH
from tests.support.simulation import Simulation

TEST = "tests/tax.txt"
DONE = "## Outcome\nDone\n"
RIGHT_TEST, WRONG_TEST = {TEST: "wants right"}, {TEST: "wants too much"}
RIGHT, NARROW = {"tax.py": "right", "output": DONE}, {"tax.py": "narrow", "output": DONE}
DISPUTE = {"output": f"## Disputed tests\nThe task does not ask for so much.\n\n{DONE}"}
KEEP = {"output": f"The task says: all of it.\n\n{DONE}"}


def file(sim, lead, verifier, **fields):
    task = sim.task(*lead, **{"verify": True} | fields)
    sim.world.verifiers[task] = verifier
    return task


def landed(sim):
    return sim.world.files(sim.world.base)


def waiting(sim, kind="approval"):
    sim.run_until(lambda: sim.attention() == [kind])
    return sim.overview().attention[0].facts


def summary(sim, task):
    return read_summary(sim.team, sim.entry(task)).text


def turns(sim, task):
    return tuple(sim.world.turns_taken[task, role] for role in ("implementer", "verifier"))


def told(sim, task, role):
    return read_agent(sim.team, f"{task}-{role}").latest_messages[-1]


def test_right_work_lands_verified_at_the_first_try_for_one_more_run_of_the_check(sim):
    task = file(sim, [RIGHT], [RIGHT_TEST])
    sim.run_until(lambda: sim.world.busy[task] == 2)  # they work at the same time
    sim.drain()

    assert landed(sim) == {"tax.py": "right"} | RIGHT_TEST
    assert (sim.entry(task).proof, sim.entry(task).flags, turns(sim, task)) == ("verified", (), (1, 1))
    assert [job.steps[0].name for job in sim.world.jobs] == ["proof", "base-check", "check"]


def test_a_narrow_fix_is_caught_and_the_first_failure_costs_no_attempt(sim):
    sim.configure(max_attempts=1)
    task = file(sim, [NARROW, RIGHT], [RIGHT_TEST])
    sim.run_until(lambda: turns(sim, task) == (2, 1))
    assert TEST in told(sim, task, "implementer")
    assert "`## Disputed tests`" in told(sim, task, "implementer")
    sim.drain()

    assert (landed(sim)["tax.py"], sim.entry(task).proof) == ("right", "verified")


@pytest.mark.parametrize("cheat", [{TEST: "wants narrow"}, {TEST: None}])
def test_the_lead_cannot_change_or_remove_the_tests(sim, cheat):
    task = file(sim, [NARROW, cheat], [RIGHT_TEST])
    sim.drain()

    assert (sim.entry(task).status, landed(sim)) == (Status.ABORTED, {})
    assert "Verified" not in summary(sim, task)


def test_tests_that_are_removed_after_the_lead_has_finished_wait_for_a_person(sim):
    sim.configure(review=True)
    task = file(sim, [RIGHT], [RIGHT_TEST])
    sim.run_until(lambda: sim.world.launches[f"{task}-reviewer"])
    del sim.world.worktrees[task].files[TEST]

    assert f"The Verifier's tests were changed or removed: {TEST}." in waiting(sim)
    assert sim.entry(task).proof != "verified"


@pytest.mark.parametrize(
    ("first", "heard", "dropped"),
    [
        ({TEST: "nothing"}, "passes on the old code", "they pass on the base"),
        ({}, "No new test file was found", "it wrote no new test file"),
        ({"tax.py": "wants right"}, "has files of these names too", "the names of its files are taken"),
    ],
)
@pytest.mark.parametrize("is_mended", [True, False])
def test_tests_that_cannot_be_used_go_back_once_and_are_then_dropped(sim, first, heard, dropped, is_mended):
    second = dict.fromkeys(first) | RIGHT_TEST if is_mended else {}
    task = file(sim, [RIGHT], [first, second])
    sim.run_until(lambda: sim.world.launches[f"{task}-verifier"] == 2)
    assert heard in told(sim, task, "verifier")
    sim.drain()

    assert landed(sim) == {"tax.py": "right"} | (RIGHT_TEST if is_mended else {})
    assert (sim.entry(task).proof, turns(sim, task)) == ("verified" if is_mended else "reached", (1, 2))
    assert (f"were dropped: {dropped}" in summary(sim, task)) != is_mended


@pytest.mark.parametrize(
    ("turn", "note"),
    [
        (CRASH, "The Verifier ended without tests."),
        ({"output": "It is prose.\n\n## Outcome\nNo change needed"}, "wrote no tests. It says: It is prose."),
    ],
)
def test_a_verifier_that_crashes_or_has_nothing_to_test_holds_nothing_up(sim, turn, note):
    task = file(sim, [RIGHT], [turn])
    sim.drain()

    assert (sim.world.landed(), sim.entry(task).proof, turns(sim, task)) == ([task], "reached", (1, 1))
    assert note in summary(sim, task)


def test_a_verifier_that_finds_the_task_vague_asks_and_both_agents_get_the_answer(sim):
    task = file(sim, [NARROW, RIGHT], [{"output": "## Outcome\nBlocked: Which rate?"}, RIGHT_TEST])
    assert "Which rate?" in waiting(sim, "blocker")
    control.answer(sim.team, PERSON, task, "The right one.")
    sim.run_until(lambda: turns(sim, task) == (2, 2))
    assert all("The right one." in told(sim, task, role) for role in ("implementer", "verifier"))
    sim.drain()

    assert (sim.entry(task).proof, turns(sim, task)) == ("verified", (2, 2))


def test_the_answer_to_the_leads_question_reaches_the_verifier(sim):
    task = file(sim, [{"output": "## Outcome\nBlocked: Which rate?"}, RIGHT], [WRONG_TEST, RIGHT_TEST])
    waiting(sim, "blocker")
    control.answer(sim.team, PERSON, task, "The right one.")
    sim.drain()

    assert (landed(sim)[TEST], turns(sim, task)) == ("wants right", (2, 2))


def test_a_lead_that_sees_no_need_for_a_change_is_shown_the_failing_tests(sim):
    task = file(sim, [{"output": "## Outcome\nNo change needed"}, RIGHT], [RIGHT_TEST])
    sim.drain()

    assert [event.reason for event in of_kind(History(sim.team).events(task), SentBack)] == ["check"]
    assert sim.entry(task).proof == "verified"


@pytest.mark.parametrize(("reply", "proof"), [(RIGHT_TEST, "verified"), ({TEST: None}, "reached")])
def test_the_verifier_may_correct_or_withdraw_a_disputed_test(sim, reply, proof):
    sim.configure(max_attempts=1)
    task = file(sim, [RIGHT, DISPUTE], [WRONG_TEST, reply])
    sim.run_until(lambda: sim.world.launches[f"{task}-verifier"] == 2)
    assert "The task does not ask for so much." in told(sim, task, "verifier")
    sim.drain()

    assert (landed(sim).get(TEST), sim.entry(task).proof, turns(sim, task)) == (reply[TEST], proof, (2, 2))


@pytest.mark.parametrize(
    ("reply", "reason"), [(KEEP, "The task says: all of it."), (CRASH, "It gave no reply.")]
)
def test_if_they_still_disagree_a_person_sees_the_test_and_both_reasons(sim, reply, reason):
    task = file(sim, [RIGHT, {}, DISPUTE], [WRONG_TEST, reply])

    facts = waiting(sim)
    assert "Its lead's reason: The task does not ask for so much." in facts
    assert f"The Verifier's reason: {reason}" in facts
    assert f"{TEST}:1:\n    wants too much" in facts
    assert read_run(sim.team, task).attempts == 0  # the one that was spent before the dispute is given back
    sim.approve(task)
    sim.drain()
    assert (landed(sim), sim.entry(task).proof) == ({"tax.py": "right"}, "reached")
    assert sim.entry(task).flags == ("its lead disputed the Verifier's tests",)
    summary = read_summary(sim.team, sim.entry(task)).text
    assert (f"The Verifier's reason: {reason}" in summary, "If you approve" in summary) == (True, False)


def test_a_person_who_rejects_the_work_upholds_the_test(sim):
    task = file(sim, [NARROW, DISPUTE, {"tax.py": "right"}], [RIGHT_TEST, KEEP])
    waiting(sim)
    review.reject(sim.team, PERSON, [task], "The test is right.")
    sim.run_until(lambda: sim.world.launches[f"{task}-implementer"] == 3)
    assert TEST in sim.world.worktrees[task].files
    sim.drain()

    assert (landed(sim), sim.entry(task).proof) == ({"tax.py": "right"} | RIGHT_TEST, "verified")


def test_a_dispute_that_a_person_has_decided_is_not_raised_again_after_a_conflict(sim):
    task = file(sim, [RIGHT, DISPUTE], [WRONG_TEST, KEEP])
    waiting(sim)
    sim.world.commit_to_base({"tax.py": "theirs"})
    sim.world.turns[task] = [{"tax.py": "theirs\nright"}]
    sim.approve(task)
    sim.drain(300)

    assert landed(sim) == {"tax.py": "theirs\nright"}


def test_a_lead_that_cannot_do_a_tested_point_reaches_a_person_who_may_take_the_rest(sim):
    sim.configure(max_attempts=1)
    half = {"output": f"## Not done\nThe other rate.\n\n{DONE}"}
    task = file(sim, [RIGHT | half, half, {"output": half["output"] + DISPUTE["output"]}], [WRONG_TEST, KEEP])

    facts = waiting(sim)
    assert "a test of a point that you\ncannot do" in told(sim, task, "implementer")
    assert ("The other rate." in facts, "disagree about a test" in facts) == (True, True)
    sim.approve(task)
    sim.run_until(sim.world.landed)
    assert (landed(sim), sim.entry("002").status) == ({"tax.py": "right"}, Status.DRAFT)


def test_a_stronger_profile_has_to_pass_the_same_tests_and_may_dispute_them(sim):
    agents = {"cheap": {"kind": "claude", "escalate": "strong"}, "strong": {"kind": "claude"}}
    sim.configure(max_attempts=1, agent="cheap", agents=agents)
    task = file(sim, [NARROW, {}, RIGHT | DISPUTE], [WRONG_TEST, RIGHT_TEST])
    sim.drain()

    assert TEST in sim.world.heard[f"{task}-implementer"][2]
    assert (landed(sim), sim.entry(task).proof) == ({"tax.py": "right"} | RIGHT_TEST, "verified")


def test_a_branch_is_left_only_once_it_passes_the_tests(sim):
    sim.configure(delivery="branch")
    task = file(sim, [NARROW, RIGHT], [RIGHT_TEST])
    sim.drain()

    assert sim.world.files(sim.entry(task).deliverable.sha) == {"tax.py": "right"} | RIGHT_TEST
    assert sim.entry(task).proof == "verified"


def test_a_revert_takes_the_tests_out_and_has_no_verifier(sim):
    sim.configure(verify=True)
    task = file(sim, [RIGHT], [RIGHT_TEST])
    sim.drain()
    revert = sim.revert(task)
    sim.run_until(lambda: sim.attention() or not sim.entry(revert).is_open)

    assert (landed(sim), turns(sim, revert)) == ({}, (0, 0))


def test_a_dispute_that_never_ends_comes_to_a_person_and_aborts_nothing(sim):
    sim.configure(max_attempts=1)
    task = file(sim, [RIGHT, DISPUTE], [{TEST: f"wants {number}"} for number in range(9)])

    assert "wants 2" in waiting(sim)
    assert (turns(sim, task)[1], read_run(sim.team, task).attempts) == (3, 0)


def test_on_a_red_base_the_tests_join_and_prove_nothing(sim):
    sim.world.commit_to_base({"tax.py": "bad"})
    sim.configure(min_proof="none")
    task = file(sim, [RIGHT], [RIGHT_TEST])
    sim.drain()

    assert landed(sim)[TEST] == "wants right"
    assert "The Verifier's tests prove nothing" in summary(sim, task)


def land_a_file_of_the_same_name(sim, verifier_reply):
    """The tests have joined the work when the base gains that file. The lead keeps both sides."""
    sim.configure(review=True)
    task = file(sim, [RIGHT, {TEST: "theirs\nwants right"}], [RIGHT_TEST, verifier_reply])
    sim.run_until(lambda: sim.world.launches[f"{task}-reviewer"])
    sim.world.commit_to_base({TEST: "theirs"})
    return task


def test_the_verifier_renames_a_file_whose_name_the_base_has_taken_since(sim):
    renamed = {"tests/rate.txt": "wants right"}
    task = land_a_file_of_the_same_name(sim, {TEST: None} | renamed)
    sim.drain(300)

    assert landed(sim) == {"tax.py": "right", TEST: "theirs"} | renamed
    assert (sim.entry(task).proof, sim.entry(task).flags) == ("verified", ())


@pytest.mark.parametrize("reply", [CRASH, KEEP, {TEST: None}])
def test_if_it_does_not_the_leads_resolution_is_kept_and_a_person_decides(sim, reply):
    task = land_a_file_of_the_same_name(sim, reply)

    assert f"The Verifier's tests were changed or removed: {TEST}." in waiting(sim)
    sim.approve(task)
    sim.drain(300)
    assert (landed(sim)[TEST], sim.entry(task).proof) == ("theirs\nwants right", "reached")


def test_its_tests_are_no_proof_for_a_part_that_the_check_does_not_test(sim):
    sim.world.commit_to_base({"server/package.json": "{}", "server/app.js": "never loaded"})
    task = file(sim, [RIGHT | {"server/new.js": "never loaded"}], [RIGHT_TEST])
    sim.run_until(lambda: "approval" in sim.attention(), 300)

    assert "server/new.js cannot be loaded" in read_run(sim.team, task).waiting.reason


def test_a_report_of_another_suite_does_not_say_that_its_tests_did_not_run(sim):
    sim.configure(check_report="report.xml")
    sim.world.writes_reports = True
    task = file(sim, [RIGHT], [RIGHT_TEST | {"test_tax.py": "def test_tax():\n    assert tax()\n"}])
    sim.drain()

    assert (sim.entry(task).proof, sim.entry(task).flags, turns(sim, task)) == ("verified", (), (1, 1))


def test_tests_that_are_all_skipped_verify_nothing_though_they_fail_to_load_on_the_base(sim):
    skipped = {"test_tax.py": "@pytest.mark.skip\ndef test_tax():\n    assert tax()\n"}
    task = file(sim, [RIGHT], [RIGHT_TEST | skipped])
    sim.drain()

    assert sim.entry(task).proof == "reached"


def test_work_that_has_changed_since_is_no_longer_called_verified(sim):
    sim.configure(review=True, max_attempts=2)
    task = file(sim, [RIGHT, {"tax.py": "a key"}], [RIGHT_TEST])
    sim.world.reviews[task] = ["## Verdict\nChanges Requested"]
    sim.drain()

    assert (sim.entry(task).status, sim.entry(task).proof) == (Status.ABORTED, None)


def test_a_lead_that_says_it_has_no_dispute_has_none(sim):
    agrees = {"output": f"## Disputed tests\nNone. They found a real fault.\n\n{DONE}"}
    task = file(sim, [NARROW, RIGHT | agrees], [RIGHT_TEST, KEEP])
    sim.drain(300)

    assert (sim.entry(task).proof, turns(sim, task)) == ("verified", (2, 1))


def test_a_restarted_task_keeps_its_work_and_gets_new_tests(sim):
    sim.configure(max_attempts=1)
    task = file(sim, [RIGHT], [WRONG_TEST, {"tests/rate.txt": "wants right"}])
    sim.drain()
    assert sim.entry(task).status is Status.ABORTED
    assert not AgentFiles(sim.team, f"{task}-verifier").output.parent.exists()
    control.restart_tasks(sim.team, PERSON, [task])
    sim.drain()

    assert landed(sim) == {"tax.py": "right", "tests/rate.txt": "wants right"}


@pytest.mark.parametrize(
    ("settings", "fields", "agents"),
    [
        ({}, {}, []),
        ({"verify": True, "review": True}, {}, ["reviewer", "verifier"]),
        ({"verify": True, "review": True}, {"verify": False, "review": False}, []),
        ({}, {"verify": True, "review": True}, ["reviewer", "verifier"]),
        ({"verify": True, "check": "true"}, {}, []),
        ({"verify": True}, {"read_only": True}, []),
    ],
)
def test_a_task_overrides_the_teams_settings(sim, settings, fields, agents):
    sim.configure(**settings)
    task = file(sim, [RIGHT], [RIGHT_TEST], **{"verify": None} | fields)
    sim.drain()

    assert sorted(sim.world.launches) == [f"{task}-{role}" for role in ("implementer", *agents)]


@pytest.mark.slow
def test_a_manager_that_is_killed_at_any_write_takes_a_dispute_to_the_same_end():
    for writes in count(0, 2.5):
        sim = Simulation(max_attempts=1)
        try:
            task = file(sim, [RIGHT, DISPUTE], [{TEST: "nothing"}, WRONG_TEST, RIGHT_TEST])
            sim.kill(writes)
            sim.drain(600)
            if not sim.kills:
                break
            assert landed(sim) == {"tax.py": "right"} | RIGHT_TEST, writes
            assert sim.entry(task).proof == "verified", writes
        finally:
            sim.close()
    assert writes > 20


@pytest.mark.slow
def test_a_manager_that_is_killed_at_any_write_still_has_the_file_renamed():
    renamed = {"tests/rate.txt": "wants right"}
    for writes in count(0, 1.5):
        sim = Simulation()
        try:
            land_a_file_of_the_same_name(sim, {TEST: None} | renamed)
            sim.kill(writes)
            sim.drain(600)
            if not sim.kills:
                break
            assert landed(sim) == {"tax.py": "right", TEST: "theirs"} | renamed, writes
        finally:
            sim.close()
    assert writes > 20
