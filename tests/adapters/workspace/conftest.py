import pytest

from tests.support.worktrees import Worktrees


@pytest.fixture
def worktrees(project):
    return Worktrees(project)
