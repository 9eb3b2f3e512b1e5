"""Which repository on GitHub this is, and the git remote that leads there."""

import re
from pathlib import Path
from typing import NamedTuple

from cmux_team.errors import TeamError, ToolError
from cmux_team.model.settings import Settings
from cmux_team.model.text import last_lines
from cmux_team.store.team import Team
from cmux_team.system.gh import PUBLIC_HOST
from cmux_team.system.git import Git

PUSH_TIMEOUT = 600.0  # a pre-push hook may run the tests
_ADDRESS = re.compile(
    r"(?:(?:\w+://)?(?:[^@/]+@)?(\w[\w.-]*)(?::\d+(?=/))?[:/])?([\w-]+)/([\w.-]+?)(?:\.git)?/?", re.ASCII
)
_PUBLIC_ALIAS = re.compile(r"(?:ssh\.|www\.)?github(?:\.com)?(?:[-_]\w+)?")  # as people name it for ssh


class Repo(NamedTuple):
    host: str
    owner: str
    name: str

    def __str__(self) -> str:
        return f"{self.owner}/{self.name}"


def parse_repo(text: str) -> Repo | None:
    """From `owner/name`, `host/owner/name`, or a URL that git or a browser would take."""
    if not (match := _ADDRESS.fullmatch(text.strip().lower())):
        return None
    return Repo(
        PUBLIC_HOST if not match[1] or _PUBLIC_ALIAS.fullmatch(match[1]) else match[1], match[2], match[3]
    )


class Remote:
    """Every method blocks on git, and most on the network."""

    def __init__(self, team: Team, settings: Settings) -> None:
        self.team, self.git = team, Git(team.repository)
        lines = (self.git.query("config", "--get-regexp", r"^remote\..*\.url$") or "").splitlines()
        urls = {key[len("remote.") : -len(".url")]: url for key, url in (x.split(" ", 1) for x in lines)}
        repos = {name: parse_repo(url) if ":" in url else None for name, url in urls.items()}
        self.repo = _choose_repo(settings, repos.get("origin"))
        self.name = next((name for name, repo in repos.items() if repo == self.repo), "origin")

    def fetch(self, branch: str) -> str | None:
        """The commit that a branch is at there. No ref moves, which could fail a person's own `git pull`."""
        ref = f"refs/heads/{branch}"
        listed = self._reach(self.git, "ls-remote", "--", self.name, ref)
        tip = next((line.split()[0] for line in listed.splitlines() if line.split()[1] == ref), None)
        if tip and not self.git.run("rev-list", "--quiet", "--objects", tip, "--not", "--all").ok:
            options = ("--quiet", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules")
            self._reach(self.git, "fetch", *options, "--refmap=", "--", self.name, ref)
        return tip

    def track(self, branch: str, tip: str) -> None:
        """So that `git status` does not call a branch ahead that has only followed the remote."""
        self.git.run("update-ref", f"refs/remotes/{self.name}/{branch}", tip)

    def push(self, worktree: Path, commit: str, branch: str, *, replacing: str | None) -> None:
        """Only if the branch is still where we saw it. From the worktree, so that hooks see the work."""
        ref = f"refs/heads/{branch}"
        options = ("--quiet", "--no-follow-tags", f"--force-with-lease={ref}:{replacing or ''}")
        self._reach(Git(worktree), "push", *options, "--", self.name, f"{commit}:{ref}")

    def has(self, tip: str | None, commit: str, *, since: str = "") -> bool:
        """Whether `tip` holds a commit's work, as it is or as `git pull --rebase` has rewritten it."""
        if not (tip and self.git.resolve(f"{commit}^{{commit}}")):
            return False
        if self.git.contains(tip, commit):
            return True
        return "+" not in self.git("cherry", tip, commit, *([since] if since else []))

    def _reach(self, git: Git, *args: str) -> str:
        result = git.run(*args, timeout=PUSH_TIMEOUT if args[0] == "push" else 120)
        if not result.ok:
            raise ToolError(f"`git {args[0]}` failed for {self.name}:\n{last_lines(result.output, 8, 800)}")
        return result.out


def _choose_repo(settings: Settings, origin: Repo | None) -> Repo:
    """Any host but github.com has to be named, since `gh` would send it a token."""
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
