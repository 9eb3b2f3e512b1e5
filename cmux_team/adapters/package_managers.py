"""What package managers need in a sandbox: their registries, and caches outside the user's home."""

import os
import re
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from cmux_team.store.team import Team, common_git_folder

# No code host is here: an agent that can reach one can push.
_PUBLIC_REGISTRIES = (
    *("pypi.org", "files.pythonhosted.org", "registry.npmjs.org", "registry.yarnpkg.com"),
    *("index.crates.io", "static.crates.io", "proxy.golang.org", "sum.golang.org"),
    *("rubygems.org", "index.rubygems.org", "repo.maven.apache.org", "repo1.maven.org"),
    *("plugins.gradle.org", "plugins-artifacts.gradle.org"),
)
_REGISTRY_VARIABLE = re.compile(
    r"(PIP|UV)_\w*INDEX(_URL)?|(NPM_CONFIG|YARN|YARN_NPM)_REGISTRY(_SERVER)?|GOPROXY|CARGO_REGISTRIES_\w+_INDEX",
    re.IGNORECASE,
)
_HOME_FILES = (
    *(".config/pip/pip.conf", ".pip/pip.conf", "Library/Application Support/pip/pip.conf"),
    *(".config/uv/uv.toml", ".npmrc", ".yarnrc.yml", ".cargo/config.toml", ".config/go/env"),
    *(".gemrc", ".bundle/config"),
)
_SYSTEM_FILES = ("/etc/pip.conf", "/etc/uv/uv.toml", "/etc/npmrc")
_PROJECT_FILES = (".npmrc", ".yarnrc.yml", "uv.toml", ".cargo/config.toml")
_FILE_VARIABLES = ("PIP_CONFIG_FILE", "UV_CONFIG_FILE", "NPM_CONFIG_USERCONFIG", "NPM_CONFIG_GLOBALCONFIG")
_URL_HOST = re.compile(r"https?://(?:[^/\s@]*@)?([\w.-]+(?::\d+)?)")
_LOCAL_HOST = re.compile(r"(localhost|[\d.]+)(:\d+)?")
_NOT_A_REGISTRY = re.compile(r"^\s*([#;]|(https?[-_]?)?proxy\b).*", re.MULTILINE | re.IGNORECASE)


class _Cache(NamedTuple):
    """A folder in the user's home that a tool writes, and the variable that moves it."""

    variable: str
    name: str
    is_shared: bool = True  # False if it holds what a checkout builds, or if its locks need one loopback
    usual: str = ""  # where it is in the user's home
    linked: tuple[str, ...] = ()  # globs of the settings and programs in there that the tool still needs


_CACHES = (
    _Cache("XDG_CACHE_HOME", "xdg", usual=".cache", linked=("ms-playwright/*-*", "puppeteer/*/*")),
    _Cache("PIP_CACHE_DIR", "pip"),
    _Cache("UV_CACHE_DIR", "uv"),
    _Cache("UV_PYTHON_INSTALL_DIR", "uv-python", usual=".local/share/uv/python", linked=("[!.]*",)),
    _Cache("POETRY_CACHE_DIR", "poetry"),
    _Cache("POETRY_VIRTUALENVS_PATH", "poetry", is_shared=False),
    _Cache("WORKON_HOME", "pipenv", is_shared=False),
    _Cache("HATCH_DATA_DIR", "hatch", is_shared=False),
    _Cache("npm_config_cache", "npm"),
    _Cache("pnpm_config_store_dir", "pnpm"),
    _Cache("PNPM_HOME", "pnpm-home"),
    _Cache("YARN_GLOBAL_FOLDER", "yarn"),
    _Cache("BUN_INSTALL_CACHE_DIR", "bun"),
    _Cache("GOCACHE", "go-build"),
    _Cache("GOPATH", "go"),
    _Cache("GOMODCACHE", "go/pkg/mod"),
    _Cache("CARGO_HOME", "cargo", usual=".cargo", linked=("config", "config.toml", "credentials*", "bin")),
    _Cache("BUNDLE_PATH", "bundle"),
    _Cache("BUNDLE_USER_CACHE", "bundle-cache"),
    _Cache("NUGET_PACKAGES", "nuget"),
    _Cache("BUILDX_CONFIG", "buildx"),
    _Cache("MAVEN_USER_HOME", "maven", is_shared=False, usual=".m2", linked=("wrapper/dists/*/*",)),
    _Cache(
        "GRADLE_USER_HOME",
        "gradle",
        is_shared=False,
        usual=".gradle",
        linked=("gradle.properties", "init.*", "jdks/*", "wrapper/dists/*/*/*"),
    ),
)
_CARGO_BUILD_KEYS = {"target-dir": "CARGO_TARGET_DIR", "build-dir": "CARGO_BUILD_BUILD_DIR"}


