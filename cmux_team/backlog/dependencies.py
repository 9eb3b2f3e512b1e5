"""Turns what each item says that it waits for into a graph of open items."""

import re
from collections import defaultdict
from collections.abc import Sequence
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise

from cmux_team.backlog.item import Backlog, Item, ItemState
from cmux_team.errors import TeamError


class ItemGraph:
    """Which open items wait for which.

    Building it marks each epic that has children as `State.GROUP`, since its children are the work.
    """

    def __init__(self, backlogs: Sequence[Backlog]) -> None:
        self.warnings: list[str] = []
        self.parents: dict[Item, Item] = {}
        self.waits_for: dict[Item, list[Item]] = {}  # open items only
        self.must_stay_drafts: set[Item] = set()  # they need a pending item, which gets no task
        self._children: dict[Item, list[Item]] = defaultdict(list)
        files = [item for each in backlogs if each.is_folder for item in each.items]
        in_any_folder = _Index(files)
        for backlog in backlogs:
            self._add(backlog, _Index(backlog.items, in_any_folder if backlog.is_folder else None))
        self._refuse_cycles()

    def _add(self, backlog: Backlog, index: "_Index") -> None:
        for item in backlog.items:
            for parent in index.find(item.parent)[:1]:
                self.parents[item] = parent
                self._children[parent].append(item)
                if parent.is_epic and parent.state is ItemState.OPEN:
                    parent.state = ItemState.GROUP
        open_items = [item for item in backlog.items if item.state is ItemState.OPEN]
        for item in open_items:
            self.waits_for[item] = self._dependencies(item, index)
        if backlog.in_order:
            for before, item in pairwise(open_items):
                self.waits_for[item].append(before)

    def _dependencies(self, item: Item, index: "_Index") -> list[Item]:
        """What the item waits for, and what the epics around it wait for."""
        needed = self._named_by(item, index)
        seen = {item}
        inner = item
        while (epic := self.parents.get(inner)) and epic.is_epic and epic not in seen:
            if inherited := self._named_by(epic, index):
                inside = set(self._work_in(epic))  # an epic that waits for its children gives them no order
                needed += [other for other in inherited if other not in inside]
            seen.add(epic)
            inner = epic
        for other in needed:
            if other.state.is_pending:
                self.must_stay_drafts.add(item)
                self.warnings.append(
                    f"{item.task.title!r} stays a draft: it needs {other.task.title!r} ({other.state})."
                )
        return [other for other in dict.fromkeys(needed) if other.state is ItemState.OPEN]

    def _named_by(self, item: Item, index: "_Index") -> list[Item]:
        needed = []
        for name in (part for text in item.waits_for for part in index.split(text)):
            found = index.find(name)
            if not found:
                self.warnings.append(
                    f"{item.task.title!r} depends on {name}, which is not in the backlog. That counts as met."
                )
            elif len(found) > 1:
                self.warnings.append(f"{item.task.title!r} waits for all {len(found)} items called {name}.")
            needed += [leaf for other in found for leaf in self._work_in(other)]
        return needed

    def _work_in(self, item: Item) -> list[Item]:
        """The item itself, or for an epic everything under it."""
        found = [item]
        for each in found:
            if each.state is ItemState.GROUP:
                found += [child for child in self._children[each] if child is not item]
        return found

    def _refuse_cycles(self) -> None:
        try:
            TopologicalSorter(self.waits_for).prepare()
        except CycleError as error:
            cycle = " -> ".join(repr(item.task.title) for item in reversed(error.args[1]))
            raise TeamError(
                f"These items wait for each other in a cycle: {cycle}. "
                "Remove one of these dependencies. Nothing was imported."
            ) from None


class _Index:
    """Finds items by key, name or title. Failing that, `task-24.2` finds `BACK-24.02`."""

    def __init__(self, items: Sequence[Item], fallback: "_Index | None" = None) -> None:
        self._fallback = fallback
        self._by_name: dict[str, list[Item]] = defaultdict(list)
        self._by_title: dict[str, list[Item]] = defaultdict(list)
        self._by_number: dict[str, list[Item]] = defaultdict(list)
        for item in items:
            self._by_title[item.task.title.casefold()].append(item)
            for name in {item.key, *item.names} - {""}:
                self._by_name[name.casefold()].append(item)
                self._by_number[_number(name)].append(item)

    def find(self, name: str) -> list[Item]:
        name = name.strip().casefold()
        found = self._by_name.get(name) or self._by_title.get(name)
        if not found and (number := _number(name)) and (self._fallback or not re.match(r"\w+-", name)):
            found = self._by_number.get(number)  # not for a tracker, where OPS-1 is not WEB-1
        if not found and self._fallback:
            found = self._fallback._by_name.get(name.rpartition("/")[2]) or self._fallback._by_title.get(name)
        return found or []

    def split(self, text: str) -> list[str]:
        """Split a list of names, unless the whole text is one item's name."""
        if self.find(text):
            return [text]
        has_only_ids = all(map(_number, re.findall(r"[^,;\s]+", text)))
        parts = re.split(r"[,;\s]" if has_only_ids else r"[,;\n]", text)
        return [part.strip() for part in parts if part.strip()]


def _number(name: str) -> str:
    match = re.fullmatch(r"(?:[A-Za-z]+-|[Tt#])?([0-9]{1,12}(?:\.[0-9]{1,12})*)", name)
    return ".".join(str(int(part)) for part in match[1].split(".")) if match else ""
