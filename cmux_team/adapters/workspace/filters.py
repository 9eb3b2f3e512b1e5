"""Tries the project's git filters in a new checkout, for `doctor`."""

from pathlib import Path
from tempfile import TemporaryDirectory

from cmux_team.adapters.workspace.checkout import PrivateCheckout
from cmux_team.model.text import last_lines
from cmux_team.store.team import Team
from cmux_team.system.git import Git


def filter_problem(team: Team) -> str:
    """Why no worktree could be made, as when git-lfs is not installed; empty if the filters work."""
    git = Git(team.repository)
    filtered = git.paths("ls-files", "--", ".", ":(exclude,attr:!filter)")
    if not filtered:
        return ""
    facts = git("check-attr", "-z", "--stdin", "filter", stdin="\0".join(filtered), raw=True).split("\0")
    samples = dict(zip(facts[2::3], facts[::3], strict=False))  # one file for each filter
    with TemporaryDirectory() as scratch:
        checkout = PrivateCheckout(team, Path(scratch, "checkout"))
        checkout.create(git("rev-parse", "HEAD"))
        trial = Git(checkout.path)
        trial("read-tree", "HEAD")
        for name, path in samples.items():
            if trial.resolve(f"HEAD:{path}") and not (result := trial.run("checkout-index", "--", path)).ok:
                return (
                    f"The git filter `{name}` fails in a new worktree, so no task can start. "
                    f"Install its program, or unlock it.\n{last_lines(result.output, 4, 400)}"
                )
    return ""
