import json
import shutil
import tempfile
import threading
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingUnixStreamServer
from urllib.parse import parse_qs, urlsplit

import pytest

from tests.support.knowledge_cli import cmux_team
from tests.support.skill_files import write, write_skill

ECHO = "import sys\nprint(sys.argv[1:], sys.stdin.read())\nsys.exit(3)\n"


@pytest.fixture
def skill(team):
    write(write_skill(team.skills / "pdf") / "scripts/echo.py", ECHO)
    return team.skills / "pdf"


@pytest.fixture
def engine(monkeypatch):
    """Stands in for docker's engine, far enough to record what the real client asks of it."""
    if not shutil.which("docker"):
        pytest.skip("docker is not installed")
    asked = {"images": [], "containers": []}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            is_missing = "/images/" in self.path and not any(tag in self.path for tag in asked["images"])
            self.answer(404 if is_missing else 200, {"ApiVersion": "1.44"})

        def do_POST(self):
            if "/build" in self.path:
                for line in self.rfile:
                    if line == b"0\r\n":  # the last chunk
                        break
                asked["images"] += parse_qs(urlsplit(self.path).query)["t"]
                self.answer(200, {"stream": "Step 1/1"})
            else:
                asked["containers"].append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
                self.answer(500, {"message": "recorded"})

        def answer(self, status, body):
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Api-Version", "1.44")
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        def log_message(self, *args):
            pass

    with tempfile.TemporaryDirectory() as folder, ThreadingUnixStreamServer(f"{folder}/s", Handler) as server:
        monkeypatch.setenv("DOCKER_HOST", f"unix://{folder}/s")
        monkeypatch.setenv("DOCKER_BUILDKIT", "0")
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield asked
        server.shutdown()


@pytest.mark.parametrize("name", ["scripts/echo.py", "echo.py", "echo"])
def test_only_the_scripts_output_and_exit_code_come_back(skill, name):
    done = cmux_team("skills", "run", "pdf", name, "--help", "$(a b)", stdin="piped", code=3)
    assert (done.stdout, done.stderr) == ("['--help', '$(a b)'] piped\n", "")


def test_a_script_needs_no_executable_bit(skill):
    write(skill / "where", '#!/bin/sh\r\necho "$SKILL_DIR"\n')
    assert cmux_team("skills", "run", "pdf", "where").stdout == f"{skill}\n"


def test_a_script_outside_the_skill_is_refused(skill):
    write(skill.parent / "other.py", ECHO)
    assert "outside the skill" in cmux_team("skills", "run", "pdf", "../other.py", code=1).stderr


def test_the_image_is_built_once_and_docker_understands_the_arguments(skill, engine, tmp_path):
    write(skill / "Dockerfile", "FROM scratch\n")
    here = write(tmp_path / 'a,"b": c/input', "").parent
    (here / ".team").symlink_to(skill.parents[1])
    for _ in range(2):
        done = cmux_team("skills", "run", "--engine=docker", "pdf", "echo", "-v", cwd=here, code=125)
    assert done.stdout == ""
    [image], container = engine["images"], engine["containers"][1]
    assert (container["Image"], container["WorkingDir"]) == (image, str(here))
    assert container["Entrypoint"] + container["Cmd"] == ["python3", "/skill/scripts/echo.py", "-v"]
    assert container["HostConfig"]["Mounts"] == [
        {"Type": "bind", "Source": str(skill), "Target": "/skill", "ReadOnly": True},
        {"Type": "bind", "Source": str(here), "Target": str(here)},
    ]


def test_with_no_engine_a_skill_with_a_dockerfile_runs_here_only_when_told_to(skill, monkeypatch):
    write(skill / "Dockerfile", "FROM scratch\n")
    monkeypatch.setenv("DOCKER_HOST", "unix://no-such-socket")
    assert "--engine none" in cmux_team("skills", "run", "--engine=docker", "pdf", "echo", code=1).stderr
    cmux_team("skills", "run", "--engine=none", "pdf", "echo", code=3)
