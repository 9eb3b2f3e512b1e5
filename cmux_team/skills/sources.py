"""Finds or fetches a source of skills (a folder or a git repository) without running any of its code."""

import re
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from cmux_team.errors import TeamError
from cmux_team.model.text import last_lines, slug
from cmux_team.skills.files import digest
from cmux_team.store.team import find_repository
from cmux_team.system.git import Git

FETCH_TIMEOUT = 600.0
SUPPORTED = "Use a folder, a git URL or github:OWNER/REPO."

_GIT_URL = re.compile(r"(?:https?|ssh|git|file)://|[\w.-]+@[\w.-]+:")
_UNSUPPORTED = {
    "An npm package": r"npm:|@[\w-]+/",
    "An archive": r".*\.(?:zip|tar|tar\.\w+|tgz|skill)$",
    "A single file on the web": r"https?://.*\.(?:json|md)$",
}
_SAFE_GIT_CONFIG = (
    "core.fsmonitor=false",
    "core.autocrlf=false",
    "submodule.recurse=false",
    "protocol.ext.allow=never",
)


class SourceFolder(NamedTuple):
    """A source's files. `commit` is set when they were fetched."""

    root: Path
    commit: str | None = None
    is_remote: bool = False


def commits_of(source: SourceFolder, folders: list[Path], scratch: Path) -> list[str | None]:
    """The commit of each folder. A local folder has one only if its files equal those in HEAD.

    We compare it with a fetched copy, since `git status` would run the filters in the source's own config.
    """
    if not source.commit and (repository := find_repository(source.root)):
        with suppress(TeamError):  # it may have no commit yet
            head = fetch(str(repository), None, scratch)
            copies = {folder: head.root / folder.relative_to(repository) for folder in folders}
            return [head.commit if digest(folder) == digest(copies[folder]) else None for folder in folders]
    return [source.commit for _ in folders]


def is_url(source: str) -> bool:
    return bool(_GIT_URL.match(source)) or source.startswith("github:")


def without_password(source: str) -> str:
    """A token in a URL must not appear in the lock file or in a message."""
    return re.sub(r"(https?://)[^/\s]*@", r"\1", source)


def resolve_source(source: str, ref: str | None, base: Path, scratch: Path) -> SourceFolder:
    """Use a local folder in place, unless `ref` names a commit of it. A relative path starts at `base`."""
    folder = (base / Path(source).expanduser()).resolve()
    if not is_url(source) and folder.exists():
        folder = _source_root(folder)
    if not is_url(source) and folder.is_dir():
        is_bare = (folder / "HEAD").is_file() and (folder / "objects").is_dir()
        return fetch(str(folder), ref, scratch) if ref or is_bare else SourceFolder(folder)
    for kind, pattern in _UNSUPPORTED.items():
        if re.match(pattern, source):
            raise TeamError(f"{kind} is not a supported kind of source. {SUPPORTED}")
    if is_url(source):
        return fetch(source, ref, scratch)
    if scheme := re.match(r"[\w+.-]+::?", source):
        raise TeamError(f"`{scheme[0]}` is not a supported kind of source. {SUPPORTED}")
    raise TeamError(f"There is no folder {source}. {SUPPORTED}")


def fetch(url: str, ref: str | None, scratch: Path) -> SourceFolder:
    """One commit of a repository: `ref` is a branch, a tag or a commit."""
    url = re.sub(r"^github:(.+?)(?:\.git)?$", r"https://github.com/\1.git", url)
    if ref and not re.fullmatch(r"\w[\w./+@-]*", ref):
        raise TeamError(f"{ref!r} is not the name of a branch, a tag or a commit.")
    # Name the folder after the repository: a skill at its root that has no `name` gets the folder's name.
    name = slug(Path(url).name.removesuffix(".git"), "skill")
    root = Path(tempfile.mkdtemp(dir=scratch), name)
    root.mkdir()
    git = Git(root, *_SAFE_GIT_CONFIG, hooks=False)
    git("init", "--quiet", "--template=")
    fetched = git.run("fetch", "--depth=1", "--", url, ref or "HEAD", timeout=FETCH_TIMEOUT)
    commit = git.resolve("FETCH_HEAD^{commit}") if fetched.ok else None
    if not commit and ref and re.fullmatch("[0-9a-f]{7,64}", ref):  # a short hash cannot be fetched
        git.run("fetch", "--tags", "--", url, "+refs/heads/*:refs/remotes/all/*", timeout=FETCH_TIMEOUT)
        commit = git.resolve(f"{ref}^{{commit}}")
    if not commit:
        cause = f"Cannot fetch {ref or 'HEAD'} from {url}. Check both.\n{last_lines(fetched.err, 5)}"
        raise TeamError(without_password(cause))
    git("checkout", "--quiet", "--detach", commit)
    return SourceFolder(root.resolve(), commit, is_remote=not url.startswith(("/", "file://")))


def _source_root(path: Path) -> Path:
    """People often give the path of a SKILL.md or a manifest, and mean the folder."""
    if path.name.lower() == "skill.md":
        return path.parent
    return path.parent.parent if path.parent.name == ".claude-plugin" else path
