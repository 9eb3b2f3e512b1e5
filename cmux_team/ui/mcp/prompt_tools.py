"""Climpt's four tools, with Climpt's arguments and results. They need no team."""

from collections.abc import Sequence

from mcp.types import CallToolResult
from msgspec.structs import replace

from cmux_team.errors import TeamError
from cmux_team.prompts import invocation, registry
from cmux_team.prompts import search as ranking
from cmux_team.prompts.library import CLIMPT, find_library, profile_name
from cmux_team.ui.mcp.results import as_json, as_text


def search(query: str, agent: str = CLIMPT) -> CallToolResult:
    """Find the project's prompt commands that best match a few keywords."""
    commands, warnings = registry.list_commands(find_library(), agent)
    results = [
        {"c1": found.c1, "c2": found.c2, "c3": found.c3, "description": found.description, "score": score}
        for found, score, *_ in ranking.search(commands, [query])
    ]
    nothing = f"Nothing matches among {len(commands):,} prompt commands."
    answer: dict[str, object] = {"results": results} if results else {"error": nothing}
    return as_json(answer | {"agent": agent} | ({"warnings": warnings} if warnings else {}))


def describe(c1: str, c2: str, c3: str, agent: str = CLIMPT) -> CallToolResult:
    """Show a prompt command's editions, adaptations and variables."""
    try:
        command = registry.describe(find_library(), c1, c2, c3, agent).command
    except TeamError as error:  # to Climpt, no match is an answer and not a failure
        return as_json({"error": str(error), "agent": agent})
    return as_json({"commands": [command], "agent": agent})


def execute(
    c1: str, c2: str, c3: str, agent: str = CLIMPT, options: Sequence[str] = (), input_text: str = ""
) -> CallToolResult:
    """Get a prompt command's text, to follow yourself. Options: -e=EDITION, -a=ADAPTATION, --uv-NAME=X."""
    words, given = invocation.split_arguments(options)
    if words:
        raise TeamError(f"{words[0]!r} is not an option. Write each as in --uv-NAME=VALUE.")
    if len(input_text) > invocation.MAX_INPUT:
        raise TeamError(f"input_text is over {invocation.MAX_INPUT // 2**20} MB. Name a file with -f.")
    call = replace(given, profile=given.profile or profile_name(agent, c1), c2=c2, c3=c3)
    rendered = invocation.render(find_library(), call, input_text)
    return as_text(rendered.text, *(f"Warning: {_unfilled(name)}" for name in rendered.unfilled))


def reload(agent: str = "") -> CallToolResult:
    """Check and count the prompt commands. Edits take effect without it."""
    library = find_library()
    agents = [agent] if agent else registry.registry_files(library)
    listings = {name: registry.list_commands(library, name) for name in agents}
    reports = [
        {"agent": name, "commandCount": len(commands), "success": not warnings}
        for name, (commands, warnings) in listings.items()
    ]
    total = sum(len(listing.commands) for listing in listings.values())
    problems = [warning for listing in listings.values() for warning in listing.warnings]
    outcome = {"success": not problems, "message": "\n".join([f"Read {total:,} prompt commands.", *problems])}
    if agent:
        return as_json(reports[0] | outcome)
    return as_json(
        {"clearedAgents": len(reports), "reloadedAgents": reports, "totalCommands": total} | outcome
    )


def _unfilled(name: str) -> str:
    if name == "input_text":  # nothing can be piped in here
        return "{input_text} was left unfilled. Give input_text."
    return invocation.unfilled_warning(name)
