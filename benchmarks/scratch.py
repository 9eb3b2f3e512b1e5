"""A throwaway repository and home, with the tests' scripted agents."""

import os
import sys
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from tests.conftest import GIT_CONFIG, RULE_CACHE
from tests.support.project import Project


@contextmanager
def scratch_project():
    with TemporaryDirectory(prefix="cmux-team-bench-") as folder:
        Path(folder, ".gitconfig").write_text(GIT_CONFIG)
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        env = {"HOME": folder, "PATH": path, "LANG": "C.UTF-8", "KF_RULE_CACHE_DIR": RULE_CACHE}
        with patch.dict(os.environ, env, clear=True):
            project = Project(Path(folder, "project"))
            try:
                yield project
            finally:
                project.close()
