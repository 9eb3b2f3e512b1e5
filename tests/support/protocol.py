"""Replies of a scripted model that follows the sub-agent protocol."""

from tests.support.messages_api import bash, tool, write

SPAWN = (
    "cmux-team spawn-agent --role implementer --prompt - <<'EOF'\n# Greet\n\nWrite \"it\" in $greeting.\nEOF"
)
# The steps of the sub-agent protocol, as an agent that takes it word for word types them.
PROTOCOL_STEPS = [
    bash('cmux-team create-task --title "タイトル" --body "詳細"'),
    bash("cmux-team create-task --title Other --body - <<'EOF'\n# Heading\n\n$(text)\nEOF"),
    bash("cmux-team status --log 20"),
    bash("cmux-team trace --task 1"),
    bash('cmux-team trace --search "keyword"'),
    bash("ls .team/artifacts/ 2>/dev/null | grep -oE '^A[0-9]+' | sort | tail -1"),
    write(".team/artifacts/A001-note.md", "---\nid: A001\n---\n"),
    bash("cmux-team artifacts add --type research --title Note <<'EOF'\nText\nEOF"),
    write(".team/specs/design.md", "A design\n"),
    lambda turn: tool("Read", file_path=f"{turn.folder}/.team/task-state.json"),
    bash("ls .team/tasks/ && cat .team/task-state.json"),
    write("work", "done\n"),
    bash("git add -A && git commit -m 'Do the work'"),
    bash("git status && git diff && git log --oneline"),
    bash("python3 -c 'print(1)' && sh -c true"),
]
TOLD, TAKES_OVER = "You were interrupted, because you have got the same result", "You take over this work"


def repeating(call, until, then):
    """A script that makes one call again and again, until its conversation has these words."""
    rest = list(then)
    return [lambda turn: (rest.pop(0) if rest else "Done.") if until in turn.text else call()] * 200


def report(role="implementer", outcome="Done"):
    return write(f".team/output/{role}.md", f"The {role}'s report\n\n## Outcome\n{outcome}\n")
