"""What `team.json` can say, with every default.

These are plain dataclasses, so that reading known-good settings does not cost pydantic's import.
They have no `repr`, since a profile's `env` may hold a key.
"""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from cmux_team.errors import TeamError
from cmux_team.model.profiles import BUILT_IN_PROFILES
from cmux_team.model.profiles import Profile as Profile
from cmux_team.model.text import did_you_mean

# What steers agents, or runs with the user's rights without anyone asking.
PROTECTED = (
    "**/.claude/**",
    "**/.codex/**",
    "**/.gemini/**",
    "**/.qwen/**",
    "**/.opencode/**",
    "opencode.json",
    "opencode.jsonc",
    ".github/hooks/**",
    ".mcp.json",
    ".github/workflows/**",
    ".gitlab-ci.yml",
    ".circleci/**",
    ".githooks/**",
    ".husky/**",
    ".pre-commit-config.yaml",
    "lefthook.yml",
)


# The files that say what `setup` installs. A glob without a slash matches at any depth.
SETUP_INPUTS = (
    *(
        "pyproject.toml",
        "setup.py",
        "setup.cfg",
        "*requirements*.txt",
        "**/requirements/",
        "constraints*.txt",
    ),
    *("uv.lock", "poetry.lock", "pdm.lock", "pylock*.toml", "Pipfile", "Pipfile.lock", "environment.y*ml"),
    *("package.json", "package-lock.json", "npm-shrinkwrap.json", "yarn.lock", "pnpm-*.yaml", "bun.lock*"),
    *("deno.json*", "deno.lock", "Cargo.toml", "Cargo.lock", "go.mod", "go.sum", "go.work"),
    *("Gemfile", "Gemfile.lock", "*.gemspec", "composer.json", "composer.lock", "mix.exs", "mix.lock"),
    *("pom.xml", "*.gradle", "*.gradle.kts", "*.csproj", "packages.lock.json", "pubspec.*", "Package.*"),
    *(".gitmodules", ".tool-versions", ".python-version", ".nvmrc", "mise.toml", "flake.nix", "flake.lock"),
)


def _bounded(default: float | None, **bounds: float) -> Any:
    return field(default=default, metadata=bounds)


class AgentChoice(NamedTuple):
    profile: Profile
    model: str  # empty for the agent program's default


@dataclass(frozen=True, repr=False)
class RoleSettings:
    agent: str | None = None
    model: str | None = None


@dataclass(frozen=True, repr=False)
class TraceSettings:
    enabled: bool = True
    upstream: str | None = field(default=None, metadata={"pattern": r"^https?://\S+$"})
    keep_days: float = _bounded(30, ge=0)


@dataclass(frozen=True, repr=False)
class Budget:
    task_usd: float | None = _bounded(None, ge=0)
    day_usd: float | None = _bounded(None, ge=0)
    task_tokens: int | None = _bounded(None, ge=0)
    reserve_percent: float | None = _bounded(None, ge=0, le=100)  # of each usage window of a subscription


@dataclass(frozen=True, repr=False)
class Price:
    """Dollars per million tokens."""

    input: float = field(metadata={"ge": 0})
    output: float = field(metadata={"ge": 0})
    cache_read: float | None = _bounded(None, ge=0)
    cache_write: float | None = _bounded(None, ge=0)


@dataclass(frozen=True, repr=False)
class GitHubSettings:
    repo: str | None = None
    label: str | None = None
    project: int | None = _bounded(None, ge=1)


@dataclass(frozen=True, repr=False)
class ExecutorSettings:
    kind: Literal["local", "kubernetes"] = "local"
    image: str | None = None
    context: str | None = None
    namespace: str | None = None
    pod_template: str | None = None
    max_jobs: int = _bounded(8, ge=1, le=1000)
    agents: bool = False
    send_copy: bool = False

    def __post_init__(self) -> None:
        if self.kind == "kubernetes" and not self.image:
            raise ValueError('a "kubernetes" executor needs "image", such as "python:3.13"')

    @property
    def runs_agents(self) -> bool:
        return self.kind == "kubernetes" and self.agents


