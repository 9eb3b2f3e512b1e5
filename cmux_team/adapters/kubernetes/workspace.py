"""Keeps the workspace in an agent's pod and the task's worktree on this machine the same.

The worktree is the one that counts: the manager commits, merges and checks from there. It goes to the pod
before a turn if it has changed, and the pod's work comes back after every turn.
"""

import hashlib
import os
import re
import subprocess
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from anyio import to_thread
from msgspec import Struct

from cmux_team.adapters.kubernetes.cluster import Cluster
from cmux_team.adapters.kubernetes.manifest import job_manifest
from cmux_team.adapters.kubernetes.pod import Pod, archive_for_pod, copies_to_send, copy_entries, read_archive
from cmux_team.adapters.workspace.commits import working_tree
from cmux_team.adapters.workspace.worktree import Worktree
from cmux_team.errors import ExecutorError, TeamError
from cmux_team.model.agent import Copy
from cmux_team.model.job import Step
from cmux_team.model.run import Run
from cmux_team.model.settings import Settings
from cmux_team.model.text import last_lines
from cmux_team.store.files import atomic_write, locked, read_or_none, write_record
from cmux_team.store.links import own_folders
from cmux_team.store.live import LiveTeam
from cmux_team.store.runs import run_folder
from cmux_team.store.team import Team, common_git_folder, git_folder

DEADLINE_SECONDS = 24 * 3600
MAX_TEAM_FILE = 5 * 1024 * 1024
MAX_TEAM_FILES = 2000
_STATE = re.compile(rb"([0-9a-f]{40,64}) ([0-9a-f]{40,64}) (merging)?\n")
_IDENTITY = ("-c", "user.name=cmux-team", "-c", "user.email=cmux-team@localhost")
# What an agent may write under `.team/`. The summary and the logs are the manager's.
_AGENTS_FILE = re.compile(r"output/(?!summary\.md)[\w-][\w.-]*\.md|(specs|artifacts)(/[^/.\n][^/\n]*)+")


class _Shared(Struct):
    """What both sides had after the last exchange."""

    pod: str = ""
    head: str = ""
    tree: str = ""  # with the uncommitted edits
    snapshot: str = ""  # a commit of that tree
    is_merging: bool = False
    is_set_up: bool = False
    team_files: dict[str, str] = {}  # checksums, by the name below `.team/`