def registry_hosts(team: Team, env: Mapping[str, str]) -> list[str]:
    """The public registries, and those that this machine or the user's checkout is set up for.

    A host keeps its port, if its URL has one.
    """
    files = [
        *(Path.home() / name for name in _HOME_FILES),
        *(team.repository / name for name in _PROJECT_FILES),
        *map(Path, _SYSTEM_FILES),
        *(Path(env[name]) for name in _FILE_VARIABLES if env.get(name)),
    ]
    texts = [value for name, value in env.items() if _REGISTRY_VARIABLE.fullmatch(name)]
    texts += [_NOT_A_REGISTRY.sub("", _read(path)) for path in files]
    configured = {host.lower() for text in texts for host in _URL_HOST.findall(text)}
    git_config = _read(common_git_folder(team.repository) / "config").lower()
    return sorted({*_PUBLIC_REGISTRIES, *configured} - set(_URL_HOST.findall(git_config)))


def is_local(host: str) -> bool:
    """Whether an agent program's sandbox may tell its commands to connect directly, which fails there."""
    return bool(_LOCAL_HOST.fullmatch(host))


def cache_variables(env: Mapping[str, str], *, shared: Path, own: Path) -> dict[str, str]:
    """The variables that put each tool's cache in a folder of several checkouts, or in one's `own`."""
    variables, users = {}, {}
    for cache in _CACHES:
        folder = (shared if cache.is_shared else own) / cache.name
        variables[cache.variable] = str(folder)
        users[cache.variable] = Path(env.get(cache.variable) or Path.home() / cache.usual)
        if cache.linked:
            _link_once(folder, users[cache.variable], cache.linked)
    if shutil.which("pnpm", path=env.get("PATH")):  # pnpm 10 and older read this one, which npm warns about.
        variables["npm_config_store_dir"] = variables["pnpm_config_store_dir"]
    # Gradle and Maven start empty in each checkout, so they may read what the user has downloaded.
    if (gradle := users["GRADLE_USER_HOME"] / "caches").joinpath("modules-2").is_dir():
        variables["GRADLE_RO_DEP_CACHE"] = env.get("GRADLE_RO_DEP_CACHE") or str(gradle)
    maven = {"local": own / "maven/repository", "local.tail": Path.home() / ".m2/repository"}
    # Maven's script splits its own variable at every space. Java reads quotes, but says so at each start.
    has_spaces = any(re.search(r"[\s*?\[]", str(path)) for path in maven.values())
    name, quote = ("JAVA_TOOL_OPTIONS", '"') if has_spaces else ("MAVEN_OPTS", "")
    options = [f"-Dmaven.repo.{key}={quote}{path}{quote}" for key, path in maven.items()]
    return variables | {name: " ".join([env.get(name, ""), *options]).strip()}


def cargo_build_variables(env: Mapping[str, str]) -> list[str]:
    """The variables that override where the user's own Cargo settings send every project's build."""
    home = Path(env.get("CARGO_HOME") or Path.home() / ".cargo")
    settings = _read(home / "config.toml") + _read(home / "config")
    return [name for key, name in _CARGO_BUILD_KEYS.items() if re.search(rf"(?m)^[^#\n]*{key}\s*=", settings)]


def _link_once(folder: Path, users: Path, globs: tuple[str, ...]) -> None:
    """Fill a new folder only. Later a task may have put a link there, which we must not write through."""
    try:
        folder.mkdir(parents=True)
    except FileExistsError:
        return
    for path in (path for glob in globs for path in users.glob(glob)):
        if path.suffix not in (".lck", ".lock"):  # The tool has to write its locks.
            (link := folder / path.relative_to(users)).parent.mkdir(parents=True, exist_ok=True)
            os.symlink(path, link)


def _read(path: Path) -> str:
    with suppress(OSError):
        return path.read_text(errors="replace")
    return ""
