"""Whether a shell command is one that needs no asking. Codex takes such rules only from the user's files."""

import re
import shlex
from collections.abc import Iterable

# All the shell that we vouch for. Anything that expands, redirects or groups is not in it.
_TOKEN = re.compile(
    r"""
      (?P<ignored> [ \t]+ | (?<=[ ])\\\n | 2>&1(?![^\s;|&])
        | <<[ ]?(?P<quote>['"])(?P<end>\w+)(?P=quote)[ ]*\n (?:.*\n)*? (?P=end)(?=\n|\Z) )
    | (?P<separator> && | \|\| | [;|\n] )
    | (?P<word> (?: [\w@%+=:,./^~*-] | '[^']*' | "[^"$`\\]*" )++ )
    """,
    re.VERBOSE,
)


def is_allowed(command: str, allowed: Iterable[str]) -> bool:
    """True if it is one of `allowed`, or if each of its parts begins like a part of one."""
    allowed = [each.strip() for each in allowed]
    prefixes = [part for each in allowed for part in _parts(each)]
    parts = _parts(command)
    fits = (any(part[: len(prefix)] == prefix for prefix in prefixes) for part in parts)
    return command.strip() in allowed or (bool(parts) and all(fits))


def _parts(command: str) -> list[list[str]]:
    """The words of each simple command; nothing at all if some of it is beyond `_TOKEN`."""
    parts: list[list[str]] = [[]]
    position = 0
    while position < len(command):
        if not (token := _TOKEN.match(command, position)):
            return []
        if token["separator"]:
            parts.append([])
        elif token["word"]:
            parts[-1] += shlex.split(token["word"])
        position = token.end()
    return [part for part in parts if part]