class PodWorkspace:
    def __init__(self, team: Team, settings: Settings, run: Run, copy: Copy | None) -> None:
        self._team, self._settings, self._run, self._copy = team, settings, run, copy
        self._record = run_folder(team, run.id) / (f"{copy}-pod.json" if copy else "pod.json")

    @property
    def pod_name(self) -> str:
        return self._read_record().pod

    async def open(self, live: LiveTeam, *, is_first_launch: bool) -> None:
        """Start its pod unless that runs, bring it up to date, and run `setup` there once."""
        cluster, run = Cluster(self._team, self._settings.executor), self._run
        content = ("agents", str(self._copy), run.history[:1])
        manifest = job_manifest(
            self._team, self._settings, run.id, content=content, deadline=DEADLINE_SECONDS
        )
        pod = await cluster.start(manifest)
        try:
            await self.send(pod)
            if self._settings.teardown:
                await pod.owe_teardown(self._settings.teardown)
            if not self._settings.setup or self._read_record().is_set_up:
                return
            setup = await pod.run_command(live, run, Step("setup", self._settings.setup), key="setup")
            if setup.failure and is_first_launch:  # later it may be the agent's own to fix
                await cluster.delete(pod.job_name)
                raise TeamError(f"`setup` {setup.failure} in its pod:\n{last_lines(setup.output, 12)}")
            async with self._exchange(pod) as shared:
                await pod.finish_setup()
                shared.is_set_up = True
        except ExecutorError as error:
            raise await cluster.explain(pod, error) from None

    async def send(self, pod: Pod) -> None:
        """Send the pod only what has changed here, since another agent may be at work there."""
        async with self._exchange(pod) as shared:
            entries, commits = await to_thread.run_sync(self._what_to_send, shared)
            with archive_for_pod(entries) as archive:
                await pod.call("put_workspace", *commits, stdin=archive)

    async def fetch(self, pod: Pod) -> None:
        async with self._exchange(pod) as shared:
            files = read_archive(await pod.call("get_workspace", shared.snapshot))
            if self._copy is not Copy.REVIEW:  # a Reviewer's edits never land
                await to_thread.run_sync(self._take_work, shared, files)
            await to_thread.run_sync(self._take_team_files, shared, files)

    @asynccontextmanager
    async def _exchange(self, pod: Pod) -> AsyncIterator[_Shared]:
        """Hold the lock that the manager and all panes share.

        The record changes only if the block succeeds.
        """
        lock = locked(self._record.with_suffix(".lock"))
        await to_thread.run_sync(lock.__enter__)
        try:
            shared = self._read_record()
            shared = shared if shared.pod == pod.name else _Shared(pod.name)
            yield shared
            await to_thread.run_sync(write_record, self._record, shared)
        finally:
            lock.__exit__(None, None, None)

    def _read_record(self) -> _Shared:
        return read_or_none(self._record, _Shared) or _Shared()

    def _worktree(self) -> Worktree:
        return Worktree(self._team, self._run, self._copy)

    # To the pod.

    def _what_to_send(self, shared: _Shared) -> tuple[dict[str, bytes | Path], list[str]]:
        worktree, files = self._worktree(), self._team_files()
        entries: dict[str, bytes | Path] = {}
        arguments = []
        now = (worktree.head(), working_tree(worktree)[0], worktree.is_merging)
        if now != (shared.head, shared.tree, shared.is_merging):
            shared.head, shared.tree, shared.is_merging = now
            shared.team_files = {}  # the pod starts that folder anew
            arguments = self._add_commits(worktree, shared, entries)
        checksums = {name: _checksum(data) for name, data in files.items()}
        for name, _ in checksums.items() - shared.team_files.items():
            entries[f"files/.team/{name}"] = files[name]
        entries["deleted"] = os.fsencode(
            "".join(f"{name}\n" for name in shared.team_files.keys() - files.keys())
        )
        shared.team_files = checksums
        return entries, arguments

    def _add_commits(
        self, worktree: Worktree, shared: _Shared, entries: dict[str, bytes | Path]
    ) -> list[str]:
        """Add the commits that the pod lacks, and return the arguments of `put_workspace`."""
        git, run, team, base = worktree.repository, self._run, self._team, worktree.base_sha()
        known = [f"^{shared.snapshot}"] if shared.snapshot else []
        shared.snapshot = git(
            *_IDENTITY, "commit-tree", "--no-gpg-sign", "-p", shared.head, "-m.", shared.tree
        )
        merge_head = worktree.git("rev-parse", "MERGE_HEAD") if shared.is_merging else ""
        wanted = "\n".join([shared.snapshot, base, *filter(None, [merge_head]), *known, ""])
        entries["pack"] = _git_with_bytes(
            team.repository, "pack-objects", "-q", "--revs", "--stdout", stdin=wanted.encode()
        )
        if (shallow := common_git_folder(team.repository) / "shallow").exists():
            entries["shallow"] = shallow
        entries |= copy_entries(team, copies_to_send(team, self._settings), worktree.path)
        hash_name = "sha1" if len(base) == 40 else "sha256"
        return [run.branch, shared.head, shared.snapshot, run.base, base, merge_head, hash_name]

    def _team_files(self) -> dict[str, bytes]:
        files = {}
        for prefix, folder in self._team_folders().items():
            for path in folder.rglob("*"):
                name = f"{prefix}/{path.relative_to(folder)}"
                is_wanted = _AGENTS_FILE.fullmatch(name) or name == "output/change.diff"
                if is_wanted and path.is_file() and path.stat().st_size <= MAX_TEAM_FILE:
                    files[name] = path.read_bytes()
        return files

    def _team_folders(self) -> dict[str, Path]:
        folders = own_folders(self._team, self._worktree().output_name)
        return dict(zip(("output", "artifacts", "specs"), folders, strict=True))

    # From the pod. Nothing that it sends is trusted.

    def _take_work(self, shared: _Shared, files: dict[str, bytes]) -> None:
        worktree, state = self._worktree(), _STATE.fullmatch(files.get(".git/state", b""))
        if not state:
            raise ExecutorError("Its pod did not say which commit it is on.")
        head, snapshot, is_merging = state[1].decode(), state[2].decode(), bool(state[3])
        _git_with_bytes(
            self._team.repository, "unpack-objects", "-q", "--strict", stdin=files.get(".git/pack", b"")
        )
        # As a patch, since `git apply` writes nothing outside the worktree, nor through a link.
        compare = ("diff-tree", "-p", "--binary", shared.snapshot, snapshot, "--", ".", ":!.team")
        if patch := _git_with_bytes(self._team.repository, *compare, stdin=b""):
            atomic_write(patch_file := git_folder(worktree.path) / "pod.patch", patch, durable=False)
            worktree.git("apply", "--whitespace=nowarn", str(patch_file))
        if head != worktree.head() or (worktree.is_merging and not is_merging):
            with worktree.without_symlinks():
                worktree.git("reset", "--quiet", "--mixed", head)
        shared.head, shared.tree, shared.is_merging = head, working_tree(worktree)[0], worktree.is_merging
        shared.snapshot = snapshot

    def _take_team_files(self, shared: _Shared, files: dict[str, bytes]) -> None:
        for path, data in list(files.items())[:MAX_TEAM_FILES]:
            name = path.removeprefix(".team/")
            is_changed = shared.team_files.get(name) != _checksum(data)
            if is_changed and _AGENTS_FILE.fullmatch(name) and len(data) <= MAX_TEAM_FILE:
                prefix, _, rest = name.partition("/")
                atomic_write(self._team_folders()[prefix] / rest, data)
                shared.team_files[name] = _checksum(data)


def _checksum(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def _git_with_bytes(repository: Path, *args: str, stdin: bytes) -> bytes:
    """Run git on bytes, such as a pack. `Git` itself deals only in text."""
    done = subprocess.run(["git", *args], cwd=repository, input=stdin, capture_output=True, check=False)
    if done.returncode:
        raise ExecutorError(f"`git {args[0]}` failed: {last_lines(done.stderr.decode(errors='replace'), 3)}")
    return done.stdout
