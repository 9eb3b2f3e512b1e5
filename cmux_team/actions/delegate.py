"""`delegate`: finds the prompt command for a request, renders it, and gives it to a new agent."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from cmux_team.actions.agents import spawn_agent
from cmux_team.actions.table import Done
from cmux_team.actions.tasks import create_task
from cmux_team.errors import TeamError
from cmux_team.model.agent import Agent
from cmux_team.model.permissions import Caller, CallerKind
from cmux_team.model.text import did_you_mean, one_line
from cmux_team.prompts.invocation import Invocation, render, unfilled_warning
from cmux_team.prompts.library import CLIMPT, Library, profile_name
from cmux_team.prompts.messages import render_message
from cmux_team.prompts.registry import CommandListing, PromptCommand, list_commands
from cmux_team.prompts.search import good_match, named_in, search
from cmux_team.prompts.template import DEFAULT, Rendered
from cmux_team.store.team import Team

CANDIDATES = 5
TITLE = 72  # it becomes a commit's subject


class Delegation(NamedTuple):
    command: PromptCommand
    call: Invocation
    file: Path
    title: str
    prompt: str
    warnings: list[str]


def prepare(
    library: Library, request: str, options: Invocation, read_input: Callable[[], str], name: str = ""
) -> Delegation:
    """Changes nothing. `name` chooses the command directly. A profile in `options` limits the search."""
    only = library.profile(options.profile) if options.profile else None
    agent = only.agent if only else CLIMPT
    commands, warnings = list_commands(library, agent)
    commands = [command for command in commands if not only or command.c1 == only.c1]
    command = _choose(library, CommandListing(commands, warnings), request, name)
    call = replace(
        options,
        profile=options.profile or profile_name(agent, command.c1),
        c2=command.c2,
        c3=command.c3,
        edition=options.edition or _variant(request, command.options.edition),
        adaptation=options.adaptation or _variant(request, command.options.adaptation),
    )
    rendered = render(library, call, read_input)
    if "input_text" in rendered.unfilled:
        rendered = render(library, call, request)
    return Delegation(
        command,
        call,
        rendered.file,
        title=one_line(request, TITLE),
        prompt=_with_request(library, command, rendered, request),
        warnings=[*warnings, *map(unfilled_warning, rendered.unfilled)],
    )


def submit(
    team: Team, caller: Caller, delegation: Delegation, *, role: str, profile: str, model: str
) -> Agent | Done:
    """Spawns a sub-agent if the caller is a lead. Otherwise it creates a task."""
    title, prompt = delegation.title, delegation.prompt
    if caller.kind is CallerKind.LEAD:
        return spawn_agent(team, caller, role, prompt, title=title, model=model, profile=profile)
    return create_task(
        team, caller, title=title, body=prompt, ready=True, role=role, agent=profile, model=model
    )


def _choose(library: Library, listing: CommandListing, request: str, name: str) -> PromptCommand:
    commands = listing.commands
    by_name = {command.name.lower(): command for command in commands}
    if command := by_name.get(one_line(name or request).lower()):
        return command
    if not commands:
        problem = f"There are no prompts in {library.folder}. `cmux-team prompt init` makes some."
    elif name:
        problem = f"There is no prompt command {name!r}.{did_you_mean(name, by_name)}"
    elif command := good_match(commands, request):
        return command
    elif hits := search(commands, [request], CANDIDATES):
        rows = "".join(f"\n  {hit.command.name}: {one_line(hit.command.description, 100)}" for hit in hits)
        problem = (
            f'No prompt command clearly fits, so nothing was run. Choose with --command "C1 C2 C3":{rows}'
        )
    else:
        problem = (
            "No prompt command matches, so nothing was run. `cmux-team prompt list` shows them, "
            "and `cmux-team create-task` needs none."
        )
    raise TeamError("\n".join([problem, *listing.warnings]))


def _variant(request: str, offered: list[str]) -> str:
    """The edition or adaptation that the request names, if it names exactly one."""
    named = named_in(request, [name for name in offered if name != DEFAULT])
    return named[0] if len(named) == 1 else ""


def _with_request(library: Library, command: PromptCommand, rendered: Rendered, request: str) -> str:
    """Add the request to the prompt, so that the agent can work out any variable that is unfilled."""
    if request in rendered.text and not rendered.unfilled:
        return rendered.text
    purposes = {name: command.variables.get(name.removeprefix("uv-"), "") for name in rendered.unfilled}
    unfilled = "\n".join(f"- `{{{name}}}` {purpose}".rstrip() for name, purpose in purposes.items())
    return render_message(
        library.team,
        "delegate",
        "prompt",
        edition="unfilled" if unfilled else DEFAULT,
        text=rendered.text,
        request=request,
        unfilled=unfilled,
    )
