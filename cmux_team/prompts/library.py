"""Finds a project's `.agent/climpt/` folder, and reads its profiles."""

import re
from pathlib import Path
from typing import Any, NamedTuple

from cmux_team.errors import TeamError
from cmux_team.model.text import did_you_mean
from cmux_team.prompts.messages import template_folders
from cmux_team.prompts.template import DEFAULT, safe_name
from cmux_team.store.files import read_text
from cmux_team.store.front_matter import MAX_HEADER, read_fields
from cmux_team.store.team import Team, find_repository, nearest_team

FOLDER = ".agent/climpt"
CLIMPT = "climpt"  # the agent whose profiles are named by their c1 alone
MESSAGES = "team"  # the profile of the manager's own messages


class WordRule(NamedTuple):
    """Which words a profile accepts as c2, or as c3."""

    pattern: str = ""
    message: str = ""


class PromptProfile(NamedTuple):
    name: str
    agent: str
    folders: list[Path]
    working_dir: Path
    schema_dir: str = "schema"
    destination_prefix: str = ""
    rules: tuple[WordRule, WordRule] = (WordRule(), WordRule())
    file: Path | None = None

    @property
    def c1(self) -> str:
        return self.name if self.agent in (CLIMPT, MESSAGES) else self.name.removeprefix(f"{self.agent}-")

    def word_error(self, c2: str, c3: str) -> str | None:
        """Why the profile does not accept these words. None if it does."""
        for word, (pattern, message) in zip((c2, c3), self.rules, strict=True):
            if not re.search(pattern, word):
                cause = message or f"The profile {self.name} does not accept {word!r}."
                return f"{cause} Choose a word that matches {pattern}, or widen that pattern in {self.file}."
        return None


class Library(NamedTuple):
    """The folder that holds `.agent/`, and the team whose messages it can show."""

    root: Path
    team: Team | None = None

    @property
    def folder(self) -> Path:
        return self.root / FOLDER

    @property
    def config(self) -> Path:
        return self.folder / "config"

    @property
    def prompts(self) -> Path:
        return self.folder / "prompts"

    def profile_names(self) -> list[str]:
        names = {file.name.removesuffix("-app.yml") for file in self.config.glob("*-app.yml")}
        if (self.config / "app.yml").exists():
            names.add(DEFAULT)
        # A folder of prompts needs no settings. It is a c1 only if the files are two levels below it.
        names |= {folder.name for folder in self.prompts.glob("[!.]*") if any(folder.glob("*/*/f_*.md"))}
        return sorted(names)

    def profile(self, name: str) -> PromptProfile:
        safe_name(name, "a profile")
        prefixes = [f"{name}-", ""] if name == DEFAULT else [f"{name}-"]
        for prefix in prefixes:
            app = self.config / f"{prefix}app.yml"
            if app.is_file():
                return _load_profile(self, name, app, self.config / f"{prefix}user.yml")
        if (self.prompts / name).is_dir():
            return PromptProfile(name, CLIMPT, [self.prompts / name], self.folder, f"schema/{name}")
        if name == MESSAGES:
            return PromptProfile(name, MESSAGES, template_folders(self.team), self.folder)
        remedy = did_you_mean(name, self.profile_names()) or " `cmux-team prompt init` makes a first one."
        raise TeamError(
            f"There is no profile {name!r}.{remedy} These were tried:"
            f"\n  {self.config / name}-app.yml\n  {self.prompts / name}/"
        )


def profile_name(agent: str, c1: str) -> str:
    return c1 if agent in (CLIMPT, MESSAGES) else f"{agent}-{c1}"


def find_library(start: Path | None = None) -> Library:
    """Find the prompts: the nearest in this repository, or else the team's, or else the user's own."""
    here = (start or Path.cwd()).resolve()
    team = nearest_team(here)
    top = find_repository(here) or here.anchor
    roots = [folder for folder in (here, *here.parents) if folder.is_relative_to(top)]
    if team:
        roots.append(team.root)
    roots.append(Path.home())
    for root in roots:
        if (root / FOLDER).is_dir():
            return Library(root, team)
    return Library(here, team)


def _load_profile(library: Library, name: str, app: Path, user: Path) -> PromptProfile:
    layers = {file: read_fields(read_text(file, MAX_HEADER), file) for file in (user, app) if file.is_file()}

    def setting(path: str) -> str:
        for file, fields in layers.items():  # user.yml comes first, so it overrides app.yml
            if text := _lookup(fields, path, file):
                return text
        return ""

    def rule(kind: str) -> WordRule:
        found = WordRule(setting(f"params.two.{kind}.pattern"), setting(f"params.two.{kind}.errorMessage"))
        try:
            re.compile(found.pattern)
        except re.error as error:
            raise TeamError(f"{next(iter(layers))}: the {kind} pattern is not valid ({error}).") from None
        return found

    working_dir = library.root / (setting("working_dir") or FOLDER)
    return PromptProfile(
        name=name,
        agent=working_dir.name if name.startswith(f"{working_dir.name}-") else CLIMPT,
        folders=[working_dir / (setting("app_prompt.base_dir") or f"prompts/{name}")],
        working_dir=working_dir,
        schema_dir=setting("app_schema.base_dir") or f"schema/{name}",
        destination_prefix=setting("options.destination.prefix"),
        rules=(rule("directiveType"), rule("layerType")),
        file=next(iter(layers)),
    )


def _lookup(fields: dict[str, Any], path: str, file: Path) -> str:
    value: Any = fields
    for key in path.split("."):
        if not isinstance(value, dict):
            raise TeamError(f"{file}: `{key}` of `{path}` must be an indented `{key}: ...` line.")
        if not (value := value.get(key)):
            return ""
    if not isinstance(value, str):
        raise TeamError(f"{file}: `{path}` must be text. Put it in quotes.")
    return value
