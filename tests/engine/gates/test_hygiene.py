"""No commit lands with a credential or a huge file, and no credential is repeated."""

import pytest

from tests.engine.gates.shop import KEY, follow_up, held

COMMIT_AND_REMOVE = "git add -A; git commit -qm Add; git rm -q {0}; git commit -qm Remove"


def test_neither_the_tree_nor_the_history_gains_a_credential_or_a_huge_file(project):
    (project.scratch / "key").write_text(f"KEY={KEY}\n")
    project.start(guard_secrets=True, max_attempts=2)
    kept = {
        ".env:1: Anthropic key": "cp $SCRATCH/key .env",
        "debug.log is a new log of over 5 MB": "dd if=/dev/zero of=debug.log bs=1048576 seek=20 count=0",
    }
    only_in_history = {
        "old.env:1: Anthropic key": "cp $SCRATCH/key old.env; " + COMMIT_AND_REMOVE.format("old.env"),
        "data.bin is a new file of over 50 MB": "dd if=/dev/zero of=data.bin bs=1048576 seek=60 count=0; "
        + COMMIT_AND_REMOVE.format("data.bin"),
        "a commit message: Anthropic key": "git commit -q --allow-empty -F $SCRATCH/key",
    }
    for finding, script in kept.items():
        assert finding in project.wait(project.task(script), code=1)
    for finding, script in only_in_history.items():
        project.wait(task := project.task(f"touch work-$CMUX_TEAM_AGENT_ID; if first; then {script}; fi"))
        assert finding in follow_up(project, task)
    allowed = project.task('echo "$(cat $SCRATCH/key)  # pragma: allowlist secret" > fixture.py')

    assert "marked as made up.\nfixture.py:1: Anthropic key" in held(project, allowed)
    assert project.landed() == ["003", "004", "005"]
    history = project.git("log", "--patch", "-m", "--stat", "main")
    assert [name for name in (KEY, ".env", "debug.log", "data.bin") if name in history] == []


@pytest.mark.slow
def test_a_credential_is_repeated_in_no_message_log_summary_or_notification(project):
    (project.scratch / "key").write_text(KEY)
    key, notified = f"$(cat '{project.scratch}/key')", project.scratch / "notified"
    project.commit({"old.env": f"KEY={KEY}\n", "test_a.py": "def test_a():\n    assert 1 + 1\n"})
    project.script("reviewer", "printf '## Verdict\\nApproved\\n' > $OUTPUT")
    project.start(
        check=f"echo using {key}; test ! -e bad",
        notify=f"cat >> '{notified}'",
        guard_secrets=True,
        guard_tests=True,
        review=True,
        max_attempts=2,
    )

    def reports(text):
        return f'printf "{text}" > $OUTPUT'

    removes = project.task("rm old.env; " + reports(f"## Summary\\nRemoved {key}\\n"))
    fails = project.task("touch bad")
    crashes = project.task(f"echo lost {key}; exit 1")
    asks = project.task(reports(f"## Outcome\\nBlocked: is {key} right?\\n"))
    raises = project.task(f'cmux-team create-task --type blocker --title "Use {key}?" --body {key}')
    weakens = project.task("rm -f test_a.py; " + reports(f"## Test changes\\nIt needs {key}\\n"))

    assert "Removed [redacted]" in project.wait(removes)
    assert "using [redacted]" in project.wait(fails, code=1)
    assert "lost [redacted]" in project.wait(crashes, code=1)
    assert "is [redacted] right?" in held(project, asks, "blocker")
    assert "Use [redacted]?" in held(project, raises, "blocker")
    assert "It needs [redacted]" in held(project, weakens)
    project.until(lambda: notified.exists() and notified.read_text().count("[redacted]") >= 10)
    assert "-KEY=[redacted]" in project.prompts(f"{removes}-reviewer")[0]
    assert KEY not in project.git("log", "--format=%B")
    files = [*project.team.folder.rglob("*"), *project.scratch.glob("*.prompt.*"), notified]
    with_key = [path.name for path in files if path.is_file() and KEY.encode() in path.read_bytes()]
    assert set(with_key) == {"implementer.md", "implementer.earlier.md"}  # what the agents wrote themselves
