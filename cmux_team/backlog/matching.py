"""Finds the task that an earlier import made from an item. A task's `source` is the link between them.

To take a new item for an old task loses work, which is worse than a duplicate. So an item that is only
similar may stand for a draft, and never for a task that is ready, has started or has ended.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from difflib import SequenceMatcher
from functools import cache
from pathlib import Path
from typing import NamedTuple

from cmux_team.backlog import formats, outline
from cmux_team.backlog.item import Backlog, Item, ItemState, is_list_name, words_key
from cmux_team.errors import TeamError
from cmux_team.model.task import Status, TaskEntry
from cmux_team.store.task_store import TaskStore

SOURCE_HEADING = "## Where this task came from"
# Looking for reworded items compares each new item with each vanished one. Past this, it is not tried.
MAX_COMPARISONS = 40_000


class Source(NamedTuple):
    """Where an item is. It is written as `path#key`, or `path#scope::key`."""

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
    def section(self) -> str:
        """The item's number, or the words of the heading above it."""
        return self.key.rpartition("/")[0]

    @property
    def words(self) -> str:
        """The item's own words. They are empty where the key is an id."""
        return self.key.rpartition("/")[2] if "/" in self.key else ""


def path_in(root: Path, path: Path) -> str:
    text = str(path.relative_to(root) if path.is_relative_to(root) else path)
    return text.encode(errors="replace").decode()


def is_editable(entry: TaskEntry) -> bool:
    """Whether the task is a draft that has never started."""
    return entry.status is Status.DRAFT and not entry.assigned_at


def as_read_before(backlog: Backlog, store: TaskStore) -> Backlog:
    """Read a Markdown file at the level that its tasks were made at, so that no work is filed twice."""
    if not backlog.path or backlog.format not in outline.FORMATS:
        return backlog
    path = path_in(store.team.repository, backlog.path)
    sources = (Source.parse(entry.task.source) for entry in store.listed())
    filed = {source.words for source in sources if source.path == path}

    def count_filed(reading: Backlog) -> int:
        return len(filed & {source.words for source in _sources(reading, store.team.repository).values()})

    readings = [backlog]
    if 2 * count_filed(backlog) < len(filed):
        for format_name in outline.FORMATS:
            with suppress(TeamError):
                readings += formats.read_path(backlog.path, format_name)
    best = max(readings, key=count_filed)
    if best is not backlog:
        best.warnings.append(
            f"{backlog.path} was read as {best.format}, like the tasks that it already has. "
            f"To read it as {backlog.format}, delete those."
        )
    return best


