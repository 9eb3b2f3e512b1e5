"""Reports and questions are made from records, so no words in a task or an output can mislead them."""

from cmux_team.actions import control
from cmux_team.model.permissions import PERSON
from cmux_team.store.summaries import read_evidence, read_summary, summary_file
from cmux_team.views.questions import whole_question
from cmux_team.views.report import build_report
from cmux_team.views.states import ending


def test_a_finished_run_has_a_record_from_which_its_summary_is_made(sim):
    task = sim.task({"file": "bad"}, {"file": "good"})
    sim.drain()

    evidence = read_evidence(sim.team, task)
    assert (evidence.files, evidence.attempts, evidence.sent_back_for) == (("file",), 2, ("check",))
    assert evidence.judgements["check"].log == "check.log"
    summary = summary_file(sim.team, task).read_text()
    assert summary == read_summary(sim.team, sim.entry(task)).text
    assert "- Sent back for: check (1)\n- Tests added: none\n" in summary
    [landed] = build_report(sim.team, 0).landed
    assert landed.evidence[-2:] == ["Sent back for: check (1)", "Attempts: 2 of 3"]


def test_a_question_is_shown_past_a_line_of_dashes_and_without_the_leads_report(sim):
    question = "Which one?\n\nThe first\n\n---\n\nThe second"
    sim.task(f"## Summary\nI read the code.\n\n## Outcome\nBlocked: {question}\n")
    sim.run_until(lambda: sim.attention() == ["blocker"])
    assert whole_question(sim.overview(), sim.entry("002")) == question


def test_only_a_leads_outcome_makes_a_task_need_no_change(sim):
    by_lead, by_person = sim.task("## Outcome\nNo change needed\n"), sim.task({"file": "good"})
    control.close_tasks(sim.team, PERSON, [by_person], journal="No change needed after all")
    sim.drain()
    assert [ending(sim.entry(each)) for each in (by_lead, by_person)] == ["no change needed", "closed"]
