"""Brings the board up to date with task files that people added, edited, moved or removed."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from msgspec.structs import replace

from cmux_team.errors import TeamError, ToolError
from cmux_team.model.ids import format_id
from cmux_team.model.task import MAX_OPEN_TASKS, Status, Task, TaskEntry
from cmux_team.model.wait import AttentionKind, Wait
from cmux_team.store.files import atomic_write, file_signature
from cmux_team.store.legacy_typescript import latest_summary
from cmux_team.store.task_files import is_task_file, list_task_files, read_task_file
from cmux_team.store.task_store import TaskStore
from cmux_team.store.team import FORMAT, Team, git_folder

GIT_IS_SLOW = 5.0
ACCEPT_FROM_GIT = "Its `accept` command changed through git. Read the command, then make it ready again."
INHERITED = "Left unfinished by the TypeScript cmux-team, so it waits as a draft."


def read_tasks(team: Team, *, thorough: bool = False) -> TaskStore:
    """Only a `thorough` reading looks at the files of finished tasks."""
    intake = _Reconciler(team, thorough)
    # A team that the original left is not written to until a command changes something.
    if intake.changed and team.is_migrated:
        with suppress(OSError), edit_tasks(team, thorough=thorough) as store:  # reading needs no free disk
            return store
    return intake.store


@contextmanager
def edit_tasks(team: Team, *, thorough: bool = False) -> Iterator[TaskStore]:
    """The board, under the team's lock. It is saved if the block ends well."""
    with team.lock():
        intake = _Reconciler(team, thorough)
        before = team.state_file.read_bytes() if intake.store.signature else None
        yield intake.store
        if (after := intake.store.encode()) != before:
            intake.store.save(after)
        if not team.is_migrated:
            atomic_write(team.format_file, f"{FORMAT}\n")
        if not team.initialized_marker.exists():
            team.initialized_marker.touch()


