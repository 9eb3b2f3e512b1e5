"""Where things go in the two drawings: the dependency graph and the timeline."""

from collections import Counter
from typing import NamedTuple

from cmux_team.model.graph import connected_tasks, graph_rows
from cmux_team.model.task import TaskEntry
from cmux_team.views.timeline import Span

MAX_NODES = 300
NODE_WIDTH, NODE_HEIGHT, COLUMN_STEP, ROW_STEP = 230, 52, 286, 66  # in pixels


class Node(NamedTuple):
    entry: TaskEntry
    x: int
    y: int


class Graph(NamedTuple):
    nodes: list[Node]
    edges: list[str]  # SVG paths
    width: int
    height: int
    left_out: int


class Bar(NamedTuple):
    activity: str
    seconds: float
    left: float  # in percent
    width: float


class Timeline(NamedTuple):
    start: float
    end: float
    rows: list[tuple[Span, list[Bar]]]
    seconds: Counter[str]  # by activity


def lay_out_graph(entries: list[TaskEntry]) -> Graph:
    """A task is one column to the right of its last dependency, and in the first free row from that one's."""
    by_id = {entry.id: entry for entry in connected_tasks(entries)}
    nodes: dict[str, Node] = {}
    edges: list[str] = []
    next_free: Counter[int] = Counter()  # by column
    for _, task, after in graph_rows(entry.task for entry in by_id.values())[:MAX_NODES]:
        parents = [nodes[other] for other in after if other in nodes]
        x = max((parent.x + COLUMN_STEP for parent in parents), default=0)
        y = max(
            next_free[x], min((parent.y for parent in parents), default=max(next_free.values(), default=0))
        )
        next_free[x] = y + ROW_STEP
        nodes[task.id] = Node(by_id[task.id], x, y)
        edges += [_curve(parent, nodes[task.id]) for parent in parents]
    width, height = max(next_free, default=0) + NODE_WIDTH, max(next_free.values(), default=0)
    return Graph(list(nodes.values()), edges, width, height, len(by_id) - len(nodes))


def _curve(parent: Node, child: Node) -> str:
    from_y, to_y = parent.y + NODE_HEIGHT // 2, child.y + NODE_HEIGHT // 2
    gap = COLUMN_STEP - NODE_WIDTH
    middle = child.x - gap // 2
    line = f"M{parent.x + NODE_WIDTH} {from_y}H{child.x - gap}"
    return f"{line}C{middle} {from_y} {middle} {to_y} {child.x} {to_y}"


def lay_out_timeline(spans: list[Span]) -> Timeline:
    start, end = min((span.start for span in spans), default=0), max((span.end for span in spans), default=0)
    scale = 100 / max(end - start, 1)
    timeline = Timeline(start, end, [], Counter())
    for span in spans:
        bars = []
        for activity, begins, ends in span.intervals:
            timeline.seconds[activity] += int(ends - begins)
            width = max((ends - begins) * scale, 0.2)  # a short phase stays visible
            bars.append(Bar(activity, ends - begins, round((begins - start) * scale, 2), round(width, 2)))
        timeline.rows.append((span, bars))
    return timeline
