"""Every front end gives a task the same state and the same cost."""

from cmux_team.model.spend import Spend, UsageSnapshot
from cmux_team.store.usage import write_usage
from cmux_team.ui.dashboard.rows import listed, sections_of
from cmux_team.views.period import read_period
from cmux_team.views.report import build_report
from cmux_team.views.states import TaskStates


def dashboard_rows(sim):
    overview = sim.overview()
    rows = listed(sections_of(overview, read_period(overview.store, 0)), "")
    return {row.task_id: row for row in rows if row.task_id and not (row.item or row.agent_id)}


def test_the_report_and_the_dashboard_use_the_same_words(sim):
    sim.configure(protected=["secret"])
    landed, held = sim.task({"file": "good"}), sim.task({"secret": "good"})
    queued = sim.task({"other": "good"}, depends_on=(held,))
    sim.run_until(lambda: sim.attention() == ["approval"] and not sim.entry(landed).is_open)

    states = TaskStates(sim.overview())
    assert [states[each].label for each in (landed, held, queued)] == ["landed", "needs you", "ready"]
    assert held in states[queued].wait
    assert [dashboard_rows(sim)[each].state for each in (landed, held)] == ["landed", "needs you"]
    assert [task.detail for task in build_report(sim.team, 0).running] == ["needs you"]


def test_the_dashboard_marks_an_estimated_cost(sim):
    task = sim.task({"file": "good"})
    sim.drain()
    write_usage(sim.team, UsageSnapshot(tasks={task: Spend(1.5, 10, 1, estimated=("new-model",))}))
    assert "~$1.50" in dashboard_rows(sim)[task].aside
