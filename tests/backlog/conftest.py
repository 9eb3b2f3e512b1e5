import pytest

from cmux_team.actions.backlog import import_backlog
from cmux_team.model.permissions import PERSON


@pytest.fixture
def load(project):
    """Save files in the project, and import them."""

    def save_and_import(files, caller=PERSON, **options):
        project.write(files)
        return import_backlog(project.team, caller, [project.root / name for name in files], **options)

    return save_and_import
