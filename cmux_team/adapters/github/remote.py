"""Finds the project's repository on GitHub, and keeps branches in step with it, losing nobody's commits."""

import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from cmux_team.adapters.workspace.repository import move_base
from cmux_team.errors import TeamError, ToolError
from cmux_team.model.candidate import Candidate, CheckoutBlocked
from cmux_team.model.run import Run
from cmux_team.model.settings import Settings
from cmux_team.model.text import last_lines
from cmux_team.store.github import edit_sync_state, read_sync_state
from cmux_team.store.team import Team
from cmux_team.system.gh import PUBLIC_HOST
from cmux_team.system.git import Git

FETCH_TIMEOUT = 120.0
PUSH_TIMEOUT = 600.0  # a pre-push hook may run the tests
_ADDRESS = re.compile(
    r"(?:(?:\w+://)?(?:[^@/]+@)?(\w[\w.-]*)(?::\d+(?=/))?[:/])?([\w-]+)/([\w.-]+?)(?:\.git)?/?", re.ASCII
)
_PUBLIC_ALIAS = re.compile(r"(?:ssh\.|www\.)?github(?:\.com)?(?:[-_]\w+)?")  # common SSH aliases


class Repo(NamedTuple):
    host: str
    owner: str
    name: str

    def __str__(self) -> str:
        return f"{self.owner}/{self.name}"


def parse_repo(text: str) -> Repo | None:
    """Read a repository from `owner/name`, `host/owner/name`, or a URL that git or a browser would take."""
    match = _ADDRESS.fullmatch(text.strip().lower())
    if not match:
        return None
    host, owner, name = match.groups()
    if not host or _PUBLIC_ALIAS.fullmatch(host):
        host = PUBLIC_HOST
    return Repo(host, owner, name)


