"""Landings and dollars for one backlog, with and without what follows a failure.

This is a simulation: the real manager and loop detector, on fake ports and a virtual clock. The mix of
tasks, the prices and what each agent can do are assumptions, and the results follow from them.
"""

import math
from contextlib import ExitStack
from typing import NamedTuple
from unittest.mock import patch

from cmux_team.engine import running_task, unchanged_work
from cmux_team.model.spend import reached_cap
from cmux_team.trace import loops
from tests.support.fakes import LOOP
from tests.support.simulation import Simulation

USD_FOR_A_TURN = {"cheap": 0.20, "strong": 1.00}
STEPS_IN_A_TURN = 20  # so one step of a loop costs a twentieth of a turn
TASK_USD = 10

# Each kind of task: how many there are, and what a lead does with one. That depends on its profile, and
# on whether it is at its first launch. A lead that fails hands in the same work again, even a fresh one.
MIX = {
    "easy": (28, lambda profile, is_first: "good"),
    "hard": (6, lambda profile, is_first: "good" if profile == "strong" else "bad"),
    "too hard": (2, lambda profile, is_first: "bad"),
    "loops until it is told": (2, lambda profile, is_first: LOOP if is_first else "good"),
    "always loops": (2, lambda profile, is_first: LOOP),
}


class Night(NamedTuple):
    landed: int
    usd: float
    checks: int  # those of the base too

    def __str__(self):
        each = self.usd / self.landed
        return f"{self.landed} landed for ${self.usd:.2f}, ${each:.2f} each; {self.checks} checks"


def simulate(first, escalate=None):
    agents = {name: {"command": [name]} for name in USD_FOR_A_TURN}
    agents[first]["escalate"] = escalate
    # With one slot, the base stands still while a task works, so that each of its checks is for its own work.
    sim = Simulation(agents=agents, agent=first, budget={"task_usd": TASK_USD}, max_conductors=1)
    world = sim.world

    def usd(agent, turn):
        return USD_FOR_A_TURN[agent.profile or first] / (STEPS_IN_A_TURN if turn == LOOP else 1)

    def file_task(behaviour):
        def turn(agent):
            text = behaviour(agent.profile or first, world.launches[agent.id] == 1)
            return LOOP if text == LOOP else {f"file-{agent.task_id}": text}

        return sim.task(turn)

    def is_at_rest(task):
        return not sim.live.tasks[task].is_open or reached_cap(sim.live.settings.budget, sim.live.usage, task)

    world.usd, world.work_seconds, world.check_seconds = usd, 1, 1
    tasks = [file_task(behaviour) for count, behaviour in MIX.values() for _ in range(count)]
    sim.run(2)
    sim.run_until(lambda: all(map(is_at_rest, tasks)))
    night = Night(len(world.landed()), sum(sim.live.usage.task(task).usd for task in tasks), len(world.jobs))
    sim.close()
    return night


def simulate_without(profile):
    """Every hand-in is checked, one conversation makes every attempt, and only `task_usd` ends a loop."""
    with ExitStack() as patches:
        patches.enter_context(patch.object(unchanged_work, "failures_of_same_work", lambda *_: []))
        patches.enter_context(patch.object(running_task, "fresh_lead", lambda *_: None))
        patches.enter_context(patch.object(loops, "REPEATS", math.inf))
        return simulate(profile)


def measure():
    rows = [
        (f"the {name} profile", simulate(name), f"without: {simulate_without(name)}")
        for name in USD_FOR_A_TURN
    ]
    rows.append(("cheap, escalating to strong", simulate("cheap", "strong"), ""))
    total = sum(count for count, _ in MIX.values())
    return [
        (f"Simulated backlog of {total} tasks, {who}", str(night), without, "")
        for who, night, without in rows
    ]
