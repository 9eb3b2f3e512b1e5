import random

from cmux_team.model.graph import draw_graph, graph_rows
from cmux_team.model.task import Task


def tasks(needs):
    return [Task(str(n), f"Task {n}", depends_on=tuple(map(str, others))) for n, others in needs.items()]


def test_branches_are_indented_and_each_task_names_what_it_waits_for():
    assert draw_graph(tasks({1: [], 2: [1], 3: [1], 4: [2, 3], 5: [2], 6: [5], 7: [99]})) == [
        "○ 1 Task 1",
        "├─● 3 Task 3  (after 1)",
        "● 2 Task 2  (after 1)",
        "├─● 4 Task 4  (after 2, 3)",
        "● 5 Task 5  (after 2)",
        "● 6 Task 6  (after 5)",
        "○ 7 Task 7",
    ]


def test_a_long_chain_stays_flat():
    rows = graph_rows(tasks({n: [n - 1] for n in range(3000)}))
    assert [row.drawing for row in rows] == ["○", *["●"] * 2999]


def test_a_large_graph_has_one_short_line_a_task_and_dependencies_come_first():
    chance = random.Random(1)
    graph = tasks({n: chance.sample(range(n), min(n, chance.choice([0, 1, 1, 2, 20]))) for n in range(200)})
    drawn = set()
    for row in graph_rows(graph):
        assert drawn.issuperset(row.task.depends_on)
        drawn.add(row.task.id)
    assert len(drawn) == 200
    assert max(map(len, draw_graph(graph))) <= 100


def test_a_cycle_is_drawn_too():
    assert [line[:3] for line in draw_graph(tasks({1: [2], 2: [1], 3: []}))] == ["○ 3", "↻ 1", "↻ 2"]
