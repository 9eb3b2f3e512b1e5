"""A source of skills: fetches it without running any of it, finds its skills, and copies their files."""

import hashlib
import os
import re
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

import msgspec

from cmux_team.errors import TeamError
from cmux_team.model.text import did_you_mean, last_lines, slug
from cmux_team.skills.discovery import skill_files
from cmux_team.skills.skill import IGNORED_NAMES, MAX_FILE, files_under, skill_file
from cmux_team.store.files import read_text
from cmux_team.store.team import find_repository
from cmux_team.system.git import Git

MAX_ENTRIES = 10_000
MAX_BYTES = 200 * 1024 * 1024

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

T = TypeVar("T")
OTHER_COMPONENTS = ("commands", "agents", "hooks", ".mcp.json")


def resolve_inside(path: Path, boundary: Path) -> Path:
    """Resolve links in `path`. The result must be inside `boundary`, and not in its `.git`."""
    real = Path(os.path.realpath(path))
    root = boundary.resolve()
    if not real.is_relative_to(root) or ".git" in (part.lower() for part in real.relative_to(root).parts):
        shown = os.path.relpath(path, boundary)
        raise TeamError(f"{shown} leads out of {boundary.name}, to {real}. Put a copy in its place.")
    return real


def copy_skill(folder: Path, target: Path, boundary: Path) -> None:
    """Copy a skill as plain files. A link within `boundary` is replaced by its target."""
    size = 0
    for count, (source, destination) in enumerate(_walk(folder, target, boundary, ()), 1):
        size += source.stat().st_size
        if count > MAX_ENTRIES or size > MAX_BYTES:
            limits = f"{MAX_ENTRIES:,} files and {MAX_BYTES // 2**20} MB"
            raise TeamError(f"{folder.name} is over the limits of {limits}. Remove what it does not need.")
        if source.is_dir():
            destination.mkdir()
        else:
            shutil.copyfile(source, destination)
            is_executable = source.stat().st_mode & stat.S_IXUSR
            destination.chmod(0o755 if is_executable else 0o644)


def digest(folder: Path) -> str:
    checksum = hashlib.sha256()
    for path in files_under(folder):
        content = (folder / path).read_bytes() if (folder / path).is_file() else b""
        content = content.replace(b"\r\n", b"\n")  # git may convert line endings, which is not an edit
        checksum.update(os.fsencode(path) + b"\0" + hashlib.sha256(content).digest())
    return checksum.hexdigest()


def _walk(
    path: Path, target: Path, boundary: Path, ancestors: tuple[Path, ...]
) -> Iterator[tuple[Path, Path]]:
    real = resolve_inside(path, boundary)
    if real in ancestors or not (os.path.isdir(real) or os.path.isfile(real)):
        raise TeamError(f"{os.path.relpath(path, boundary)} is a loop, a broken link or a device. Remove it.")
    yield real, target
    for name in sorted(os.listdir(real)) if real.is_dir() else []:
        if name not in IGNORED_NAMES and name.lower() != ".git":
            yield from _walk(path / name, target / name, boundary, (*ancestors, real))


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
    """The URL without its token, which must not appear in the lock file or in a message."""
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
    """The folder that a path stands for. People often give that of a SKILL.md or a manifest."""
    if path.name.lower() == "skill.md":
        return path.parent
    return path.parent.parent if path.parent.name == ".claude-plugin" else path


class SourceSkills(NamedTuple):
    source: SourceFolder
    plugin: str | None
    locations: list[Path]
    notes: list[str]


class _ExternalSource(msgspec.Struct):
    """Where a plugin is, if it is not in the marketplace's own repository."""

    source: str
    repo: str = ""
    url: str = ""
    path: str = "."
    ref: str | None = None
    sha: str | None = None


class _Plugin(msgspec.Struct):
    name: str = ""
    source: str | _ExternalSource = "./"
    skills: str | list[str] = []
    strict: bool = True

    @property
    def skill_paths(self) -> list[str]:
        return [self.skills] if isinstance(self.skills, str) else self.skills


class _Metadata(msgspec.Struct, rename="camel"):
    plugin_root: str = "."


class _Marketplace(msgspec.Struct):
    plugins: list[_Plugin]
    metadata: _Metadata = msgspec.field(default_factory=_Metadata)


