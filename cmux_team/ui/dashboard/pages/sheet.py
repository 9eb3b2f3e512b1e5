"""What a page is asked, and what it answers."""

from collections.abc import Sequence
from typing import NamedTuple

from rich.console import RenderableType
from rich.rule import Rule

from cmux_team.ui.dashboard.drawing import phrase, plain
from cmux_team.ui.dashboard.looks import MUTED
from cmux_team.ui.dashboard.rows import Row
from cmux_team.ui.dashboard.selection import Selection


class View(NamedTuple):
    selection: Selection
    width: int
    search: str = ""
    choice: str = ""

    def chosen_from(self, choices: Sequence[Row]) -> str:
        return self.choice if any(row.key == self.choice for row in choices) else choices[0].key


class Sheet(NamedTuple):
    """With `choices`, the parts are about the `chosen` one. One that `follows` is read from its end."""

    parts: Sequence[RenderableType]
    choices: Sequence[Row] = ()
    chosen: str = ""
    follows: bool = False


def remark(text: str) -> Sheet:
    return Sheet([plain(text, MUTED)])


def divider(title: str) -> Rule:
    return Rule(phrase(title, "bold not dim default"), align="left", style=f"dim {MUTED}")
