"""The footer: the keys that fit the selection. Textual's own is rebuilt too slowly to follow a cursor."""

from rich.style import Style
from rich.text import Text
from textual.strip import Strip

from cmux_team.ui.dashboard.drawing import line, spread
from cmux_team.ui.dashboard.keys import ALWAYS_SHOWN, KEYS, Key
from cmux_team.ui.dashboard.looks import MUTED
from cmux_team.ui.dashboard.selection import Selection

GAP = Text("  ")


def draw_footer(selection: Selection | None, width: int, *, is_paused: bool) -> list[Strip]:
    offered = [key for key in KEYS if key.is_offered(selection)]
    hints = [_hint(key._replace(label="resume") if is_paused and key.key == "p" else key) for key in offered]
    right = GAP.join(map(_hint, ALWAYS_SHOWN))
    while hints and sum(hint.cell_len + GAP.cell_len for hint in hints) + right.cell_len > width:
        hints.pop()
    return [line(spread(GAP.join(hints), right, width))]


def _hint(key: Key) -> Text:
    name = (key.key.replace("ctrl+", "^"), "bold yellow" if key.requires else "bold blue")
    label = (f" {key.label}", "" if key.requires else MUTED)
    return Text.assemble(name, label, style=Style(meta={"action": key.action}))
