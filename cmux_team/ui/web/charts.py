"""Lays out the page's two drawings: the dependency graph and the timeline."""

from collections import defaultdict
from itertools import pairwise
from statistics import median_low
from typing import NamedTuple

from cmux_team.model.graph import dependants_of, graph_rows, in_order, reachable
from cmux_team.model.task import TaskEntry
from cmux_team.views.timeline import Span

MAX_NODES = 300
NODE_WIDTH, NODE_HEIGHT, COLUMN_STEP, ROW_STEP = 230, 52, 286, 66  # in pixels
LANE_STEP, ARROW = 14, 5


class PlacedTask(NamedTuple):
    entry: TaskEntry
    x: int
    y: int


class Graph(NamedTuple):
    nodes: list[PlacedTask]
    edges: list[str]  # SVG paths
    width: int
    height: int
    left_out: int


class Bar(NamedTuple):
    activity: str
    subject: str
    seconds: float
    left: float  # in percent
    width: float


class Timeline(NamedTuple):
    start: float
    end: float
    rows: list[tuple[Span, list[Bar]]]
    seconds: dict[str, float]  # by activity


def chain_of(task_id: str, entries: list[TaskEntry]) -> list[TaskEntry]:
    """The task, all that it waits for and all that it holds up. Of a very long chain, the nearest."""
    needs = {entry.id: entry.needs for entry in entries}
    dependants = dependants_of(entry.task_in_graph for entry in entries)
    before = list(reachable([task_id], lambda each: needs.get(each, ())))
    after = list(reachable([task_id], lambda each: dependants.get(each, ())))
    half = MAX_NODES // 2
    chain = {*before[: max(half, MAX_NODES - len(after))], *after[: max(half, MAX_NODES - len(before))]}
    return [entry for entry in entries if entry.id in chain]


def lay_out_graph(entries: list[TaskEntry]) -> Graph:
    """Put each task one column to the right of its last dependency, and route the edges between the tasks.

    In each column that it crosses, an edge has a lane where no task is. Only edges from the same task share
    a lane. So a line never passes behind a task, and it can be followed to true dependants only.
    """
    by_id = {entry.id: entry for entry in entries}
    rows = graph_rows(entry.task_in_graph for entry in by_id.values())[:MAX_NODES]
    drawn = {row.task.id for row in rows}
    after = {row.task.id: [other for other in row.after if other in drawn] for row in rows}
    columns: dict[str, int] = {}
    for task_id in dict.fromkeys([*in_order(after), *after]):  # tasks in a cycle come last
        after[task_id] = [other for other in after[task_id] if other in columns]
        columns[task_id] = max((columns[other] + 1 for other in after[task_id]), default=0)
    heights = _place_in_columns(after, columns)
    nodes = [
        PlacedTask(by_id[task_id], columns[task_id] * COLUMN_STEP, heights[task_id][0] - NODE_HEIGHT // 2)
        for task_id in after
    ]
    edges = [
        _edge(columns[other], [*heights[other][: columns[task_id] - columns[other]], heights[task_id][0]])
        for task_id, others in after.items()
        for other in others
    ]
    width = max(columns.values(), default=0) * COLUMN_STEP + NODE_WIDTH
    height = max(map(max, heights.values()), default=0) + ROW_STEP // 2
    return Graph(nodes, edges, width, height, len(by_id) - len(nodes))


def _place_in_columns(after: dict[str, list[str]], columns: dict[str, int]) -> dict[str, list[int]]:
    """For each task, the height of its middle, and then that of its lane in each column that it crosses."""
    last_columns = dict(columns)
    for task_id, others in after.items():
        for other in others:
            last_columns[other] = max(last_columns[other], columns[task_id] - 1)
    heights: dict[str, list[int]] = {task_id: [] for task_id in after}
    for column in range(max(columns.values(), default=-1) + 1):
        # Each stays as near as it can to what leads to it, which keeps lines straight and crossings few.
        wanted = {
            task_id: median_low([heights[other][-1] for other in others] or [0])
            for task_id, others in after.items()
            if columns[task_id] == column
        }
        wanted |= {each: heights[each][-1] for each in after if columns[each] < column <= last_columns[each]}
        free_from = 0
        for task_id in sorted(wanted, key=wanted.__getitem__):
            room = (ROW_STEP if columns[task_id] == column else LANE_STEP) // 2
            heights[task_id].append(max(wanted[task_id], free_from + room))
            free_from = heights[task_id][-1] + room
    return heights


def _edge(first_column: int, heights: list[int]) -> str:
    """An SVG path through one height in each column, which ends in an arrow. It bends only between them."""
    path = f"M{first_column * COLUMN_STEP + NODE_WIDTH} {heights[0]}"
    for column, (from_y, to_y) in enumerate(pairwise(heights), first_column):
        if from_y != to_y:
            start, end = column * COLUMN_STEP + NODE_WIDTH, (column + 1) * COLUMN_STEP - 2 * ARROW
            middle = (start + end) // 2
            path += f"H{start}C{middle} {from_y} {middle} {to_y} {end} {to_y}"
    tip = (first_column + len(heights) - 1) * COLUMN_STEP
    return f"{path}H{tip}m{-ARROW} {-ARROW}l{ARROW} {ARROW}l{-ARROW} {ARROW}"


def lay_out_timeline(spans: list[Span]) -> Timeline:
    start, end = min((span.start for span in spans), default=0), max((span.end for span in spans), default=0)
    scale = 100 / max(end - start, 1)
    timeline = Timeline(start, end, [], defaultdict(float))
    for span in spans:
        bars = []
        for activity, begins, ends, subject in span.intervals:
            timeline.seconds[activity] += ends - begins
            width = max((ends - begins) * scale, 0.2)  # a short phase stays visible
            bars.append(
                Bar(activity, subject, ends - begins, round((begins - start) * scale, 2), round(width, 2))
            )
        timeline.rows.append((span, bars))
    return timeline
