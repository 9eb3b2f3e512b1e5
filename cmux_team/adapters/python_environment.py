"""Gives a checkout a virtual environment of its own, in front of the user's Python.

It sees the user's packages, so a `check` such as `pytest` works as it does in their shell. But what they have
installed from their checkout as editable is imported from this one, and what pip installs stays here.
"""

import json
import os
import re
import shlex
import shutil
import threading
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from cmux_team.errors import ToolError
from cmux_team.store.files import atomic_write, file_signature
from cmux_team.system import process

# It runs in the user's checkout, where a version manager finds its file, and imports nothing from there.
_DESCRIBE = """
import sys
sys.path = [entry for entry in sys.path if entry]
import json, site, sysconfig
own = [site.getusersitepackages()] if site.ENABLE_USER_SITE else []
scripts = [sysconfig.get_path("scripts")] + ([site.getuserbase() + "/bin"] if own else [])
print(json.dumps([sys.executable, "%d.%d" % sys.version_info[:2], own + site.getsitepackages(), scripts]))
"""
_INTERPRETER = re.compile(rb"""#!(?:/bin/sh\n'''exec' ["']?| *)(/[^\n]*?)/python[\d.]*\b""")
_LOCK = threading.Lock()


class _Python(NamedTuple):
    executable: str
    version: str
    packages: list[str]  # the folders that its packages are installed in
    scripts: list[str]  # the folders that their commands are installed in


def python_variables(
    env: Mapping[str, str], users_checkout: Path, moved: Callable[[str], str], folder: Path, cache: Path
) -> dict[str, str]:
    """Make the virtual environment in `cache`, and return the variables that activate it.

    `moved` turns paths in the user's checkout into this one's. The files that lead to the user's packages are
    in `folder`, which no task can write, since they are written again when the user installs something.
    """
    if not (python := _find_python(env, users_checkout)):
        return {}
    venv = cache / f"python-{zlib.crc32(os.fsencode(python.executable + python.version)):08x}"
    site, scripts, stamp = folder / "site", folder / "bin", folder / "python.json"
    state = json.dumps([python, *map(file_signature, (*python.packages, *python.scripts))])
    with _LOCK:
        if not stamp.exists() or stamp.read_text() != state:
            _write_folder(site, _site_files(python, moved))
            _write_folder(scripts, _script_files(python, venv / "bin/python", env.get("PATH")))
            if not os.path.lexists(venv) and not _create_venv(python, venv, site, env):
                return {}
            atomic_write(stamp, state, durable=False)
    path = os.pathsep.join([str(venv / "bin"), str(scripts), env.get("PATH", os.defpath)])
    # uv and Poetry install into the active environment, if there is one, and otherwise make their own.
    is_active = env.keys() & {"VIRTUAL_ENV", "CONDA_PREFIX"}
    return {"PATH": path} | ({"VIRTUAL_ENV": str(venv)} if is_active else {})


def _find_python(env: Mapping[str, str], users_checkout: Path) -> _Python | None:
    """The first Python 3 on `PATH`."""
    for folder in os.get_exec_path(env):
        for program in filter(None, (shutil.which(name, path=folder) for name in ("python3", "python"))):
            signatures = (file_signature(program), file_signature(users_checkout / ".python-version"))
            if python := _describe(program, users_checkout, tuple(env.items()), signatures):
                return python
    return None


@lru_cache(maxsize=8)
def _describe(
    program: str, users_checkout: Path, env: tuple[tuple[str, str], ...], _signatures: tuple[str, ...]
) -> _Python | None:
    result = process.run([program, "-c", _DESCRIBE], cwd=users_checkout, env=dict(env), timeout=60)
    with suppress(ValueError, TypeError):
        python = _Python(*json.loads(result.out.rstrip().rpartition("\n")[2]))
        return python if python.version >= "3" else None
    return None


