"""Any program as an agent: it gets one prompt, and has finished when it exits 0."""

import re
from pathlib import Path

from cmux_team.adapters.agents.program import (
    MAX_ARGUMENT,
    Command,
    Launch,
    Program,
    Untraced,
    behind_our_proxy,
)
from cmux_team.adapters.kubernetes.launching import command_in_pod
from cmux_team.errors import TeamError
from cmux_team.skills.injection import catalog_for
from cmux_team.store.files import atomic_write
from cmux_team.trace.upstream import BASE_URL


class CommandProgram(Program):
    """A follow-up is a new launch, and only its exit code is read."""

    kind = "command"
    obeys_permissions = False  # It never asks.

    def upstream(self, launch: Launch) -> str:
        """It is never guessed: the program may have a gateway and its key in a file of its own."""
        if not (url := launch.settings.trace.upstream or launch.env.get(BASE_URL)):
            raise Untraced(f"{launch.profile.program_name} has no {BASE_URL}")
        return behind_our_proxy(launch, url)

    def build(self, launch: Launch) -> Command:
        parts = (
            launch.assignment,
            launch.instructions,
            "" if launch.is_in_pod else catalog_for(launch.team, launch.cwd, None),
            launch.followups,
        )
        prompt = "\n\n".join(filter(None, parts))
        prompt_file = (
            Path(f"/work/prompts/{launch.agent.id}.md") if launch.is_in_pod else launch.folder / "prompt.md"
        )
        values = {"prompt": prompt, "prompt_file": str(prompt_file), "model": launch.agent.model}
        argv = [
            re.sub(r"\{(prompt|prompt_file|model)\}", lambda match: values[match[1]], word)
            for word in launch.profile.command
        ]
        if any(len(word.encode()) > MAX_ARGUMENT for word in argv):
            raise TeamError(
                "The prompt is too long for an argument. Use {prompt_file} in the profile's command."
            )
        variables = {BASE_URL: launch.base_url} if launch.base_url else {}
        if launch.is_in_pod:
            return Command(command_in_pod(launch, argv, variables, {str(prompt_file): prompt}), {})
        atomic_write(prompt_file, prompt, durable=False)
        return Command(argv, variables)