class Matcher:
    """Pairs items with tasks. Each task is given to one item at most."""

    def __init__(self, store: TaskStore, backlogs: Sequence[Backlog]) -> None:
        self._store = store
        self.sources = {backlog: _sources(backlog, store.team.repository) for backlog in backlogs}
        self.tasks: dict[Item, TaskEntry] = {}
        self._unmatched: dict[str, dict[str, TaskEntry]] = defaultdict(dict)  # by path, then by id
        for entry in store.entries.values():
            if "#" in entry.task.source:
                self._unmatched[_source(entry).path][entry.id] = entry
        self._missing_paths = [
            path for path in self._unmatched if not (store.team.repository / path).exists()
        ]
        self._body_of = cache(self._read_body)
        for backlog in backlogs:
            if backlog.items:
                self._match(backlog)

    def vanished(self, backlog: Backlog) -> list[TaskEntry]:
        """The tasks from this backlog whose items are no longer in it."""
        places = {(source.path, source.scope) for source in self.sources[backlog].values()}
        return [
            entry
            for path, scope in places
            for entry in self._unmatched[path].values()
            if _source(entry).scope == scope
        ]

    def _match(self, backlog: Backlog) -> None:
        """Go from the surest sign to the weakest."""
        sources = self.sources[backlog]
        here, everywhere = [sources[backlog.items[0]].path], list(self._unmatched)
        if backlog.has_global_keys:
            self._match_by(backlog, here + everywhere, lambda source, title: source.key)
            return
        keys = Counter(item.key for item in backlog.items)
        self._match_same_text(backlog, [item for item in backlog.items if keys[item.key] > 1])
        self._match_by(backlog, here, _scope_and_key)
        self._match_same_text(backlog, backlog.items)
        # The item was renumbered, or moved to another section.
        self._match_by(backlog, here, lambda source, title: (source.scope, source.words or title))
        # The file was moved, or one of the two imports read standard input.
        self._match_moved(backlog, self._missing_paths if backlog.path else everywhere)
        if backlog.path:  # standard input may hold another list each time
            self._match_similar(backlog)

    def _match_by(
        self, backlog: Backlog, paths: Iterable[str], sign: Callable[[Source, str], Hashable]
    ) -> None:
        """Pair an item with a task where `sign` gives the same for their sources and titles."""
        sources = self.sources[backlog]
        sections = {source.section for source in sources.values()}
        waiting = defaultdict(list)
        for path in dict.fromkeys(paths):
            for entry in self._unmatched[path].values():
                waiting[sign(_source(entry), entry.task.title)].append(entry)
        for item, source in sources.items():
            entries = [] if item in self.tasks else waiting[sign(source, item.task.title)]
            # Where the same words have been filed again, the item is the later task.
            for entry in sorted(
                entries, key=lambda entry: (_source(entry).path != source.path, -int(entry.id))
            ):
                if not self._is_new_work(item, source, entry, sections):
                    entries.remove(entry)
                    self._pair(item, entry)
                    break

    def _is_new_work(self, item: Item, source: Source, entry: TaskEntry, sections: set[str]) -> bool:
        """Whether an item asks for other work than the task did, although their words are the same."""
        if is_editable(entry) or item.state is not ItemState.OPEN or not source.words:
            return False
        old, new = _source(entry).section, source.section
        are_subjects = not any(
            is_list_name(each) or not re.search(r"[^\W\d]{2}", each) for each in (old, new)
        )
        if old != new and are_subjects and (old in sections or source.words.count("-") < 3):
            return True  # `Add tests` under `API` is not `Add tests` under `CLI`
        if entry.status is not Status.CLOSED:
            return False
        before, now = _details(self._body_of(entry.id)), _details(item.body)
        has_new_box = any(_line_key(text) in now - before for _, text in item.open_boxes)
        return has_new_box or bool(before and now and before.isdisjoint(now))

    def _match_same_text(self, backlog: Backlog, items: Sequence[Item]) -> None:
        """Pair an item with the task that has its whole text, if no other item has that text too."""

        def text(title: str, body: str) -> tuple[str, ...]:
            whole = body if backlog.format in outline.FORMATS else f"{title}\n{body}"
            return tuple(filter(None, map(_line_key, whole.split("\n"))))

        by_text = defaultdict(list)
        for item in items:
            if item not in self.tasks and self.sources[backlog][item].words:
                by_text[text(item.task.title, item.body)].append(item)
        for entry in reversed(self.vanished(backlog) if by_text else []):
            if len(found := by_text.pop(text(entry.task.title, self._body_of(entry.id)), [])) == 1:
                self._pair(found[0], entry)

    def _match_moved(self, backlog: Backlog, paths: Sequence[str]) -> None:
        """Two features may both have `Phase 1: Setup`, so most tasks must be the same, in their text too."""
        items = {source.key: item for item, source in self.sources[backlog].items() if item not in self.tasks}
        for path in paths:
            old = list(self._unmatched[path].values())
            same = sum(
                self._is_same(items[key], entry) for entry in old if (key := _source(entry).key) in items
            )
            if 2 * same > len(old):
                self._match_by(backlog, [path], _scope_and_key)

    def _is_same(self, item: Item, entry: TaskEntry) -> bool:
        before = _details(self._body_of(entry.id))
        return item.task.title == entry.task.title and (
            not before or _overlap(_details(item.body), before) > 0.5
        )

    def _match_similar(self, backlog: Backlog) -> None:
        sources = self.sources[backlog]
        new = [item for item, source in sources.items() if item not in self.tasks and source.words]
        old = self.vanished(backlog)
        if len(new) * len(old) > MAX_COMPARISONS:
            return
        details = {item: _details(item.body) for item in new}
        scores = []
        for entry in old if new else []:
            before = _details(self._body_of(entry.id))
            scores += [
                (self._similarity(backlog, item, entry, _overlap(details[item], before)), item, entry)
                for item in new
            ]
        for score, item, entry in sorted(scores, key=lambda each: -each[0]):
            if score and item not in self.tasks and entry.id in self._unmatched[_source(entry).path]:
                self._pair(item, entry)

    def _similarity(self, backlog: Backlog, item: Item, entry: TaskEntry, shared: float) -> float:
        """A score above 0 if the item is probably this task in other words. `shared` is their overlap."""
        if shared == 1 and backlog.format == "speckit":
            return 2  # its lines have ids and are the work, so only the phase's name has changed
        if not is_editable(entry):
            return 0
        if shared > 0.5:
            return 1 + shared
        old, new = _source(entry), self.sources[backlog][item]
        if re.findall(r"\d+", old.words) != re.findall(r"\d+", new.words):
            return 0
        needed = 0.7 if old.section == new.section else 0.8
        words = SequenceMatcher(None, old.words, new.words)
        return words.ratio() if words.quick_ratio() >= needed and words.ratio() >= needed else 0

    def _read_body(self, task_id: str) -> str:
        try:
            return self._store.file(self._store[task_id]).body.partition(SOURCE_HEADING)[0]
        except TeamError:
            return ""

    def _pair(self, item: Item, entry: TaskEntry) -> None:
        self.tasks[item] = entry
        del self._unmatched[_source(entry).path][entry.id]


def _sources(backlog: Backlog, root: Path) -> dict[Item, Source]:
    """Items that share a key are told apart by a count.

    Finished ones count first, so that a chore that is written above its ticked copy is a new item.
    """
    stdin = f"stdin:{words_key(backlog.title)}".removesuffix(":")
    path = path_in(root, backlog.path) if backlog.path else stdin
    seen: Counter[str] = Counter()
    keys = {}
    for item in sorted(backlog.items, key=lambda item: item.state is ItemState.OPEN):
        seen[key := _escape(item.key)] += 1
        keys[item] = key if seen[key] == 1 else f"{key}~{seen[key]}"
    return {item: Source(path, _escape(backlog.scope), keys[item]) for item in backlog.items}


def _escape(text: str) -> str:
    return text.replace("#", "%23").replace("::", "%3A%3A").encode(errors="replace").decode()


def _source(entry: TaskEntry) -> Source:
    return Source.parse(entry.task.source)


def _scope_and_key(source: Source, title: str) -> tuple[str, str]:
    return source.scope, source.key


def _overlap(ours: set[str], theirs: set[str]) -> float:
    return len(ours & theirs) / len(ours | theirs) if ours else 0


def _line_key(line: str) -> str:
    """A line's words, without its tick and its number, which may change while the work does not."""
    return words_key(re.sub(r"^[\W\d]*?\[.?\]\W*(?:T?\d[\d.-]*[.):]? )?", "", line))


def _details(body: str) -> set[str]:
    """The lines of a body that describe the work, without its headings."""
    lines = [line for line in body.split("\n") if not line.startswith(("#", "Listed under: "))]
    return set(map(_line_key, lines)) - {""}
