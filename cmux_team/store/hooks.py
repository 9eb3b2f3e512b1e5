"""The git hooks that either a task or the user has changed. Only the user can say which."""

import os
import shlex
from collections.abc import Iterator
from pathlib import Path

from cmux_team.store.team import Team, common_git_folder


def earlier_hooks(team: Team) -> Path:
    """For each hook in question: what it was before, or an empty file if there was none."""
    return team.run / "earlier-hooks"


def hook_questions(team: Team) -> Iterator[str]:
    for earlier in sorted(earlier_hooks(team).glob("[!.]*")):
        hook = common_git_folder(team.repository) / "hooks" / earlier.name
        is_new = not earlier.is_symlink() and earlier.is_file() and earlier.stat().st_size == 0
        if is_new and not os.path.lexists(hook):
            continue
        what = "added" if is_new else "changed" if os.path.lexists(hook) else "removed"
        undo = ["rm", str(hook)] if is_new else ["mv", str(earlier), str(hook)]
        yield (
            f"The git hook {earlier.name} was {what} just as a task looked for the hooks. Was that you?\n"
            f"To keep it so, run `{shlex.join(['rm', str(earlier)])}`. To undo it, run `{shlex.join(undo)}`."
        )