def skills_in(source: SourceFolder, plugin: str | None, scratch: Path) -> SourceSkills:
    if marketplace := _read_manifest(source, source.root, "marketplace.json", _Marketplace):
        entry = _choose_plugin(marketplace, plugin)
        if isinstance(entry.source, _ExternalSource):
            source = _fetch_plugin(entry.name, entry.source, source, scratch)
            return _plugin_skills(source, source.root / entry.source.path, entry)
        parent = "." if entry.source.startswith(".") else marketplace.metadata.plugin_root
        return _plugin_skills(source, source.root / parent / entry.source, entry)
    manifest = _read_manifest(source, source.root, "plugin.json", _Plugin)
    if plugin and not (manifest and manifest.name == plugin):
        raise TeamError("This source has no .claude-plugin/marketplace.json. Leave --plugin out.")
    if manifest:
        return _plugin_skills(source, source.root, _Plugin())
    hidden = [] if skill_file(source.root) else [".agents/skills", ".claude/skills", ".team/skills"]
    return _search(source, None, [source.root / path for path in (".", *hidden)], [])


def _choose_plugin(marketplace: _Marketplace, name: str | None) -> _Plugin:
    plugins = {plugin.name: plugin for plugin in marketplace.plugins}
    if name is None and len(plugins) == 1:
        return marketplace.plugins[0]
    if name is None:
        raise TeamError(f"This is a marketplace. Add --plugin with one of: {', '.join(plugins) or 'none'}.")
    if name not in plugins:
        raise TeamError(f"This marketplace has no plugin {name!r}.{did_you_mean(name, plugins)}")
    return plugins[name]


def _fetch_plugin(
    name: str, external: _ExternalSource, marketplace: SourceFolder, scratch: Path
) -> SourceFolder:
    if external.source not in ("github", "url", "git-subdir"):
        raise TeamError(
            f"The plugin {name} has a source of the kind `{external.source}`, which is not supported. "
            "Get its files yourself, and add that folder."
        )
    url = external.repo if external.source == "github" else external.url
    if re.fullmatch(r"\w[\w.-]*/[\w.-]+", url):
        url = f"github:{url}"
    if not is_url(url) or url.startswith("file://"):
        if marketplace.is_remote:
            raise TeamError(f"The plugin {name} points to {url!r} on this machine, which is refused.")
        url = url if is_url(url) else str(marketplace.root / url)
    return fetch(url, external.sha or external.ref, scratch)


def _plugin_skills(source: SourceFolder, folder: Path, entry: _Plugin) -> SourceSkills:
    folder = resolve_inside(folder, source.root)
    manifest = _read_manifest(source, folder, "plugin.json", _Plugin) if entry.strict else None
    paths = [*entry.skill_paths, *(manifest.skill_paths if manifest else [])]
    # Several plugins can share a marketplace's root folder. Each then has only the skills that it lists.
    shares_root = folder == source.root and isinstance(entry.source, str)
    if not (shares_root and entry.skill_paths):
        is_single_skill = skill_file(folder) and not (folder / "skills").is_dir()
        paths.append("." if is_single_skill else "skills")
    missing = [
        path for path in paths if path != "skills" and not resolve_inside(folder / path, source.root).is_dir()
    ]
    notes = [f"The plugin lists {path}, which is not a folder." for path in missing]
    if others := [name for name in OTHER_COMPONENTS if (folder / name).exists()]:
        notes.append(f"Only skills are installed, and not the plugin's {', '.join(others)}.")
    return _search(source, entry.name or None, [folder / path for path in paths], notes)


def _search(source: SourceFolder, plugin: str | None, places: list[Path], notes: list[str]) -> SourceSkills:
    skipped: dict[Path, str] = {}
    locations = [
        file for place in places for file in skill_files(resolve_inside(place, source.root), skipped)
    ]
    distinct = {resolve_inside(location, source.root): location for location in reversed(locations)}
    # Most folders of a repository are not meant to be skills, so do not warn about them all.
    notes += [reason for path, reason in skipped.items() if "skills" in path.parent.parts or not locations]
    return SourceSkills(source, plugin, sorted(distinct.values()), notes)


def _read_manifest(source: SourceFolder, folder: Path, name: str, model: type[T]) -> T | None:
    file = folder / ".claude-plugin" / name
    if not resolve_inside(file, source.root).is_file():
        return None
    try:
        return msgspec.json.decode(read_text(file, 8 * MAX_FILE), type=model)
    except (msgspec.DecodeError, RecursionError) as error:
        raise TeamError(f"The source's .claude-plugin/{name} is not valid: {error}.") from None
