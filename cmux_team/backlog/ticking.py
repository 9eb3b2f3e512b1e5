"""Ticks, in a Markdown backlog, the items whose tasks have landed."""

import shlex
import stat
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from cmux_team.backlog import formats
from cmux_team.backlog.item import ItemState
from cmux_team.backlog.markdown import with_tick
from cmux_team.backlog.matching import Matcher, Source, as_read_before, path_in
from cmux_team.errors import TeamError
from cmux_team.model.parts import has_landed
from cmux_team.store.files import atomic_write
from cmux_team.store.task_store import TaskStore


class Tick(NamedTuple):
    """The boxes of one item whose task has landed."""

    task_id: str
    title: str
    path: str
    boxes: list[tuple[int, str]]  # as `Item.open_boxes`


def finished_task_ids(store: TaskStore) -> set[str]:
    """The tasks that have landed, unless the task for what they left undone is still to be done."""
    landed = {entry.id for entry in store.entries.values() if has_landed(entry, store.entries)}
    return landed - store.unfinished_ids()


def tick_boxes(ticks: Sequence[Tick]) -> None:
    """Put `x` in these boxes, and keep every other byte of their files."""
    for path in dict.fromkeys(tick.path for tick in ticks):
        _tick_file(Path(path), [box for tick in ticks if tick.path == path for box in tick.boxes])


def _tick_file(path: Path, boxes: list[tuple[int, str]]) -> None:
    path = path.resolve()  # a link stays a link
    lines = path.read_bytes().splitlines(keepends=True)
    for number, text in boxes:
        if number >= len(lines) or text.encode() not in lines[number]:
            raise TeamError(f"{path} changed while it was read, so nothing was ticked in it. Try again.")
        lines[number] = with_tick(lines[number].decode()).encode()
    mode = stat.S_IMODE(path.stat().st_mode)
    atomic_write(path, b"".join(lines), mode=mode)
    path.chmod(mode)  # the umask may have taken bits away


def tick_notices(store: TaskStore) -> list[str]:
    """A sentence for each backlog that has open boxes for landed tasks, with the command that ticks them."""
    landed = finished_task_ids(store)
    sources = [Source.parse(store[task_id].task.source) for task_id in landed]
    paths = {store.team.repository / source.path for source in sources if source.path and source.words}
    counts = {}
    for path in sorted(filter(Path.is_file, paths)):
        with suppress(TeamError):  # `import` says what is wrong with a file
            backlogs = [as_read_before(each, store) for each in formats.read_path(path)]
            pairs = Matcher(store, backlogs).tasks.items()
            counts[path] = sum(
                entry.id in landed
                for item, entry in pairs
                if item.open_boxes and item.state is ItemState.OPEN
            )
    return [
        f"{count} landed {'item is' if count == 1 else 'items are'} not ticked yet. "
        f"Run `cmux-team import {shlex.quote(path_in(store.team.root, path))} --tick`."
        for path, count in counts.items()
        if count
    ]
