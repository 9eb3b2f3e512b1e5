"""Which skills a source offers: as a Claude Code marketplace, as a plugin, or as plain folders."""

import re
from pathlib import Path
from typing import NamedTuple, TypeVar

import msgspec

from cmux_team.errors import TeamError
from cmux_team.model.text import did_you_mean
from cmux_team.skills.discovery import skill_files
from cmux_team.skills.skill import MAX_FILE, skill_file
from cmux_team.skills.sources import Tree, fetch, is_url
from cmux_team.skills.tree import confined
from cmux_team.store.files import read_text

T = TypeVar("T")
OTHER_COMPONENTS = ("commands", "agents", "hooks", ".mcp.json")


class Offer(NamedTuple):
    tree: Tree
    plugin: str | None
    locations: list[Path]
    notes: list[str]


class _Elsewhere(msgspec.Struct):
    source: str
    repo: str = ""
    url: str = ""
    path: str = "."
    ref: str | None = None
    sha: str | None = None


class _Plugin(msgspec.Struct):
    name: str = ""
    source: str | _Elsewhere = "./"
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


def offer(tree: Tree, plugin: str | None, scratch: Path) -> Offer:
    if marketplace := _manifest(tree, tree.root, "marketplace.json", _Marketplace):
        entry = _chosen(marketplace, plugin)
        if isinstance(entry.source, _Elsewhere):
            tree = _fetch_plugin(entry.name, entry.source, tree, scratch)
            return _plugin_offer(tree, tree.root / entry.source.path, entry)
        under = "." if entry.source.startswith(".") else marketplace.metadata.plugin_root
        return _plugin_offer(tree, tree.root / under / entry.source, entry)
    manifest = _manifest(tree, tree.root, "plugin.json", _Plugin)
    if plugin and not (manifest and manifest.name == plugin):
        raise TeamError("This source has no .claude-plugin/marketplace.json. Leave --plugin out.")
    if manifest:
        return _plugin_offer(tree, tree.root, _Plugin())
    hidden = [] if skill_file(tree.root) else [".agents/skills", ".claude/skills", ".team/skills"]
    return _search(tree, None, [tree.root / path for path in (".", *hidden)], [])


def _chosen(marketplace: _Marketplace, name: str | None) -> _Plugin:
    plugins = {plugin.name: plugin for plugin in marketplace.plugins}
    if name is None and len(plugins) == 1:
        return marketplace.plugins[0]
    if name is None:
        raise TeamError(f"This is a marketplace. Add --plugin with one of: {', '.join(plugins) or 'none'}.")
    if name not in plugins:
        raise TeamError(f"This marketplace has no plugin {name!r}.{did_you_mean(name, plugins)}")
    return plugins[name]


def _fetch_plugin(name: str, where: _Elsewhere, marketplace: Tree, scratch: Path) -> Tree:
    if where.source not in ("github", "url", "git-subdir"):
        raise TeamError(
            f"The plugin {name} has a source of the kind `{where.source}`, which is not supported. "
            "Get its files yourself, and add that folder."
        )
    url = where.repo if where.source == "github" else where.url
    if re.fullmatch(r"\w[\w.-]*/[\w.-]+", url):
        url = f"github:{url}"
    if not is_url(url) or url.startswith("file://"):
        if marketplace.is_remote:
            raise TeamError(f"The plugin {name} points to {url!r} on this machine, which is refused.")
        url = url if is_url(url) else str(marketplace.root / url)
    return fetch(url, where.sha or where.ref, scratch)


def _plugin_offer(tree: Tree, folder: Path, entry: _Plugin) -> Offer:
    folder = confined(folder, tree.root)
    manifest = _manifest(tree, folder, "plugin.json", _Plugin) if entry.strict else None
    paths = [*entry.skill_paths, *(manifest.skill_paths if manifest else [])]
    # Plugins that share the top of a marketplace are told apart by their lists alone.
    if not (entry.skill_paths and folder == tree.root and isinstance(entry.source, str)):
        paths.append("." if skill_file(folder) and not (folder / "skills").is_dir() else "skills")
    missing = [path for path in paths if path != "skills" and not confined(folder / path, tree.root).is_dir()]
    notes = [f"The plugin lists {path}, which is not a folder." for path in missing]
    if others := [name for name in OTHER_COMPONENTS if (folder / name).exists()]:
        notes.append(f"Only skills are installed, and not the plugin's {', '.join(others)}.")
    return _search(tree, entry.name or None, [folder / path for path in paths], notes)


def _search(tree: Tree, plugin: str | None, places: list[Path], notes: list[str]) -> Offer:
    skipped: list[str] = []
    locations = [file for place in places for file in skill_files(confined(place, tree.root), skipped)]
    distinct = {confined(location, tree.root): location for location in reversed(locations)}
    # A repository has many folders that were never meant as skills.
    notes += [reason for reason in skipped if "/skills/" in reason or not locations]
    return Offer(tree, plugin, sorted(distinct.values()), notes)


def _manifest(tree: Tree, folder: Path, name: str, kind: type[T]) -> T | None:
    file = folder / ".claude-plugin" / name
    if not confined(file, tree.root).is_file():
        return None
    try:
        return msgspec.json.decode(read_text(file, 8 * MAX_FILE), type=kind)
    except (msgspec.DecodeError, RecursionError) as error:
        raise TeamError(f"The source's .claude-plugin/{name} is not valid: {error}.") from None