class _Reconciler:
    def __init__(self, team: Team, thorough: bool) -> None:
        self.team, self.store = team, TaskStore(team)
        # Files that are older than our state were not written for this team to run.
        self.is_first = not (self.store.signature and team.is_migrated)
        self.changed = self.is_first
        self.names = set(list_task_files(team))
        self.asking: list[tuple[TaskEntry, str]] = []
        self.accept_changes: list[tuple[TaskEntry, Task]] = []  # each with the task as it was
        self.known = known = {entry.file: entry for entry in self.store.entries.values() if entry.file}
        watched = [entry for entry in known.values() if thorough or entry.is_open]
        edited = [
            e.file
            for e in watched
            if e.file in self.names and file_signature(f"{team.tasks}/{e.file}") != e.signature
        ]
        new = sorted(filter(is_task_file, self.names - known.keys()))
        if edited or new:
            self._take_in(edited + new)
        if self.asking:
            self._make_ready()
        for entry, previous in self.accept_changes:
            self._review_accept(entry, previous)
        self._note_missing()

    def _take_in(self, names: list[str]) -> None:
        self.room = self.store.room()
        self.store.unread = names
        found = filter(None, (self._read(name, self.known.get(name)) for name in names))
        number = 0
        for name, seen, task in sorted(found, key=lambda item: not item[2].id):  # those with ids go first
            entry = self.known.get(name)
            if not (task.id or entry):
                number = (number or self.store.next_number() - 1) + 1
            try:
                self._enter(
                    name, seen, replace(task, id=task.id or (entry.id if entry else format_id(number)))
                )
            except TeamError as error:
                self._refuse(entry, error)

    def _read(self, name: str, entry: TaskEntry | None) -> tuple[str, str, Task] | None:
        try:
            seen = file_signature(self.team.tasks / name)  # before reading, so that a later edit shows as one
            return name, seen, read_task_file(self.team, name).task
        except TeamError as error:
            self._refuse(entry, error)
            return None

    def _refuse(self, entry: TaskEntry | None, error: TeamError) -> None:
        if not entry:
            self.store.problems.append(str(error))
        elif entry.is_open:
            self.store.held[entry.id] = Wait(str(error), AttentionKind.FILE)

    def _enter(self, name: str, seen: str, task: Task) -> None:
        entry = self.store.entries.get(task.id) or self._new_entry(name, task)
        if entry.file != name:
            self._rename(entry, name, task)
        said = entry.task.status
        if entry.status is Status.READY and task.accept != entry.task.accept:
            self.accept_changes.append((entry, entry.task))
        entry.task, entry.file, entry.signature, entry.edited_at = task, name, seen, _saved_at(seen)
        self.changed = True
        if self.is_first or task.status == said:
            return
        if task.status == Status.READY and entry.status is Status.DRAFT:
            self.asking.append((entry, said))
        elif task.status == Status.DRAFT and entry.status is Status.READY:
            entry.move(Status.DRAFT)

    def _new_entry(self, name: str, task: Task) -> TaskEntry:
        ran_before = latest_summary(self.team, name) is not None
        if self.room <= 0 and not ran_before:
            raise TeamError(f"{self.team.tasks / name} is past the limit of {MAX_OPEN_TASKS:,} open tasks.")
        self.room -= 1
        entry = TaskEntry(Status.CLOSED if ran_before else Status.DRAFT, file=name)
        self.store.entries[task.id] = entry
        self._release(name, entry)
        return entry

    def _release(self, name: str, owner: TaskEntry) -> None:
        """A file whose id was edited is another task from now on."""
        previous = self.known.get(name)
        if previous and previous is not owner:
            previous.file = ""

    def _rename(self, entry: TaskEntry, name: str, task: Task) -> None:
        path = self.team.tasks / name
        is_another = bool(entry.task.title) and entry.task.title != task.title
        remedy = (
            f"Give it a free id, such as {format_id(self.store.next_number())}, in its name and its `id:`."
        )
        if entry.file in self.names:
            raise TeamError(f"{path} has id {task.id}, and so has {self.team.tasks / entry.file}. {remedy}")
        if is_another and entry.status not in (Status.DRAFT, Status.READY):
            raise TeamError(f"{path} has id {task.id}, which was {entry.task.title!r}. {remedy}")
        if not entry.task.title and entry.status in (Status.READY, Status.ASSIGNED):
            entry.status, entry.journal = Status.DRAFT, INHERITED
        elif is_another and entry.status is Status.READY:
            entry.move(Status.DRAFT, "Its file was replaced by another with the same id.")
        self._release(name, entry)

    def _make_ready(self) -> None:
        """Grant `status: ready` to what a person wrote here, and not to what git brought."""
        brought = _brought_by_git(self.team)
        for entry, said in self.asking:
            if brought is None:
                entry.signature, entry.task = "", replace(entry.task, status=said)  # ask again next time
                if time.time() - entry.edited_at > GIT_IS_SLOW:
                    remedy = f"Let git finish, or run `cmux-team update-task {entry.id} --ready`."
                    self.store.problems.append(f"{entry.path} says ready, but git is busy here. {remedy}")
            elif entry.file in brought:
                entry.journal = "Its file arrived through git, so it waits as a draft."
            else:
                entry.move(Status.READY)

    def _review_accept(self, entry: TaskEntry, previous: Task) -> None:
        """A command that came through git must not run until a person has seen it."""
        if entry.status is not Status.READY:
            return
        brought = _brought_by_git(self.team)
        if brought is None:
            entry.signature, entry.task = "", previous  # ask again next time
            self.store.held[entry.id] = Wait("git to finish writing its file")
        elif entry.file in brought or entry.task.accept == _staged_accept(self.team, entry.file):
            entry.move(Status.DRAFT, ACCEPT_FROM_GIT)

    def _note_missing(self) -> None:
        for entry in self.store.entries.values():
            if entry.is_open and entry.file not in self.names:
                if not entry.task.title:  # the original's, with no file
                    entry.status = Status.DRAFT
                self.store.missing.add(entry.id)
                if entry.status is not Status.DRAFT:
                    way_out = "abort" if entry.status is Status.ASSIGNED else "delete"
                    remedy = f"Restore it, or run `cmux-team {way_out}-task {entry.id}`."
                    self.store.held[entry.id] = Wait(
                        f"Its file {entry.path} is gone. {remedy}", AttentionKind.FILE
                    )


def _saved_at(seen: str) -> float:
    return int(seen.rpartition("-")[2] or 0) / 1e9


def _staged_accept(team: Team, name: str) -> object:
    """The `accept` in git's index, if any. A person may have edited another line since git wrote it."""
    from cmux_team.store import front_matter
    from cmux_team.system.git import Git

    staged = Git(team.tasks).run("cat-file", "blob", f":./{name}").out
    try:
        text = staged.removeprefix("\ufeff").replace("\r\n", "\n")
        return front_matter.parse(text, name).fields.get("accept") or None
    except TeamError:
        return None


def _brought_by_git(team: Team) -> set[str] | None:
    """The task files that are as git has them, or None while git is still writing."""
    from cmux_team.system.git import Git

    folder = git_folder(team.repository)
    if not folder.exists():
        return set()
    if (folder / "index.lock").exists():
        return None
    try:
        git = Git(team.tasks)
        conflicted = git.paths("ls-files", "--unmerged")
        edited = set() if conflicted else set(git.paths("ls-files", "--modified"))
        return set(git.paths("ls-files", "--cached")) - edited
    except ToolError:
        return None
