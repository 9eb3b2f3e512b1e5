"""Builds bubblewrap commands: a read-only system, with a few writable paths."""

import os
import shutil
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path

from cmux_team.errors import ToolError
from cmux_team.system import process

# Sockets live in these, and through tmux's, Docker's or the session bus one can run anything.
_PRIVATE = (Path("/tmp"), Path("/var/tmp"), Path("/run"))
APPARMOR_SWITCH = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
_STILL_NEEDED = ("/run/systemd/resolve", "/run/resolvconf", "/run/NetworkManager", "/run/current-system")


def isolate(
    *, writable: Iterable[Path], read_only: Iterable[Path] = (), needed: Iterable[Path] = ()
) -> list[str]:
    """What to put in front of a command to hide other processes and sockets. It may write `writable`.

    `read_only` paths are within writable ones. `needed` paths stay visible even in a temporary folder.
    """
    words = [_program(), "--unshare-pid", "--unshare-ipc", "--cap-drop", "ALL"]
    words += ["--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"]
    for folder in filter(Path.is_dir, _PRIVATE):
        words += ["--tmpfs", str(folder)]
    ours = (Path(sys.prefix), Path(sys.base_prefix), Path(__file__), Path.home())
    visible = {*map(Path, _STILL_NEEDED), *filter(None, map(_hidden_top, (*ours, *needed)))}
    for option, paths in (
        ("--ro-bind-try", sorted(visible)),
        ("--bind-try", writable),
        ("--ro-bind-try", read_only),
    ):
        for path in paths:
            words += [option, str(path), str(path)]
    return [*words, "--"]


def protect(
    *, read_only: Iterable[Path], writable: Iterable[Path] = (), replaced: Mapping[Path, Path] | None = None
) -> list[str]:
    """What to put in front of a command to make some paths read-only. Nothing else changes for it.

    Where two paths overlap, the longer decides. Each key of `replaced` shows the folder that is its value.
    """
    mounts = {Path(name): ("--dev-bind", Path(name)) for name in ("/", "/dev", "/proc")}
    for option, paths in (("--ro-bind-try", read_only), ("--bind-try", writable)):
        mounts |= {real: (option, real) for real in map(Path.resolve, paths)}
    mounts |= {path: ("--bind", source) for path, source in (replaced or {}).items()}
    words = [_program()]
    for path, (option, source) in sorted(mounts.items()):
        words += [option, str(source), str(path)]
    return [*words, "--"]


def fault(*inner: str) -> str:
    """Why it cannot work on this machine. Empty if it can. `inner` is another sandbox to start inside."""
    if sys.platform != "linux":
        return "bubblewrap runs on Linux only."
    if not shutil.which("bwrap"):
        return "bubblewrap is not installed. Install it, as with `apt install bubblewrap`."
    prefix = [*protect(read_only=[Path(__file__).parent]), *inner] if inner else isolate(writable=[])
    try:
        result = process.run([*prefix, "true"], cwd=Path("/"), timeout=20)
    except ToolError as error:
        return str(error)
    return "" if result.ok else f"{result.output} {remedy()}"


def remedy() -> str:
    """What to do when bubblewrap cannot create its namespaces."""
    if APPARMOR_SWITCH.exists() and APPARMOR_SWITCH.read_text().strip() == "1":
        return (
            "AppArmor restricts user namespaces here, as on Ubuntu 24.04. To allow them for bubblewrap, put "
            "`abi <abi/4.0>, profile bwrap /usr/bin/bwrap flags=(unconfined) { userns, }` in "
            "/etc/apparmor.d/bwrap, and run `sudo systemctl reload apparmor`."
        )
    return "It needs unprivileged user namespaces."


def _program() -> str:
    """bubblewrap's whole path, because a task can put a program of that name on its own `PATH`."""
    return shutil.which("bwrap") or "/usr/bin/bwrap"


def _hidden_top(path: Path) -> Path | None:
    real = Path(os.path.realpath(path))
    for folder in _PRIVATE[:2]:
        if real != folder and real.is_relative_to(folder):
            return folder / real.relative_to(folder).parts[0]
    return None
