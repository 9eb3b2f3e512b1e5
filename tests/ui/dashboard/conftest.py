"""A person at the dashboard, played by Textual's pilot."""

import asyncio
import time
from contextlib import asynccontextmanager

import pytest
from textual import events

from cmux_team.model.permissions import PERSON
from cmux_team.ui.dashboard.app import Dashboard
from tests.support.project import PATIENCE


class Person:
    def __init__(self, pilot):
        self.pilot, self.app, self.home = pilot, pilot.app, pilot.app.home
        self.press = pilot.press

    def screen(self):
        """Every line, as a terminal would show it."""
        return "\n".join(strip.text for strip in self.app.screen._compositor.render_strips())

    async def until(self, condition):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            assert time.monotonic() < deadline, f"it never happened\n{self.screen()}"
            await asyncio.sleep(0.05)

    async def sees(self, *texts):
        await self.until(lambda: (seen := self.screen()) and all(text in seen for text in texts))
        return self.screen()

    async def reads(self, text):
        """In the dialog itself, and not in what shows around it."""
        await self.until(lambda: self.app.screen is not self.home and text in self.app.screen.page.text)

    async def select(self, key):
        """Move to the row whose key begins so, once there is one."""
        tasks = self.home.tasks
        await self.until(lambda: any(row.key.startswith(key) for row in tasks.rows))
        while not (tasks.selected and tasks.selected.key.startswith(key)):
            await self.press("g" if tasks.selected is tasks.rows[-1] else "j")

    async def paste(self, text):
        self.app.post_message(events.Paste(text))
        await self.sees(text.splitlines()[-1])

    async def comment(self, text, *moves):
        """In a diff: move to a line, and comment on it."""
        await self.press(*moves, "c")
        await self.sees("Comment on ")
        await self.paste(text)
        await self.press("enter")
        await self.reads(f"» {text}")

    async def is_back_home(self):
        await self.until(lambda: self.app.screen is self.home)


@pytest.fixture(params=[(80, 24), pytest.param((160, 45), marks=pytest.mark.slow)], ids=["80x24", "160x45"])
def size(request):
    return request.param


@pytest.fixture
def dashboard(project):
    @asynccontextmanager
    async def opened(size=(100, 36)):
        async with Dashboard(project.team, PERSON).run_test(size=size) as pilot:
            person = Person(pilot)
            await person.until(lambda: person.home.state.overview or person.home.state.problem)
            yield person

    return opened


@pytest.fixture
def draft(project):
    """Files a task without a process, for the tests that run no team."""
    from cmux_team.actions.tasks import create_task

    return lambda title, **fields: create_task(project.team, PERSON, title=title, **fields).entry.id
