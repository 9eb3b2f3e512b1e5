"""The application: binds the keys, and runs their operations outside the UI thread."""

import asyncio
import os
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from textual import work
from textual.app import App, SystemCommand
from textual.binding import Binding, BindingType
from textual.screen import Screen

from cmux_team.actions import terminal
from cmux_team.actions.agents import show_pane
from cmux_team.errors import TeamError
from cmux_team.model.permissions import Caller
from cmux_team.ui.dashboard import programs
from cmux_team.ui.dashboard.home import Home
from cmux_team.ui.dashboard.keys import ALWAYS_SHOWN, all_keys, describe_error
from cmux_team.ui.dashboard.selection import Feedback, Operation, Selection
from cmux_team.ui.dashboard.theme import DARK, LIGHT
from cmux_team.ui.dashboard.worker import LatestOnlyWorker
from cmux_team.views.period import record_look
from cmux_team.views.team import Team

if TYPE_CHECKING:
    from cmux_team.ui.dashboard.dialog import Dialog

PRELOAD_AFTER = 2  # seconds
LOOK_INTERVAL = 60  # seconds between two records that the person is here


class Dashboard(App[None]):
    """Dialogs and operations are imported after the first paint, which needs neither."""

    TITLE = "cmux-team"
    CSS_PATH = "app.tcss"
    BINDINGS: ClassVar[list[BindingType]] = [Binding("ctrl+c", "quit")]

    def __init__(self, team: Team, caller: Caller, *, is_home: bool = False) -> None:
        """`is_home` says that this is the pane that `start` opened."""
        super().__init__()
        self.team, self.caller, self.is_home = team, caller, is_home
        self.home = Home(team, caller)
        self._last_look = 0.0
        self._keys = {key.action: key for key in (*all_keys(), *ALWAYS_SHOWN)}
        bindings = ((key.key, key.action, key.label) for key in self._keys.values() if key.key)
        for binding in Binding.make_bindings(bindings):  # this gives `+` the name that Textual has for it
            self.bind(binding.key, binding.action, description=binding.description)
        self.animation_level = "none"
        self.ansi_theme_dark, self.ansi_theme_light = DARK.terminal(), LIGHT.terminal()
        for palette in (DARK, LIGHT):
            self.register_theme(palette.theme())
        self.theme = (LIGHT if os.environ.get("CMUX_TEAM_THEME", "").lower() == "light" else DARK).name

    def on_mount(self) -> None:
        if not hasattr(sys.stdout, "encoding"):  # libtmux reads it on import; Textual's stdout lacks it
            vars(sys.stdout)["encoding"] = "utf-8"
        preload = partial(import_module, "cmux_team.ui.dashboard.actions")
        self.set_timer(PRELOAD_AFTER, partial(LatestOnlyWorker().submit, preload))

    def on_resize(self) -> None:
        if self.is_home and terminal.is_inside_session(self.team):
            self.run_worker(partial(terminal.zoom_if_narrow, self.team), thread=True, exit_on_error=False)

    def on_key(self) -> None:
        """Only a key press counts as a look, so a dashboard that is left open all night hides nothing."""
        if time.time() > self._last_look + LOOK_INTERVAL:
            self._last_look = time.time()
            self.run_worker(partial(record_look, self.team, self.caller), thread=True)

    def get_default_screen(self) -> Screen[None]:
        return self.home

    def get_system_commands(self, screen: Screen[Any]) -> Iterable[SystemCommand]:
        for key in self._keys.values():
            if screen is self.home and key.is_offered(self.home.selection) and key.key != "ctrl+p":
                yield SystemCommand(
                    key.about, f"Key: {key.key or 'none'}", partial(self.run_action, key.action)
                )

    @contextmanager
    def _showing_errors(self) -> Iterator[None]:
        try:
            yield
        except (TeamError, OSError) as error:
            self.home.tell(f"✗ {describe_error(error)}", "red")

    def _selected_for(self, action: str) -> Selection | None:
        selection = self.home.selection
        if refusal := self._keys[action].refusal(selection):
            self.home.tell(refusal, "yellow")
            return None
        return selection

    async def _perform(self, operation: Operation, dialog: "Dialog | None" = None) -> None:
        """The screen shows the result, and the cursor is in its place, before the next key acts."""
        origin = self.home.origin()  # now, because the row may move while the operation runs
        feedback = await asyncio.to_thread(operation)
        state = await asyncio.to_thread(self.home.read_state)
        if dialog and not dialog.is_active:  # the person did not wait, and may be at another row by now
            feedback = Feedback(feedback.message, moves_on=False)
        self.home.show_result(feedback, state, origin)

    @work
    async def on_dialog_chosen(self, chosen: "Dialog.Chosen") -> None:
        with self._showing_errors():
            try:
                await self._perform(chosen.operation, chosen.dialog)
            except (TeamError, OSError) as error:
                if not chosen.dialog.is_active:
                    raise
                chosen.dialog.fail(describe_error(error))
            else:
                chosen.dialog.succeed()

    def on_dialog_text_kept(self) -> None:
        self.home.tell("What you typed is kept. Open the form again to go on.")

    async def _open(self, dialog: "Dialog") -> None:
        self.home.tell("")
        await self.push_screen(dialog)

    async def action_act(self, name: str) -> None:
        from cmux_team.ui.dashboard import actions
        from cmux_team.ui.dashboard.dialog import Dialog

        binding, step = f"act('{name}')", None
        with self._showing_errors():
            if not self._keys[binding].requires:
                step = actions.on_team(name, self.home.state.overview, self.caller, self.home.unsent)
            elif selection := self._selected_for(binding):
                step = actions.on_selection(name, selection)
            if step:
                await (self._open(step) if isinstance(step, Dialog) else self._perform(step))

    async def action_new(self) -> None:
        from cmux_team.ui.dashboard.team_dialogs import task_form

        await self._open(task_form(self.team, self.caller, self.home.unsent))

    async def action_help(self) -> None:
        from cmux_team.ui.dashboard.team_dialogs import key_help

        await self._open(key_help())

    def action_edit(self) -> None:
        selection = self._selected_for("edit")
        if not (selection and (entry := selection.entry)):
            return
        with self._showing_errors():
            programs.run_editor(self, self.team.root / entry.path)
            state = self.home.read_state()
            self.home.show(state)
            if state.overview and entry.id in state.overview.runs:
                self.home.tell(f"Task {entry.id} keeps the text that it started with, until R restarts it.")

    def action_shell(self) -> None:
        selection = self._selected_for("shell")
        if selection and selection.run:
            with self._showing_errors():
                programs.run_shell(self, Path(selection.run.worktree))

    def action_jump(self) -> None:
        selection = self._selected_for("jump")
        if selection and selection.agent:
            self._go_to_pane(selection.agent.id)

    @work(exclusive=True, group="attach")
    async def _go_to_pane(self, agent_id: str) -> None:
        with self._showing_errors():
            await asyncio.to_thread(show_pane, self.team, self.caller, agent_id)
            if not terminal.is_inside_session(self.team):
                programs.run_tmux(self, self.team)

    async def action_quit(self) -> None:
        """In the team's own pane this only detaches, so the dashboard is still there at the next `attach`."""
        commented = [task_id for task_id, comments in self.home.unsent.comments.items() if comments]
        if self.is_home and terminal.is_inside_session(self.team):
            with self._showing_errors():
                await asyncio.to_thread(terminal.detach, self.team)
        elif commented:
            from cmux_team.ui.dashboard.team_dialogs import confirm_leaving

            await self.push_screen(
                confirm_leaving(commented), lambda is_sure: self.exit() if is_sure else None
            )
        else:
            self.exit()

    def action_mark(self) -> None:
        self.home.toggle_mark()

    def action_mark_section(self) -> None:
        self.home.mark_section()

    def action_filter(self) -> None:
        self.home.open_filter()

    def action_search(self) -> None:
        self.home.detail.open("traces")
        self.home.detail.search.focus()

    def action_zoom(self) -> None:
        self.home.zoom(not self.home.has_class("zoomed"))

    def action_switch_theme(self) -> None:
        self.theme = (LIGHT if self.current_theme.dark else DARK).name
