"""Finds the skills in a source, which is a Claude Code marketplace, a plugin or plain folders."""

import re
from pathlib import Path
from typing import NamedTuple, TypeVar

import msgspec

from cmux_team.errors import TeamError
from cmux_team.model.text import did_you_mean
from cmux_team.skills.discovery import skill_files
from cmux_team.skills.files import resolve_inside
from cmux_team.skills.skill import MAX_FILE, skill_file
from cmux_team.skills.sources import SourceFolder, fetch, is_url
from cmux_team.store.files import read_text

T = TypeVar("T")
OTHER_COMPONENTS = ("commands", "agents", "hooks", ".mcp.json")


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
    skipped: list[str] = []
    locations = [
        file for place in places for file in skill_files(resolve_inside(place, source.root), skipped)
    ]
    distinct = {resolve_inside(location, source.root): location for location in reversed(locations)}
    # Most folders of a repository are not meant to be skills, so do not warn about them all.
    notes += [reason for reason in skipped if "/skills/" in reason or not locations]
    return SourceSkills(source, plugin, sorted(distinct.values()), notes)


def _read_manifest(source: SourceFolder, folder: Path, name: str, model: type[T]) -> T | None:
    file = folder / ".claude-plugin" / name
    if not resolve_inside(file, source.root).is_file():
        return None
    try:
        return msgspec.json.decode(read_text(file, 8 * MAX_FILE), type=model)
    except (msgspec.DecodeError, RecursionError) as error:
        raise TeamError(f"The source's .claude-plugin/{name} is not valid: {error}.") from None