def _create_venv(python: _Python, venv: Path, site: Path, env: Mapping[str, str]) -> bool:
    """Return False for a Python that is too old or too bare to have `venv`."""
    argv = [python.executable, "-I", "-m", "venv", "--without-pip", str(venv)]
    result = process.run(argv, cwd=Path("/"), env=env, timeout=60)
    if "No module named venv" in result.output:
        return False
    if not result.ok:
        shutil.rmtree(venv, ignore_errors=True)
        raise ToolError(f"{python.executable} cannot make a virtual environment in {venv}: {result.output}")
    # Python reads these files in the order of their names, and what `setup` installs has to come first.
    for packages in venv.glob("lib/*/site-packages"):
        atomic_write(packages / "~users.pth", f"import site; site.addsitedir({str(site)!a})\n", durable=False)
    return True


def _site_files(python: _Python, moved: Callable[[str], str]) -> dict[str, str | Path]:
    """One path file that stands for all the user's, and a copy of each file that leads to their checkout."""
    folders = [path for path in map(Path, python.packages) if path.is_dir()]
    files: dict[str, str | Path] = {}
    lines = list(map(str, folders))
    for path in (entry for folder in folders for entry in sorted(folder.iterdir())):
        # A namespace's path file works only in its own folder, and Python 3 does without it.
        if path.suffix == ".pth" and not path.name.endswith("-nspkg.pth"):
            lines += map(moved, _path_file_lines(path))
        elif path.is_symlink() and (target := moved(str(path.resolve()))) != str(path.resolve()):
            files.setdefault(path.name, Path(target))
        elif path.match("_*.py") and (text := moved(_read(path))) != _read(path):  # an editable's import hook
            files.setdefault(path.name, text)
    return files | {"users.pth": "\n".join([*lines, ""])}


def _path_file_lines(path: Path) -> Iterator[str]:
    for line in _read(path).removeprefix("\ufeff").splitlines():
        if line.startswith(("import ", "import\t")):
            yield line
        elif line.strip() and not line.startswith("#"):
            yield os.path.normpath(path.parent / line.rstrip())


def _script_files(python: _Python, own_python: Path, path: str | None) -> dict[str, str | Path]:
    """A script names its interpreter, so each of the user's, such as `pytest`, is run through ours."""
    home = Path(python.executable).parent
    commands: dict[str, list[str | Path]] = {}
    for script in (entry for folder in {home, *map(Path, python.scripts)} for entry in folder.glob("*")):
        found = _is_run_by(script, home) and shutil.which(script.name, path=path)
        # A version manager's shim leads to this script. Any other program comes before it on `PATH`.
        if found and (script.samefile(found) or Path(found).parent.name == "shims"):
            commands[script.name] = [own_python, script]
    for name in ("pip", "pip3"):  # If this Python has no pip, another one's would install into that one.
        if name not in commands and (other := shutil.which(name, path=path)):
            commands[name] = [other, "--python", own_python]
    return {name: f'#!/bin/sh\nexec {shlex.join(map(str, argv))} "$@"\n' for name, argv in commands.items()}


def _is_run_by(script: Path, python_folder: Path) -> bool:
    with suppress(OSError):
        if script.is_file():
            with script.open("rb") as file:
                found = _INTERPRETER.match(file.read(1000))
            return bool(found and python_folder.samefile(os.fsdecode(found[1])))
    return False


def _write_folder(folder: Path, files: Mapping[str, str | Path]) -> None:
    """Make it hold these files and links, while a process may be using it."""
    folder.mkdir(parents=True, exist_ok=True)
    for path in folder.iterdir():
        if path.is_symlink() or (path.is_file() and path.name not in files):
            path.unlink()
    for name, content in files.items():
        if isinstance(content, Path):
            (folder / name).symlink_to(content)
        else:
            atomic_write(folder / name, os.fsencode(content), mode=0o777, durable=False)


def _read(path: Path) -> str:
    with suppress(OSError):
        return os.fsdecode(path.read_bytes())
    return ""
