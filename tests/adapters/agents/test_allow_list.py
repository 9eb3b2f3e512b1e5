"""Which commands match `allow`."""

import pytest

from cmux_team.adapters.agents.permissions import is_allowed

CHECK = 'make test > "$TMPDIR/log"'
ALLOWED = ["cmux-team", "git add", "git checkout --", "cd web && npm run", CHECK]


@pytest.mark.parametrize(
    "command",
    [
        "cmux-team status 2>&1",
        "git add -A && cmux-team tasks; git checkout -- 'a file'\n",
        "cmux-team create-task --title \"日本語; it's\" \\\n --body - <<'EOF'\n$(text) 'and\n\nEOF2\nEOF\n",
        "npm run build",
        f"{CHECK}\n",
    ],
)
def test_listed_commands_with_literal_arguments_are_allowed(command):
    assert is_allowed(command, ALLOWED)


@pytest.mark.parametrize(
    "command",
    [
        "",
        "cmux-teams",
        "git checkout main",
        "git add . && git push",
        "cmux-team status | sh",
        "cmux-team status & other",
        "cmux-team status > file",
        'cmux-team "$(other)"',
        "cmux-team `other`",
        "cmux-team 'unclosed",
        "cmux-team <<EOF\n$(other)\nEOF",
        "cmux-team <<'EOF'\ntext\nEOF\nother\nEOF",
        "cmux-team # <<'EOF'\nother\nEOF",
        "PATH=. cmux-team",
        f"{CHECK}; other",
    ],
)
def test_anything_else_asks(command):
    assert not is_allowed(command, ALLOWED)
