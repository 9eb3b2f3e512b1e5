"""The `Upstream` of a base: the remote branch that `git pull` would use for it."""

import shlex
import threading
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from anyio import to_thread

from cmux_team.errors import TeamError, ToolError
from cmux_team.model.text import last_lines, list_some
from cmux_team.store.files import atomic_write
from cmux_team.store.team import Team
from cmux_team.system.git import Git
from cmux_team.system.waiting import in_thread

FETCH_TIMEOUT = 60.0
PUSH_TIMEOUT = 1800.0  # a pre-push hook may run the tests


class _Tracking(NamedTuple):
    remote: str
    remote_ref: str
    local_ref: str  # the remote-tracking branch


class GitUpstream:
    def __init__(self, team: Team) -> None:
        self._team, self._git = team, Git(team.repository)
        self._lock = threading.Lock()

    @in_thread
    def name(self, base: str) -> str:
        return self._tracking(base).local_ref.removeprefix("refs/remotes/")

    async def fetch(self, base: str) -> str:
        return await to_thread.run_sync(self._fetch, base, abandon_on_cancel=True)  # an abort need not wait

    @in_thread
    def contains(self, theirs: str, revision: str) -> bool:
        return self._git.resolve(f"{revision}^{{commit}}") is not None and self._git.contains(
            theirs, revision
        )

    @in_thread
    def refuse_purged(self, base: str) -> None:
        self._refuse_purged(base, f"refs/heads/{base}")

    @in_thread
    def push(self, base: str, theirs: str) -> None:
        remote, remote_ref, _ = self._tracking(base)
        ours = self._git("rev-parse", f"refs/heads/{base}")
        self._refuse_purged(base, ours)
        if not self._git.contains(ours, theirs):
            raise ToolError(f"{base} was rewritten just before the push.")
        # So the push only adds commits. The lease stops it if a colleague has taken some away meanwhile.
        options = ("--quiet", "--no-follow-tags", f"--force-with-lease={remote_ref}:{theirs}")
        self._call_remote("push", *options, "--", remote, f"{ours}:{remote_ref}", timeout=PUSH_TIMEOUT)
        with self._lock:
            self._save_published(base, {ours, *self._published(base)})

    def _fetch(self, base: str) -> str:
        remote, remote_ref, local_ref = self._tracking(base)
        before = self._git.resolve(local_ref)
        options = ("--quiet", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules")
        self._call_remote(
            "fetch", *options, "--", remote, f"+{remote_ref}:{local_ref}", timeout=FETCH_TIMEOUT
        )
        with self._lock:
            theirs = self._git("rev-parse", "--verify", local_ref)
            seen = {*self._published(base), *self._reflog(local_ref), *filter(None, [before])}
            self._save_published(base, {theirs, *self._commits(seen, without=theirs)})
        return theirs

    # What a force-push has purged: commits that the upstream once had, and has no longer.

    def _refuse_purged(self, base: str, ours: str) -> None:
        theirs = self._tracking(base).local_ref  # by name, since a push of ours may be moving it
        if not (gone := set(self._commits(self._published(base), without=theirs))):
            return
        if purged := [commit for commit in self._commits({ours}, without=theirs) if commit in gone]:
            name = theirs.removeprefix("refs/remotes/")
            rebase = shlex.join(["git", "rebase", "--rebase-merges", "--onto", name, purged[0][:12], base])
            raise TeamError(
                f"A force-push took commits off {name} that {base} still has: "
                f"{list_some([commit[:9] for commit in purged])}. They are not pushed back.\n"
                f"To drop them here too, run `{rebase}`. To publish them again, push {base} yourself."
            )

    def _commits(self, tips: set[str], *, without: str) -> list[str]:
        """List the commits that these tips have and `without` lacks, newest first."""
        revisions = "".join(f"{revision}\n" for revision in (*tips, f"^{without}"))
        return self._git("rev-list", "--topo-order", "--ignore-missing", "--stdin", stdin=revisions).split()

    def _reflog(self, ref: str) -> list[str]:
        """What the user's own fetches have seen. A clone's first commit is logged only as an old value."""
        logged = self._git.run("rev-list", "--walk-reflogs", ref, "--").out.split()
        return (
            logged + self._git.run("rev-parse", "--verify", "--quiet", f"{ref}@{{{len(logged)}}}").out.split()
        )

    def _published(self, base: str) -> set[str]:
        """The upstream's last known commit, and all purged ones. A ref would keep them from `git gc`."""
        path = self._published_file(base)
        return set(path.read_text().split()) if path.exists() else set()

    def _save_published(self, base: str, commits: set[str]) -> None:
        if commits != self._published(base):
            atomic_write(self._published_file(base), "\n".join(sorted(commits)))

    def _published_file(self, base: str) -> Path:
        return self._team.run / "published" / quote(base, safe="")

    def _tracking(self, base: str) -> _Tracking:
        fields = "--format=%(upstream:remotename) %(upstream:remoteref) %(upstream)"
        found = self._git("for-each-ref", fields, f"refs/heads/{base}").split()
        if len(found) != len(_Tracking._fields) or found[0] == ".":  # a dot is this repository itself
            raise TeamError(f"It has no upstream. Run `git push --set-upstream origin {base}` once.")
        return _Tracking(*found)

    def _call_remote(self, *args: str, timeout: float) -> None:
        result = self._git.run(*args, timeout=timeout)
        if not result.ok:
            raise ToolError(f"`git {args[0]}` failed:\n{last_lines(result.output, 8, 800)}")
