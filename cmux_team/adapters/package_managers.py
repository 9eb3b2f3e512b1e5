"""What package managers need in a sandbox: their registries, and a cache outside the user's home."""

import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from cmux_team.store.team import Team, common_git_folder

# No code host is here: an agent that can reach one can push.
_PUBLIC_REGISTRIES = (
    *("pypi.org", "files.pythonhosted.org", "registry.npmjs.org", "registry.yarnpkg.com"),
    *("index.crates.io", "static.crates.io", "proxy.golang.org", "sum.golang.org"),
    *("rubygems.org", "index.rubygems.org", "repo.maven.apache.org", "repo1.maven.org"),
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

# Each variable, and its folder within the cache.
CACHE_VARIABLES = {
    "XDG_CACHE_HOME": "",
    "PIP_CACHE_DIR": "pip",
    "UV_CACHE_DIR": "uv",
    "npm_config_cache": "npm",
    "YARN_GLOBAL_FOLDER": "yarn",
    "GOCACHE": "go-build",
    "GOPATH": "go",
    "CARGO_HOME": "cargo",
}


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


def cache_environment(cache: Path, env: Mapping[str, str]) -> dict[str, str]:
    """Creates `cache`, and returns the variables that point to it."""
    (cache / "cargo").mkdir(parents=True, exist_ok=True)
    # Cargo keeps its settings in the same folder as its cache.
    cargo_settings = Path(env.get("CARGO_HOME") or Path.home() / ".cargo") / "config.toml"
    if cargo_settings.exists():
        with suppress(FileExistsError):
            (cache / "cargo/config.toml").symlink_to(cargo_settings)
    variables = {name: str(cache / folder) for name, folder in CACHE_VARIABLES.items()}
    # Go makes its cache read-only, and then it could not be removed with the task.
    return variables | {"GOFLAGS": f"-modcacherw {env.get('GOFLAGS', '')}".strip()}


def _read(path: Path) -> str:
    with suppress(OSError):
        return path.read_text(errors="replace")
    return ""
