"""The `Upstream` of a base: the remote branch that `git pull` would use for it."""

from typing import NamedTuple

from anyio import to_thread

from cmux_team.errors import TeamError, ToolError
from cmux_team.model.text import last_lines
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
        self._git = Git(team.repository)

    @in_thread
    def name(self, base: str) -> str:
        return self._tracking(base).local_ref.removeprefix("refs/remotes/")

    async def fetch(self, base: str) -> str | None:
        return await to_thread.run_sync(self._fetch, base, abandon_on_cancel=True)  # an abort need not wait

    @in_thread
    def contains(self, commit: str, base: str) -> bool:
        return self._git.contains(commit, f"refs/heads/{base}")

    @in_thread
    def push(self, base: str) -> None:
        remote, remote_ref, _ = self._tracking(base)
        refspec = f"refs/heads/{base}:{remote_ref}"
        self._call_remote("push", "--quiet", "--no-follow-tags", "--", remote, refspec, timeout=PUSH_TIMEOUT)

    def _fetch(self, base: str) -> str | None:
        remote, remote_ref, local_ref = self._tracking(base)
        options = ("--quiet", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules")
        self._call_remote(
            "fetch", *options, "--", remote, f"+{remote_ref}:{local_ref}", timeout=FETCH_TIMEOUT
        )
        return self._git.resolve(local_ref)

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
