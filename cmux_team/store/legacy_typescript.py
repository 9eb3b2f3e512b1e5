"""What the TypeScript cmux-team left in `.team/`, in our terms. Nothing here writes."""

from pathlib import Path
from typing import Any

from cmux_team.store.team import Team

# Its daemon kept live state in team.json. `manager` or `conductors` is how we know such a file.
_LIVE_KEYS = {
    "project",
    "description",
    "phase",
    "architecture",
    "created_at",
    "manager",
    "masters",
    "conductors",
    "completed_outputs",
    "layout",
    "dashboardServer",
}
_SUB_AGENT_ROLES = (
    "researcher",
    "architect",
    "implementer",
    "reviewer",
    "tester",
    "dockeeper",
    "task-manager",
)


def translate_settings(written: dict[str, Any], config: dict[str, Any]) -> dict[str, Any]:
    """`team.json` without the old daemon's live state, and with defaults from its `config.json`."""
    if written.keys() & {"manager", "conductors", "masters", "phase"}:
        written = {
            key: value
            for key, value in written.items()
            if key not in _LIVE_KEYS and (key != "master" or isinstance(value, bool))
        }
    models = config["models"] if isinstance(config.get("models"), dict) else {}
    by_role = dict.fromkeys(_SUB_AGENT_ROLES, models.get("agent")) | models
    by_role.pop("agent", None)  # it stood for all the sub-agent roles
    inherited = {
        "base_branch": config.get("mainBranch"),
        "roles": {role: {"model": model} for role, model in by_role.items() if model},
    }
    return {key: value for key, value in inherited.items() if value} | written


def latest_summary(team: Team, file: str, run_id: str = "") -> Path | None:
    """The summary of a task's last run, which was kept in the task's folder or under the run's id."""
    found = sorted((team.tasks / file).parent.glob("runs/*/summary.md")) if "/" in file else []
    if run_id and (by_run := team.output(run_id) / "summary.md").is_file():
        found.insert(0, by_run)
    return found[-1] if found else None
