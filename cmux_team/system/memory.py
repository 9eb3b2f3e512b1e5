"""How much memory this process and its children may use."""

from contextlib import suppress
from pathlib import Path, PurePosixPath

import psutil

OWN_CGROUPS = Path("/proc/self/cgroup")
CGROUP_ROOT = Path("/sys/fs/cgroup")


def total_memory() -> int:
    """The machine's bytes, or fewer where a container or a systemd unit sets a limit."""
    limits: list[int] = [psutil.virtual_memory().total]
    for path in _limit_files():
        with suppress(OSError, ValueError):  # where there is no limit, the file is missing or says `max`
            limits.append(int(path.read_text()))
    return min(limits)


def _limit_files() -> list[Path]:
    """The files with this process's memory limit and those of its parent cgroups, which bind too."""
    files = []
    with suppress(OSError):  # macOS has no cgroups
        for line in OWN_CGROUPS.read_text(errors="surrogateescape").splitlines():
            _, controllers, path = line.split(":", 2)
            group = PurePosixPath(path.lstrip("/"))
            for folder in (group, *group.parents):
                if not controllers:
                    files.append(CGROUP_ROOT / folder / "memory.max")
                elif "memory" in controllers.split(","):  # cgroups version 1
                    files.append(CGROUP_ROOT / controllers / folder / "memory.limit_in_bytes")
    return files
