import random
import re

import pytest

from cmux_team.model.run import Phase, Run
from cmux_team.model.task import Status, Task, TaskEntry
from cmux_team.ui.web.charts import NODE_HEIGHT, NODE_WIDTH, lay_out_graph, lay_out_timeline
from cmux_team.views.timeline import Span


def graph_of(needs):
    tasks = [Task(str(n), f"Task {n}", depends_on=tuple(map(str, others))) for n, others in needs.items()]
    return lay_out_graph([TaskEntry(Status.READY, task=task) for task in tasks])


def follow(path):
    """Where an edge starts, where its arrow points, and its straight parts as (left, right, y)."""
    line, _, arrow = path.partition("m")
    assert arrow
    straight = []
    for command, arguments in re.findall(r"([MHC])([^MHC]+)", line):
        numbers = list(map(int, arguments.split()))
        if command == "M":
            start = x, y = tuple(numbers)
        elif command == "H":
            straight.append((x, numbers[0], y))
            x = numbers[0]
        else:
            assert numbers[-2] - x < NODE_WIDTH
            x, y = numbers[-2:]
    return start, (x, y), straight


def random_needs(seed):
    chance = random.Random(seed)
    return {n: chance.sample(range(n), min(n, chance.choice([0, 1, 1, 2, 3]))) for n in range(40)}


@pytest.mark.parametrize("needs", [{1: [], 2: [1], 3: [1], 4: [1, 3]}, *map(random_needs, range(5))])
def test_each_edge_is_a_dependency_and_passes_no_task_and_no_lane_of_another(needs):
    graph = graph_of(needs)
    exits = {(x + NODE_WIDTH, y + NODE_HEIGHT // 2): int(entry.id) for entry, x, y in graph.nodes}
    entrances = {(x, y + NODE_HEIGHT // 2): int(entry.id) for entry, x, y in graph.nodes}
    drawn, lanes = [], {}
    for start, end, straight in map(follow, graph.edges):
        drawn.append((exits[start], entrances[end]))
        for left, right, y in straight:
            assert 0 < y < graph.height
            for node in graph.nodes:
                if left < node.x + NODE_WIDTH and node.x < right:
                    assert not node.y <= y <= node.y + NODE_HEIGHT
                    assert lanes.setdefault((node.x, y), start) == start
    assert sorted(drawn) == sorted((other, n) for n, others in needs.items() for other in others)


def test_the_tasks_of_a_cycle_are_drawn_too():
    graph = graph_of({1: [2], 2: [1], 3: [2]})
    assert (len(graph.nodes), len(graph.edges)) == (3, 2)


def test_many_short_phases_add_up():
    history = [(phase, 0.75 * at) for at, phase in enumerate([Phase.WORKING, Phase.CHECKING] * 4)]
    names = dict.fromkeys(("key", "lead", "base", "branch", "worktree"), "")
    run = Run(task=Task(), number=1, port=0, history=history, **names)
    assert lay_out_timeline([Span(run, 6, [])]).seconds == {"work": 3, "check": 3}
