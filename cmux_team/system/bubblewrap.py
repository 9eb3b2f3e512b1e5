"""The door to bubblewrap: a read-only system, with a few places opened for writing."""

import os
import shutil
import sys
from collections.abc import Iterable
from pathlib import Path

from cmux_team.errors import ToolError
from cmux_team.system import process

# Sockets live in these, and through tmux's, Docker's or the session bus one can run anything.
_PRIVATE = (Path("/tmp"), Path("/var/tmp"), Path("/run"))
_STILL_NEEDED = ("/run/systemd/resolve", "/run/resolvconf", "/run/NetworkManager", "/run/current-system")


def confine(
    *, writable: Iterable[Path], sealed: Iterable[Path] = (), needed: Iterable[Path] = ()
) -> list[str]:
    """What to put in front of a command. `sealed` paths are within writable ones, and stay read-only.

    `needed` paths stay visible even if they are in a temporary folder.
    """
    words = ["bwrap", "--unshare-pid", "--unshare-ipc", "--cap-drop", "ALL"]
    words += ["--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"]
    for folder in filter(Path.is_dir, _PRIVATE):
        words += ["--tmpfs", str(folder)]
    ours = (Path(sys.prefix), Path(sys.base_prefix), Path(__file__), Path.home())
    visible = {*map(Path, _STILL_NEEDED), *filter(None, map(_hidden_top, (*ours, *needed)))}
    for option, paths in (
        ("--ro-bind-try", sorted(visible)),
        ("--bind-try", writable),
        ("--ro-bind-try", sealed),
    ):
        for path in paths:
            words += [option, str(path), str(path)]
    return [*words, "--"]


def fault() -> str:
    """Why it cannot work on this machine; empty if it can."""
    if sys.platform != "linux":
        return "bubblewrap runs on Linux only."
    if not shutil.which("bwrap"):
        return "bubblewrap is not installed. Install it, as with `apt install bubblewrap`."
    try:
        result = process.run([*confine(writable=[]), "true"], cwd=Path("/"), timeout=20)
    except ToolError as error:
        return str(error)
    return "" if result.ok else f"{result.output} It needs unprivileged user namespaces."


def _hidden_top(path: Path) -> Path | None:
    real = Path(os.path.realpath(path))
    for folder in _PRIVATE[:2]:
        if real != folder and real.is_relative_to(folder):
            return folder / real.relative_to(folder).parts[0]
    return None
