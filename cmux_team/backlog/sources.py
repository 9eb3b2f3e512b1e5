"""A task's `source`: how it is written, and how an item finds the task that an earlier import made."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from difflib import SequenceMatcher
from functools import cache
from pathlib import Path
from typing import NamedTuple

from cmux_team.backlog.item import Backlog, Item, fold, words_key
from cmux_team.errors import TeamError
from cmux_team.model.task import Status, TaskEntry
from cmux_team.store.task_files import read_task_file
from cmux_team.store.task_store import TaskStore

SOURCE_HEADING = "## Where this task came from"
# Looking for reworded items compares each new item with each vanished one. Past this, it is not tried.
MAX_COMPARISONS = 40_000


class Source(NamedTuple):
    """Written as `path#key`, or `path#scope::key`."""

    path: str
    scope: str
    key: str

    def __str__(self) -> str:
        return f"{self.path}#{self.scope}::{self.key}" if self.scope else f"{self.path}#{self.key}"

    @classmethod
    def parse(cls, text: str) -> "Source":
        path, _, fragment = text.rpartition("#")
        scope, _, key = fragment.rpartition("::")
        return cls(path, scope, key)

    @property
    def label(self) -> str:
        return self.key.rpartition("/")[0]

    @property
    def words(self) -> str:
        """Empty where the key is an id."""
        return self.key.rpartition("/")[2] if "/" in self.key else ""


def path_in(root: Path, path: Path) -> str:
    text = str(path.relative_to(root) if path.is_relative_to(root) else path)
    return text.encode(errors="replace").decode()


def sources_of(backlog: Backlog, root: Path) -> dict[Item, Source]:
    """Items that share a key are told apart by a count."""
    stdin = f"stdin:{words_key(backlog.title)}".removesuffix(":")
    path = path_in(root, backlog.path) if backlog.path else stdin
    seen: Counter[str] = Counter()
    sources = {}
    for item in backlog.items:
        key = _escape(item.key)
        seen[key] += 1
        sources[item] = Source(path, _escape(backlog.scope), key if seen[key] == 1 else f"{key}~{seen[key]}")
    return sources


def _escape(text: str) -> str:
    return text.replace("#", "%23").replace("::", "%3A%3A").encode(errors="replace").decode()


class Matcher:
    """Pairs items with tasks. Each task is given to one item at most."""

    def __init__(self, store: TaskStore) -> None:
        self._store = store
        self._unmatched: dict[str, dict[str, tuple[Source, TaskEntry]]] = defaultdict(
            dict
        )  # by path, then id
        for entry in store.entries.values():
            if "#" in entry.task.source:
                source = Source.parse(entry.task.source)
                self._unmatched[source.path][entry.id] = source, entry
        self._gone = [path for path in self._unmatched if not (store.team.repository / path).exists()]
        self._details_of = cache(self._read_details)
        self.tasks: dict[Item, TaskEntry] = {}

    def match(self, backlog: Backlog, sources: dict[Item, Source]) -> None:
        """From the surest sign to the weakest."""
        if not sources:
            return
        path = next(iter(sources.values())).path
        everywhere = list(self._unmatched)
        self._match_by(sources, [path], lambda source, title: (source.scope, source.key))
        if backlog.has_global_keys:
            self._match_by(sources, everywhere, lambda source, title: source.key)
            return
        # It was renumbered, or moved to another section.
        self._match_by(sources, [path], lambda source, title: (source.scope, source.words or title))
        # The file was moved, or one of the two imports read standard input.
        self._match_moved(sources, self._gone if backlog.path else everywhere)
        if backlog.path:  # standard input may hold another list each time
            self._match_reworded(sources)

    def vanished(self, sources: dict[Item, Source]) -> list[TaskEntry]:
        """The tasks from this file whose items are no longer in it."""
        places = {(source.path, source.scope) for source in sources.values()}
        return [
            entry
            for path, scope in places
            for old, entry in self._unmatched[path].values()
            if old.scope == scope
        ]

    def _match_by(
        self, sources: dict[Item, Source], paths: Sequence[str], sign: Callable[[Source, str], object]
    ) -> None:
        waiting = defaultdict(list)
        for path in paths:
            for source, entry in self._unmatched[path].values():
                waiting[sign(source, entry.task.title)].append(entry)
        for item, source in sources.items():
            if item not in self.tasks and (entries := waiting.get(sign(source, item.task.title))):
                self._pair(item, entries.pop(0))

    def _match_moved(self, sources: dict[Item, Source], paths: Sequence[str]) -> None:
        """Two features may both have `Phase 1: Setup`, so most tasks must be the same, in their text too."""
        items = {source.key: item for item, source in sources.items() if item not in self.tasks}
        for path in paths:
            old = list(self._unmatched[path].values())
            same = sum(
                source.key in items and self._is_same(items[source.key], entry) for source, entry in old
            )
            if 2 * same > len(old):
                self._match_by(sources, [path], lambda source, title: (source.scope, source.key))

    def _is_same(self, item: Item, entry: TaskEntry) -> bool:
        ours, theirs = _details(item.body), self._details_of(entry.file)
        return item.task.title == entry.task.title and (not theirs or _overlap(ours, theirs) > 0.5)

    def _match_reworded(self, sources: dict[Item, Source]) -> None:
        new = [item for item, source in sources.items() if item not in self.tasks and source.words]
        old = self.vanished(sources)
        if not 0 < len(new) * len(old) <= MAX_COMPARISONS:
            return
        details = [_details(item.body) for item in new]
        scores = [
            (score, index, entry)
            for entry in old
            for index, item in enumerate(new)
            if (score := self._likeness(details[index], sources[item], entry))
        ]
        for _, index, entry in sorted(scores, key=lambda each: -each[0]):
            is_free = entry.id in self._unmatched[Source.parse(entry.task.source).path]
            if is_free and new[index] not in self.tasks:
                self._pair(new[index], entry)

    def _likeness(self, ours: set[str], source: Source, entry: TaskEntry) -> float:
        """Above 0 if the item is probably this task in other words.

        Taking new work for a task that has started would lose that work, so this needs more proof.
        """
        old = Source.parse(entry.task.source)
        shared = _overlap(ours, self._details_of(entry.file))
        if shared > 0.5:
            return 1 + shared
        if re.findall(r"\d+", old.words) != re.findall(r"\d+", source.words):
            return 0
        needed = 0.93
        if entry.status is Status.DRAFT:
            needed = 0.7 if old.label == source.label else 0.8
        words = SequenceMatcher(None, old.words, source.words)
        return words.ratio() if words.quick_ratio() >= needed and words.ratio() >= needed else 0

    def _read_details(self, file: str) -> set[str]:
        try:
            return _details(read_task_file(self._store.team, file).body.partition(SOURCE_HEADING)[0])
        except TeamError:
            return set()

    def _pair(self, item: Item, entry: TaskEntry) -> None:
        self.tasks[item] = entry
        del self._unmatched[Source.parse(entry.task.source).path][entry.id]


def _overlap(ours: set[str], theirs: set[str]) -> float:
    return len(ours & theirs) / len(ours | theirs) if ours else 0


def _details(body: str) -> set[str]:
    """A body's lines without headings, ticks and numbering, which may change while the work does not."""
    lines = [line for line in body.split("\n") if not line.startswith(("#", "Listed under: "))]
    return {fold(re.sub(r"\[.\]|^[\W\d]+", "", line)) for line in lines} - {""}