@dataclass(frozen=True, repr=False)
class Settings:
    base_branch: str | None = None
    max_conductors: int = _bounded(3, ge=1, le=200)
    max_agents: int = _bounded(4, ge=1, le=200)
    master: bool = True
    agent: str = "claude"
    agents: dict[str, Profile] = field(default_factory=dict)
    roles: dict[str, RoleSettings] = field(default_factory=dict)
    permissions: Literal["ask", "auto", "sandboxed", "full"] = "ask"
    allow: tuple[str, ...] = ()
    writable: tuple[str, ...] = ()
    prompt_timeout: float = _bounded(600, gt=0)
    quiet_timeout: float = _bounded(600, gt=0)
    agents_start_tasks: bool = False
    worktrees_dir: str | None = None
    copy: tuple[str, ...] = ()
    setup: str | None = None
    setup_inputs: tuple[str, ...] = SETUP_INPUTS
    teardown: str | None = None
    check: str | None = None
    check_report: str | None = None
    check_memory_mb: int | None = _bounded(None, ge=1)
    check_timeout: float = _bounded(1800, gt=0)
    check_retries: int = _bounded(0, ge=0, le=100)
    max_attempts: int = _bounded(3, ge=1)
    min_proof: Literal["none", "reached", "tested", "verified"] = "reached"
    guard_tests: bool = True
    guard_secrets: bool = True
    verify: bool = False
    review: bool = False
    approve: bool = False
    protected: tuple[str, ...] = PROTECTED
    delivery: Literal["merge", "squash", "branch", "pr"] = "merge"
    push: bool = False
    language: str | None = None
    notify: str | None = None
    trace: TraceSettings = TraceSettings()
    budget: Budget = Budget()
    prices: dict[str, Price] = field(default_factory=dict)
    sandbox: bool = False
    executor: ExecutorSettings = ExecutorSettings()
    github: GitHubSettings | None = None

    @property
    def check_command(self) -> str:
        """Empty if no check runs. `"check": "true"` says that work is to land unchecked."""
        return "" if (self.check or "").strip() in ("", "true") else self.check or ""

    @property
    def needs_proof(self) -> bool:
        return bool(self.check_command) and self.min_proof != "none"

    @property
    def check_environment(self) -> str:
        """What the result of a command depends on, besides the command and the tree."""
        image = None if self.executor.kind == "local" else self.executor.image
        return repr((self.setup, self.copy, self.check_report, image))

    def profile(self, name: str) -> Profile:
        profiles = BUILT_IN_PROFILES | self.agents
        if name not in profiles:
            hint = did_you_mean(name, profiles)
            raise TeamError(f'There is no agent profile {name!r} under "agents" in team.json.{hint}')
        return profiles[name]

    @property
    def profile_names_in_use(self) -> list[str]:
        """The team's profile, those of its roles, and all that these escalate to."""
        names = {self.agent, *(role.agent for role in self.roles.values() if role.agent)}
        while stronger := set(filter(None, (self.profile(name).escalate for name in names))) - names:
            names |= stronger
        return sorted(names)

    def profile_name(self, role: str, profile: str = "", task_profile: str = "") -> str:
        """The nearest choice wins: the agent's own, its role's, its task's, the team's."""
        return profile or self.role(role).agent or task_profile or self.agent

    def choose_agent(
        self, role: str, profile: str = "", model: str = "", task_profile: str = ""
    ) -> AgentChoice:
        by_role, name = self.role(role), self.profile_name(role, profile, task_profile)
        chosen = self.profile(name)
        # A role's model is for the role's agent program, which the task may have replaced.
        role_model = by_role.model if name == (by_role.agent or self.agent) else None
        return AgentChoice(chosen, model or role_model or chosen.model or "")

    def role(self, name: str) -> RoleSettings:
        named = {key.lower(): choice for key, choice in self.roles.items()}
        return named.get(name) or (name == "implementer" and named.get("impl")) or RoleSettings()
