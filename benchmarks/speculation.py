"""Landings an hour by the number of checks at once: the real manager, on fake ports and a virtual clock.

`python -m benchmarks.speculation` runs the whole grid, tries other depths, and draws docs/speculation.svg.
"""

import math
import random
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest.mock import patch

from cmux_team.engine import merge_queue
from tests.support.simulation import Simulation

CHECK_SECONDS = 20  # it stands for ten minutes; the manager's one-second ticks would make those slow to play
CHECKS_AN_HOUR = 6
WARM_UP = 3  # in checks
JOBS = (1, 2, 4, 8, 16, 32, 64, 128, 200)
COLOURS = {0: "#187a48", 0.05: "#4f5bd5", 0.2: "#c62f36"}  # by the share of checks that fail


def simulate(jobs, failing, min_chance=merge_queue.MIN_CHANCE_TO_PASS):
    """Landings an hour, and checks for each landing. The backlog never runs out, and leads take no time."""
    dice, checks = random.Random(jobs), max(6, 600 // jobs)
    sim = Simulation(max_conductors=jobs, max_attempts=100)
    world = sim.world
    world.check_seconds, world.work_seconds = CHECK_SECONDS, 0.01
    world.check_time_factor = lambda: dice.uniform(0.9, 1.1)
    counts = []
    with patch.object(merge_queue, "MIN_CHANCE_TO_PASS", min_chance):
        for _ in range(WARM_UP + checks + 1):
            counts.append((len(world.landed()), len(world.jobs)))
            while len(world.turns) < counts[-1][0] + 2 * jobs + 2:
                name, turns = f"file-{len(world.turns)}", []
                while dice.random() < failing:
                    turns.append({name: "bad"} | {f"{name}-try": str(len(turns))})
                sim.task(*turns, {name: "good"})
            sim.run(CHECK_SECONDS)
        sim.close()
    landed, started = (last - first for first, last in zip(counts[WARM_UP], counts[-1], strict=True))
    return landed / checks * CHECKS_AN_HOUR, started / landed


def measure():
    (serial, _), (ours, checks) = simulate(1, 0.05), simulate(32, 0.05)
    result = f"{ours:.0f} an hour, {ours / serial:.1f} times; {checks:.1f} checks each"
    return [
        ("Simulated landings, 32 checks at once, 5% failing", result, f"serial: {serial:.1f}", "10 times")
    ]


def draw(rates):
    """Both axes are logarithmic."""

    def x(jobs):
        return round(60 + 520 * math.log(jobs) / math.log(JOBS[-1]))

    def y(times):
        return round(290 - 250 * math.log(max(times, 1)) / math.log(JOBS[-1]))

    parts = [
        '<rect width="720" height="340" fill="#fff"/>',
        '<text x="16" y="22">Landings, in times a serial queue</text>',
    ]
    for times in (1, 3, 10, 30, 100):
        parts.append(
            f'<path d="M60 {y(times)}H580" stroke="#e3e4ea"/><text x="28" y="{y(times) + 4}">{times}</text>'
        )
    parts += [f'<text x="{x(jobs)}" y="308" text-anchor="middle">{jobs}</text>' for jobs in JOBS]
    parts.append('<text x="320" y="330" text-anchor="middle">Jobs at once</text>')
    for row, (failing, colour) in enumerate(COLOURS.items()):
        points = " ".join(f"{x(jobs)},{y(rates[jobs, failing] / rates[1, failing])}" for jobs in JOBS)
        parts.append(f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="2.5"/>')
        parts.append(f'<text x="596" y="{48 + 22 * row}" fill="{colour}">{failing:.0%} of checks fail</text>')
    frame = 'viewBox="0 0 720 340" font-family="sans-serif" font-size="13"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {frame}>', *parts, "</svg>\n"])


if __name__ == "__main__":
    grid = [(jobs, failing) for jobs in JOBS for failing in COLOURS]
    depths = [(jobs, 0.05, chance) for jobs in (8, 32) for chance in (0, 0.25, 0.75, 1)]
    with ProcessPoolExecutor() as pool:
        futures = {case: pool.submit(simulate, *case) for case in [*grid, *depths]}
        for case, future in futures.items():
            print(case, "{:.1f} landings an hour, {:.1f} checks each".format(*future.result()), flush=True)
    rates = {case: futures[case].result()[0] for case in grid}
    (Path(__file__).parents[1] / "docs/speculation.svg").write_text(draw(rates))
