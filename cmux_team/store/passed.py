"""The trees that have passed `check`, so that none is checked twice."""

from cmux_team.store.files import read_or_none, write_record
from cmux_team.store.team import Team

REMEMBERED = 500


class PassedTrees:
    def __init__(self, team: Team) -> None:
        self._path = team.run / "passed.json"
        self._commands = read_or_none(self._path, dict[str, str]) or {}

    def has(self, tree: str, command: str) -> bool:
        return self._commands.get(tree) == command

    def add(self, tree: str, command: str) -> None:
        self._commands = dict([*self._commands.items(), (tree, command)][-REMEMBERED:])
        write_record(self._path, self._commands, durable=False)
