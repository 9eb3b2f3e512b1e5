"""A link that leaves the repository, or stands in for an ignored folder, never lands."""

import anyio
import pytest

from cmux_team.model.candidate import MergeConflict, ReworkRequired


def test_a_link_to_the_users_node_modules_is_left_out(project, worktrees):
    project.commit({".gitignore": "node_modules/\n"})
    project.write({"node_modules/left-pad": "precious\n"})
    task = worktrees.start(f"ln -s {project.root}/node_modules; touch work")
    assert task.land() == ["work"]
    assert (project.root / "node_modules/left-pad").read_text() == "precious\n"


@pytest.mark.parametrize(
    ("script", "why"),
    [
        ("ln -s /etc link", "outside the repository"),
        ("ln -s ../001/README.md link; git add link; git commit -qm link", "outside the repository"),
        ("ln -s . here; ln -s here/.. link", "outside the repository"),
        ("ln -sf /etc/hostname README.md", "outside the repository"),
        ("ln -s ../docs web/dist; git add -A; git commit -qm link", "a folder that git ignores"),
        ("ln -s ../docs web/dist; : > web/.gitignore; git add -A", "a folder that git ignores"),
    ],
)
def test_an_unsafe_link_goes_back_to_the_lead(project, worktrees, script, why):
    project.commit({"web/.gitignore": "/dist/\n", "docs/a": ""})
    with pytest.raises(ReworkRequired) as sent_back:
        worktrees.start(script).commit()
    assert why in sent_back.value.objection.evidence


def test_a_link_within_the_repository_lands(project, worktrees):
    project.commit({"docs/a": ""})
    task = worktrees.start("ln -s ../README.md docs/readme; ln -s docs manual")
    assert task.land() == ["docs/readme", "manual"]


def test_saved_work_holds_no_unsafe_link(project, worktrees):
    task = worktrees.start(f"ln -s {project.root} node_modules; touch work")
    anyio.run(task.workspace.save)
    assert project.git("ls-tree", "--name-only", "team/001").split() == ["README.md", "work"]


def test_work_that_is_saved_in_a_conflict_keeps_what_the_base_has_committed_in_the_teams_folder(
    project, worktrees
):
    task = worktrees.start("echo mine > README.md")
    project.commit({"README.md": "theirs\n", ".team/specs/cart.md": "A cart.\n"})
    with pytest.raises(MergeConflict):
        task.commit()
    assert anyio.run(task.workspace.save).files == ["README.md"]
