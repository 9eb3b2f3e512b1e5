import os
import shutil
import socket
import tempfile
from pathlib import Path

import pytest

from tests.support.github import LABEL, GitHub


@pytest.fixture
def github(project, home, monkeypatch):
    """The real `gh`, with a dummy token, where it can reach nothing but the scripted GitHub."""
    if [name for _, name in socket.if_nameindex()] != ["lo"] or not shutil.which("gh"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs gh, and `make test` with namespaces")
    with tempfile.TemporaryDirectory() as folder:  # a socket's path has to be short
        scripted = GitHub(project, Path(folder) / "github")
        (home / ".config/gh").mkdir(parents=True)
        (home / ".config/gh/config.yml").write_text(f"http_unix_socket: {scripted.server.path}\n")
        monkeypatch.setenv("GH_TOKEN", "dummy")
        project.configure(github={"label": LABEL})
        project.script("conductor", "echo hello > hello.txt; echo 'I said hello' > $OUTPUT")
        yield scripted
        project.close()
        scripted.server.unplug()
