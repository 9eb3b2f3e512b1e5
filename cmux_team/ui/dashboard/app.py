"""The application: binds the keys, and runs their operations outside the UI thread."""

import asyncio
import os
import subprocess
import sys
from collections.abc import Callable, Iterable
from functools import partial
from importlib import import_module
from typing import Any, ClassVar, TypeVar

from textual import work
from textual.app import App, SuspendNotSupported, SystemCommand
from textual.binding import Binding, BindingType
from textual.screen import Screen

from cmux_team.api import terminal
from cmux_team.api.team import Team
from cmux_team.errors import TeamError
from cmux_team.model.permissions import Caller
from cmux_team.model.task import Status
from cmux_team.model.text import printable
from cmux_team.ui.dashboard.home import Home
from cmux_team.ui.dashboard.keys import ALWAYS_SHOWN, KEYS
from cmux_team.ui.dashboard.rows import Selection
from cmux_team.ui.dashboard.theme import DARK, LIGHT
from cmux_team.ui.dashboard.worker import LatestOnlyWorker

T = TypeVar("T")
_BY_ACTION = {key.action: key for key in KEYS}


class Dashboard(App[None]):
    """Dialogs and operations are imported after the first paint, which needs neither."""

    TITLE = "cmux-team"
    CSS_PATH = "app.tcss"
    BINDINGS: ClassVar[list[BindingType]] = [
        *(Binding(key.key, key.action, key.label) for key in (*KEYS, *ALWAYS_SHOWN)),
        Binding("ctrl+c", "quit"),
    ]

    def __init__(self, team: Team, caller: Caller, *, is_home: bool = False) -> None:
        """`is_home` says that this is the pane that `start` opened."""
        super().__init__()
        self.team, self.caller, self.is_home = team, caller, is_home
        self.home = Home(team, caller)
        self.animation_level = "none"
        self.ansi_theme_dark, self.ansi_theme_light = DARK.terminal(), LIGHT.terminal()
        for palette in (DARK, LIGHT):
            self.register_theme(palette.theme())
        self.theme = (LIGHT if os.environ.get("CMUX_TEAM_THEME", "").lower() == "light" else DARK).name

    def on_mount(self) -> None:
        if not hasattr(sys.stdout, "encoding"):  # libtmux reads it on import; Textual's stdout lacks it
            vars(sys.stdout)["encoding"] = "utf-8"
        self.set_timer(
            2,
            partial(
                LatestOnlyWorker().submit, partial(import_module, "cmux_team.ui.dashboard.action_dialogs")
            ),
        )

    def get_default_screen(self) -> Screen[None]:
        return self.home

    def get_system_commands(self, screen: Screen[Any]) -> Iterable[SystemCommand]:
        for key in (*KEYS, *ALWAYS_SHOWN):
            if screen is self.home and key.is_offered(self.home.selection) and key.key != "ctrl+p":
                yield SystemCommand(key.about, f"Key: {key.key}", partial(self.run_action, key.action))

    def show_message(self, message: str | None) -> None:
        if message:
            self.notify(printable(message), markup=False)

    async def _call_in_thread(self, on_submit: Callable[[], T]) -> T | None:
        try:
            return await asyncio.to_thread(on_submit)
        except (TeamError, OSError) as error:
            self.notify(printable(str(error)), title="That did not work", severity="error", markup=False)
            return None

    def _selected_for(self, action: str) -> Selection | None:
        if (key := _BY_ACTION[action]).is_offered(selection := self.home.selection):
            return selection
        self.notify(f"“{key.about}” does not apply to this row.", severity="warning", timeout=2)
        return None

    async def action_act(self, name: str) -> None:
        from cmux_team.ui.dashboard import action_dialogs

        if selection := self._selected_for(f"act('{name}')"):
            await self.push_screen(getattr(action_dialogs, name)(selection), self.show_message)

    async def action_new(self) -> None:
        from cmux_team.ui.dashboard.action_dialogs import new_task

        await self.push_screen(new_task(self.team, self.caller), self.show_message)

    async def action_help(self) -> None:
        from cmux_team.ui.dashboard.action_dialogs import key_help

        await self.push_screen(key_help())

    def action_ready(self) -> None:
        from cmux_team.api.editing import update_tasks

        if selection := self._selected_for("ready"):
            ready = partial(
                update_tasks, self.team, self.caller, [selection.row.task_id], status=Status.READY
            )
            self.run_worker(self._call_in_thread(ready))

    def action_pause(self) -> None:
        from cmux_team.api.control import pause

        self.run_worker(self._call_in_thread(partial(pause, self.team, self.caller, not self.home.is_paused)))

    def action_jump(self) -> None:
        selection = self._selected_for("jump")
        if selection and selection.agent:
            self._go_to_pane(selection.agent.id)

    @work(exclusive=True, group="attach")
    async def _go_to_pane(self, agent_id: str) -> None:
        def focus_pane() -> bool:
            terminal.focus(self.team, self.caller, agent_id)
            return True

        is_focused = await self._call_in_thread(focus_pane)
        if not is_focused or terminal.is_inside_session(self.team):
            return
        try:
            with self.suspend():
                error = self._run_tmux_client()
        except SuspendNotSupported:
            error = "tmux cannot take over this terminal. Use `cmux-team attach`."
        self.show_message(error)

    def _run_tmux_client(self) -> str:
        """Show the team's tmux session until the person detaches. Returns tmux's error output."""
        command = terminal.attach_command(self.team, "Back to your dashboard: #{prefix} then d")
        env = {name: value for name, value in os.environ.items() if name != "TMUX"}
        return subprocess.run(command, env=env, stderr=subprocess.PIPE, text=True, check=False).stderr.strip()

    async def action_quit(self) -> None:
        """In the team's own pane this only detaches, so the dashboard is still there at the next `attach`."""
        if self.is_home and terminal.is_inside_session(self.team):
            self.run_worker(self._call_in_thread(partial(terminal.detach, self.team)))
        else:
            self.exit()

    def action_filter(self) -> None:
        self.home.open_filter()

    def action_search(self) -> None:
        self.home.detail.open("traces")
        self.home.detail.search.focus()

    def action_zoom(self) -> None:
        self.home.zoom(not self.home.has_class("zoomed"))

    def action_switch_theme(self) -> None:
        self.theme = (LIGHT if self.current_theme.dark else DARK).name
