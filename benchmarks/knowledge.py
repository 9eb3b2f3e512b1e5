"""What knowledge costs: the context that a skill takes at an agent's start, and the time to find a prompt."""

import os
import random
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

from cmux_team.skills.discovery import find_skills
from cmux_team.skills.injection import catalog, estimate_tokens
from cmux_team.store import front_matter
from cmux_team.store.files import atomic_write

SKILLS, PROMPTS, RUNS = 100, 1000, 9
DESCRIPTION, BODY = 250, 8000  # characters
VOCABULARY = "review branch commit merge test report schema release table query index deploy page draft log"

Row = tuple[str, str, str, str]


def measure() -> list[Row]:
    with TemporaryDirectory() as folder:
        return [_context(Path(folder, ".team/skills")), *_search(Path(folder))]


def _prose(seed: int, length: int) -> str:
    return " ".join(random.Random(seed).choices(VOCABULARY.split(), k=length))[:length]


def _context(place: Path) -> Row:
    for number in range(SKILLS):
        fields = {"name": f"skill-{number}", "description": _prose(number, DESCRIPTION)}
        text = front_matter.render(fields, _prose(number, BODY))
        atomic_write(place / f"skill-{number}/SKILL.md", text, durable=False)
    skills = find_skills([place]).skills
    whole = sum(estimate_tokens(skill.location.read_text()) for skill in skills)
    return (
        f"Start-up context per skill ({DESCRIPTION}-character description; estimated)",
        f"{estimate_tokens(catalog(skills)) / SKILLS:.0f} tokens",
        f"{whole / SKILLS:,.0f} tokens with its body",
        "about 100 tokens",
    )


def _search(root: Path) -> list[Row]:
    for number in range(PROMPTS):
        c1, c2, c3 = f"domain{number % 10}", f"action{number // 10 % 10}", f"target{number // 100}"
        options = {"edition": ["default"], "adaptation": ["default"], "stdin": True}
        fields = {"c1": c1, "c2": c2, "c3": c3, "description": _prose(number, 100), "options": options}
        text = front_matter.render(fields, _prose(number, 2000))
        atomic_write(root / ".agent/climpt/prompts" / c1 / c2 / c3 / "f_default.md", text, durable=False)
    env = os.environ | {"HOME": str(root), "XDG_CACHE_HOME": str(root / "cache")}

    def run(*args: str) -> None:
        command = [sys.executable, "-m", "cmux_team", *args]
        subprocess.run(command, cwd=root, env=env, check=True, capture_output=True)

    def search() -> None:
        run("prompt", "search", "merge the release branch")

    baseline = f"{_median(lambda: run('--version'))} for `--version`"
    first = _median(search, before=lambda: shutil.rmtree(root / "cache", ignore_errors=True))
    again = _median(search)
    run("prompt", "registry")
    what = f"`prompt search` over {PROMPTS:,} prompts"
    return [
        (f"{what}, with a registry", _median(search), baseline, "0.3 s"),
        (f"{what}, with none", again, baseline, "0.3 s"),
        (f"{what}, with none, the first time", first, baseline, "0.3 s"),
    ]


def _median(action: Callable[[], None], before: Callable[[], None] = lambda: None) -> str:
    times = []
    for _ in range(RUNS):
        before()
        start = time.perf_counter()
        action()
        times.append(time.perf_counter() - start)
    return f"{statistics.median(times):.2f} s"


if __name__ == "__main__":
    for row in measure():
        print(" | ".join(row))
