"""Where both sides only add lines to a changelog, both are kept, with no agent."""

import anyio
import pytest

from cmux_team.adapters.workspace.changelogs import resolve_changelogs
from cmux_team.analysis.sources import is_changelog
from cmux_team.model.candidate import MergeConflict
from cmux_team.system.git import Git
from tests.support.worktrees import shell

START = "# Changelog\n\n## Unreleased\n\n- Old\n"


@pytest.fixture
def merged(project):
    """Merge two versions of a changelog. The result is None if the conflict is left."""

    def merge(ancestor, first, second):
        path, git = project.root / "CHANGES.md", Git(project.root)
        for step, text in (
            ("checkout -qB one", ancestor),
            ("checkout -qB two", second),
            ("checkout -q one", first),
        ):
            shell(f"git {step}", project.root)
            path.unlink(missing_ok=True) if text is None else path.write_bytes(text.encode())
            shell("git add --all && git commit --allow-empty -qm Change", project.root)
        assert not git.run("merge", "two").ok
        as_git_left_it = path.read_bytes()
        if resolve_changelogs(git, ["CHANGES.md"], ours_first=True):
            assert path.read_bytes() == as_git_left_it
            return None
        assert not git("diff")
        return path.read_bytes().decode()

    return merge


@pytest.mark.parametrize(
    ("ancestor", "first", "second", "expected"),
    [
        ("- Old\n", "- Old\n- A\n", "- Old\n- B\n", "- Old\n- A\n- B\n"),
        ("- Old", "- Old\n- A", "- Old\n- B", "- Old\n- A\n- B\n"),
        (
            "\ufeff# 変更\r\n",
            "\ufeff# 変更\r\n- A\r\n",
            "\ufeff# 変更\r\n- B\r\n",
            "\ufeff# 変更\r\n- A\r\n- B\r\n",
        ),
        (None, "# Log\n\n- A\n", "# Log\n\n- B\n", "# Log\n\n- A\n- B\n"),
        # git's own union would keep one of the two last lines.
        ("", "- A\n  (Fixed)\n", "- B\n  (Fixed)\n", "- A\n  (Fixed)\n- B\n  (Fixed)\n"),
        ("## 1\n", "## New\n\n- A\n\n## 1\n", "## New\n\n- B\n\n## 1\n", "## New\n\n- A\n- B\n\n## 1\n"),
        ("- Old\n", "- Old\n\n### Fixed\n- A\n", "- Old\n- B\n", "- Old\n- B\n\n### Fixed\n- A\n"),
        ("- Old\n", "## 1.0\n- Old\n", "### Fixed\n- B\n- Old\n", "### Fixed\n- B\n## 1.0\n- Old\n"),
        (
            "History\n=======\n* Old\n",
            "History\n=======\n1.0\n---\n* Old\n",
            "History\n=======\n* B\n* Old\n",
            "History\n=======\n* B\n1.0\n---\n* Old\n",
        ),
        (
            "Typo\n\n\n- Old\n",
            "Mended\n\n\n- Old\n- A\n",
            "Typo\n\n\n- Old\n- B\n",
            "Mended\n\n\n- Old\n- A\n- B\n",
        ),
        # One side does more than add.
        ("- Old\n", "- Older\n", "- Old\n- B\n", None),
        ("- Old\n- Gone\n", "- Old\n", "- Old\n- Gone\n- B\n", None),
        ("- Old\n", None, "- Old\n- B\n", None),
        ("\0\n", "\0\nA\n", "\0\nB\n", None),
    ],
)
def test_only_additions_are_combined_and_each_stays_under_its_heading(
    merged, ancestor, first, second, expected
):
    assert merged(ancestor, first, second) == expected


def test_a_project_that_says_how_the_file_merges_is_followed(project, merged):
    project.commit({".gitattributes": "CHANGES.md -merge\n"})
    assert merged("", "- A\n", "- B\n") is None


def test_a_changelog_is_known_by_its_name():
    assert all(map(is_changelog, ["CHANGELOG.md", "pkg/ChangeLog", "docs/release-notes.rst", "NEWS"]))
    assert not any(map(is_changelog, ["history.py", "bin/news", "debian/changelog", "CHANGELOG.md/a"]))


def test_the_merge_queue_predicts_the_tree_that_the_task_gets(project, worktrees):
    project.commit({"CHANGELOG.md": START})
    first, second = (worktrees.start(f"echo '- {name}' >> CHANGELOG.md; touch {name}") for name in "AB")
    ahead, candidate = first.commit(), second.commit()
    predicted = anyio.run(second.repository.merge_ahead, second.run, candidate, ahead)
    first.land()
    merged = second.commit()
    assert (merged.tree, merged.change_id) == (predicted.tree, candidate.change_id)
    assert merged.before_merge is None  # so the lost-work gate has nothing to judge
    second.land()
    assert (project.root / "CHANGELOG.md").read_text() == f"{START}- A\n- B\n"


def test_the_work_of_two_dependencies_is_combined(project, worktrees):
    project.commit({"CHANGELOG.md": START})
    heads = [worktrees.start(f"echo '- {name}' >> CHANGELOG.md").commit().head for name in "AB"]
    task = worktrees.start()
    for head in heads:
        anyio.run(task.workspace.merge, head, "a dependency")
    assert sorted(task.sh("git show HEAD:CHANGELOG.md | tail -2").splitlines()) == ["- A", "- B"]


def test_the_lead_gets_only_the_other_conflicts(project, worktrees):
    project.commit({"CHANGELOG.md": START})
    first, second = (worktrees.start(f"echo '- {name}' | tee -a CHANGELOG.md > notes") for name in "AB")
    first.land()
    with pytest.raises(MergeConflict) as conflict:
        second.commit()
    assert conflict.value.files == ["notes"]
    assert (second.path / "CHANGELOG.md").read_text() == f"{START}- A\n- B\n"
