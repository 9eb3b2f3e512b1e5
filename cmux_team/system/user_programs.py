"""Tells which processes are the user's, although they inherited a task's tag.

Some programs run once for each user, and whoever needs one first starts it. To the system, such a
program looks like any daemon that a task left behind, so it is known by its name.
"""

from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

_TERMINALS = "tmux screen zellij dtach abduco wezterm-gui wezterm-mux-server kitty alacritty konsole xterm"
_KEY_AGENTS = "gpg-agent dirmngr keyboxd ssh-agent gnome-keyring-daemon git-credential-cache--daemon op"
_EDITORS = "emacs gvim macvim code codium cursor electron zed sublime_text gedit kate idea pycharm"
_DESKTOP = "firefox chrome chromium brave msedge soffice dbus-daemon watchman gvproxy limactl"
_SHARED = tuple(f"{_TERMINALS} {_KEY_AGENTS} {_EDITORS} {_DESKTOP}".split())
_BUILDS = ("bin", "esr", "gtk", "pgtk", "nox", "insiders", "oss", "editor", "browser")
# With one of these, a program is a script's own, and no person sees it.
_UNATTENDED = {"batch", "script", "headless", "enable-automation", "remote-debugging-pipe", "marionette"}
# A shared program sets one of these for what is opened in it.
_OPENED_IN = ("TMUX", "STY", "ZELLIJ_SESSION_NAME", "INSIDE_EMACS", "VSCODE_GIT_IPC_HANDLE")
_SHELLS = ("sh", "bash", "dash", "zsh", "fish", "ksh", "tcsh", "nu")
_TERMINAL_EDITORS = ("vi", "vim", "nvim", "nano", "emacs", "hx")


class ProcessInfo(NamedTuple):
    parent: int
    name: str
    argv: list[str]
    env: Mapping[str, str]


def users_processes(
    found: Mapping[int, ProcessInfo], family: Callable[[Collection[int]], set[int]]
) -> set[int]:
    """Those of `found` that must live on. `family` adds descendants, and the sessions that any of them lead.

    What still has its parent in `found` goes with that parent, as a browser does with the test that runs it.
    """
    detached = {pid: process for pid, process in found.items() if process.parent not in found}
    spared: set[int] = set()
    for pid, shared in detached.items():
        if _is_shared(shared):
            marks = {mark for each in family([pid]) for mark in _marks(found[each])} - _marks(shared)
            daemons = [each for each, process in detached.items() if _marks(process) & marks]
            opened = {each: found[each] for each in family([pid, *daemons])}
            spared |= opened.keys() - family(_pane_of_first_command(pid, opened))
    return spared


def _is_shared(process: ProcessInfo) -> bool:
    options = {
        word.lstrip("-").partition("=")[0] for word in " ".join(process.argv).split() if word[0] == "-"
    }
    is_ssh_master = process.name == "ssh" and "[mux]" in " ".join(process.argv)
    return is_ssh_master or (_is_one_of(process, _SHARED) and not options & _UNATTENDED)


def _is_one_of(process: ProcessInfo, names: Collection[str]) -> bool:
    """A name may have a suffix, as in `tmux: server`, `emacs-30.1`, `firefox-esr` and `vim.basic`."""
    name = process.name.lower().partition(":")[0].partition(".")[0]
    stem, _, suffix = name.rpartition("-")
    return name in names or (stem in names and (suffix.isdecimal() or suffix in _BUILDS))


def _marks(process: ProcessInfo) -> set[tuple[str, str]]:
    return {(name, process.env[name]) for name in _OPENED_IN if name in process.env}


def _pane_of_first_command(server: int, inside: Mapping[int, ProcessInfo]) -> list[int]:
    """The pane of a `tmux new -d COMMAND` that started the server, unless a person could be typing there."""
    pane = {
        pid: process
        for pid, process in inside.items()
        if process.env.get("TMUX_PANE") == "%0" and f",{server}," in process.env.get("TMUX", "")
    }
    is_running = any(process.parent == server for process in pane.values())
    return list(pane) if is_running and not any(map(_is_interactive, pane.values())) else []


def _is_interactive(process: ProcessInfo) -> bool:
    is_prompt = _is_one_of(process, _SHELLS) and set(process.argv[1:]) <= {"-i", "-l", "--login"}
    return is_prompt or _is_one_of(process, _TERMINAL_EDITORS)
