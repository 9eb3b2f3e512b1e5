"""A throwaway repository and home, with the tests' scripted agents."""

import os
import sys
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from tests.conftest import GIT_CONFIG
from tests.support.project import Project


@contextmanager
def scratch_project():
    with TemporaryDirectory(prefix="cmux-team-bench-") as folder:
        Path(folder, ".gitconfig").write_text(GIT_CONFIG)
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        with patch.dict(os.environ, {"HOME": folder, "PATH": path, "LANG": "C.UTF-8"}, clear=True):
            project = Project(Path(folder, "project"))
            try:
                yield project
            finally:
                project.close()
