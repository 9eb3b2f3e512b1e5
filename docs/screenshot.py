"""Makes docs/dashboard.svg: the dashboard in the middle of the demo. Run `python -m docs.screenshot`."""

import asyncio
import re
from pathlib import Path

from cmux_team.demo.runner import demo_project
from cmux_team.model.permissions import PERSON
from cmux_team.ui.dashboard.app import Dashboard

SIZE = (160, 42)
FONTS = '"DejaVu Sans Mono", Menlo, Consolas, monospace'
TIMEOUT = 120


def picture(app: Dashboard) -> str:
    """With the reader's own fonts, so that it fetches nothing."""
    svg = re.sub(r"@font-face \{.*?\}", "", app.export_screenshot(), flags=re.DOTALL)
    svg = svg.replace("<svg ", '<svg xml:space="preserve" ', 1)
    return re.sub(r"<!--.*?-->", "", svg).replace("Fira Code, monospace", FONTS)


async def at_the_busiest(app: Dashboard) -> str:
    """When a Conductor has two agents at work, with the cursor on the work that waits for approval."""
    async with app.run_test(size=SIZE) as pilot, asyncio.timeout(TIMEOUT):
        tasks = app.home.tasks
        while not any(row.agent_id.endswith("-tester") and row.state == "working" for row in tasks.rows):
            if tasks.selected and tasks.selected.state != "approval":
                await pilot.press("g", *["j"] * (tasks.rows[1].state != "approval"))
            await pilot.pause(0.1)
        await pilot.pause(1)
        return picture(app)


if __name__ == "__main__":
    with demo_project(dashboard=False) as project:
        project.create_tasks()
        svg = asyncio.run(at_the_busiest(Dashboard(project.team, PERSON)))
    Path(__file__).with_name("dashboard.svg").write_text(svg, encoding="utf-8")