class Remote:
    """The git remote on GitHub. Every method blocks on git, and most on the network."""

    def __init__(self, team: Team, settings: Settings) -> None:
        self.team = team
        self.git = Git(team.repository)
        repos = _repos_by_remote(self.git)
        self.repo = _choose_repo(settings, repos.get("origin"))
        self.name = next((name for name, repo in repos.items() if repo == self.repo), "origin")

    def fetch(self, branch: str) -> str | None:
        """Fetch a remote branch and return its commit. No ref is updated: that could break a `git pull`."""
        ref = f"refs/heads/{branch}"
        listing = self._run_network_command(self.git, "ls-remote", "--", self.name, ref)
        tips = {name: commit for commit, name in map(str.split, listing.splitlines())}
        tip = tips.get(ref)
        if not tip:
            return None
        has_all_objects = self.git.run("rev-list", "--quiet", "--objects", tip, "--not", "--all").ok
        if not has_all_objects:
            options = ("--quiet", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules")
            self._run_network_command(self.git, "fetch", *options, "--refmap=", "--", self.name, ref)
        return tip

    def track(self, branch: str, tip: str) -> None:
        """Update the remote-tracking branch. Otherwise `git status` says that the local branch is ahead."""
        self.git.run("update-ref", f"refs/remotes/{self.name}/{branch}", tip)

    def push(self, worktree: Path, commit: str, branch: str, *, replacing: str | None) -> None:
        """Push if the remote branch is still at `replacing`. It runs in the worktree, for pre-push hooks."""
        ref = f"refs/heads/{branch}"
        options = ("--quiet", "--no-follow-tags", f"--force-with-lease={ref}:{replacing or ''}")
        self._run_network_command(Git(worktree), "push", *options, "--", self.name, f"{commit}:{ref}")

    def has(self, tip: str | None, commit: str, *, since: str = "") -> bool:
        """Whether `tip` contains the commit, or the copy of it that `git pull --rebase` makes."""
        if not (tip and self.git.resolve(f"{commit}^{{commit}}")):
            return False
        if self.git.contains(tip, commit):
            return True
        limit = [since] if since else []
        return "+" not in self.git("cherry", tip, commit, *limit)  # `+` marks a commit with no copy in `tip`

    def _run_network_command(self, git: Git, *args: str) -> str:
        timeout = PUSH_TIMEOUT if args[0] == "push" else FETCH_TIMEOUT
        result = git.run(*args, timeout=timeout)
        if not result.ok:
            raise ToolError(f"`git {args[0]}` failed for {self.name}:\n{last_lines(result.output, 8, 800)}")
        return result.out


def _repos_by_remote(git: Git) -> dict[str, Repo | None]:
    config = git.query("config", "--get-regexp", r"^remote\..*\.url$") or ""
    repos = {}
    for line in config.splitlines():
        key, _, url = line.partition(" ")
        name = key.removeprefix("remote.").removesuffix(".url")
        repos[name] = parse_repo(url) if ":" in url else None  # without a colon it is a local path
    return repos


def _choose_repo(settings: Settings, origin: Repo | None) -> Repo:
    """Choose the repository.

    A host other than github.com must be in the settings, as `gh` sends it a token.
    """
    remedy = 'Set "github": {"repo": "owner/name"} in .team/team.json.'
    if named := settings.github and settings.github.repo:
        if repo := parse_repo(named):
            return repo
        raise TeamError(f"{named!r} does not name a repository on GitHub. {remedy}")
    if origin and origin.host == PUBLIC_HOST:
        return origin
    if origin:
        raise TeamError(
            f"The remote `origin` is on {origin.host}. If that is GitHub Enterprise, set "
            f'"github": {{"repo": "{origin.host}/{origin}"}} in .team/team.json. '
            f'If it is your SSH alias for {PUBLIC_HOST}, set "github": {{"repo": "{origin}"}}.'
        )
    raise TeamError(f"This repository has no remote `origin` on {PUBLIC_HOST}. {remedy}")


def push(remote: Remote, run: Run, candidate: Candidate, settings: Settings) -> str | None:
    """Put the candidate on the remote. If others have pushed there, returns their commit to merge first."""
    head, tip = candidate.head, remote.fetch(run.branch)
    pushed_by_us = read_sync_state(remote.team).pushed.get(run.branch, [])
    if tip and tip not in pushed_by_us and not remote.git.contains(head, tip):
        if pushed_by_us or run.pull_request:
            return tip
        raise TeamError(f"{remote.name} has a branch {run.branch} that is not this task's. Rename it there.")
    if tip != head and not remote.has(remote.fetch(run.base), candidate.base):
        raise TeamError(
            f"{run.base} has commits that {remote.name} lacks, and the pull request would publish them. "
            f"Run `git push {remote.name} {run.base}`, or take them off it and run "
            f"`cmux-team restart-task {run.id} --fresh`."
        )
    if head not in pushed_by_us:
        with edit_sync_state(remote.team) as state:
            state.pushed[run.branch] = [*pushed_by_us, head]
    if tip != head:
        # In the worktree a pre-push hook would run the agents' files, and a push cannot be sandboxed.
        folder = remote.team.repository if settings.sandbox else Path(run.worktree)
        remote.push(folder, head, run.branch, replacing=tip)
    return None


def fast_forward_base(git: Git, run: Run, tip: str) -> bool:
    """Move the local base to the remote's, as a landing would. False if it still lacks that commit."""
    local = git("rev-parse", f"refs/heads/{run.base}")
    if git.contains(local, tip):
        return True
    with suppress(CheckoutBlocked):
        return git.contains(tip, local) and move_base(git, run, local, tip)
    return False


def keep_unmerged(remote: Remote, run: Run, head: str, merged: str) -> str:
    """A pull request can be merged while its lead is still changing it. Returns the branch with the rest."""
    git = remote.git
    if git.resolve(f"{merged}^{{commit}}"):
        is_merged = git.contains(merged, head)
    else:  # somebody added to it, and it was merged before we saw that
        is_merged = head in read_sync_state(remote.team).pushed.get(run.branch, [])
    if is_merged:
        return ""
    branch = f"{run.branch}-unmerged"
    git("update-ref", f"refs/heads/{branch}", head)
    return branch
