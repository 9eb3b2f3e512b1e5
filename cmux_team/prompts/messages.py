"""Renders the manager's messages to agents. A project can replace a template in `.team/templates/`."""

from pathlib import Path

from cmux_team.prompts import template
from cmux_team.store.team import Team

BUILT_IN = Path(__file__).parent / "templates"


def template_folders(team: Team | None) -> list[Path]:
    return [team.templates, BUILT_IN] if team else [BUILT_IN]


def render_message(
    team: Team | None, c2: str, c3: str, *, edition: str | None = None, text: str = "", **variables: object
) -> str:
    """Render a message.

    `text` fills `{input_text}`, `some_name=` fills `{uv-some-name}`, and None is empty.
    """
    file = template.resolve([folder / c2 / c3 for folder in template_folders(team)], edition)
    values = {
        f"uv-{name.replace('_', '-')}": "" if value is None else str(value)
        for name, value in variables.items()
    }
    return template.render(file, {"input_text": text, "base_prompt_dir": str(file.parent), **values}).text
