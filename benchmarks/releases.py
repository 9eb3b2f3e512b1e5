"""Downloads and unpacks releases of other projects, with pip, npm and apt as this machine has them set up.

None of their code is run.
"""

import shutil
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"


def fetch(cache_folder, source, name, version):
    """The folder with this release. It is downloaded only once."""
    folder = cache_folder / name / version
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache_folder) as scratch:
            archive = _download(cache_folder, source, name, version, Path(scratch))
            unpacked = Path(scratch, "unpacked")
            if source == "pypi":
                shutil.unpack_archive(archive, unpacked, "zip")
            else:
                unpacked.mkdir()
                _run("tar", "-xf", archive, "--strip-components=1", cwd=unpacked)
            unpacked.rename(folder)
    return folder


def _download(cache_folder, source, name, version, scratch):
    if source == "pypi":  # wheels, since pip runs a source package's code. These hold their tests
        platforms = [
            f"--platform={each}_x86_64" for each in ("manylinux1", "manylinux2014", "manylinux_2_28")
        ]
        options = ["--quiet", "--no-deps", "--only-binary=:all:", "--python-version=3.9", *platforms]
        _run(sys.executable, "-m", "pip", "download", *options, f"{name}=={version}", cwd=scratch)
        return next(scratch.glob("*.whl"))
    if source == "npm":
        _run("npm", "pack", "--silent", "--ignore-scripts", f"{name}@{version}", cwd=scratch)
        return next(scratch.glob("*.tgz"))
    options = _apt_options(cache_folder, version)
    _run("apt-get", *options, "source", "--download-only", "--only-source", name, cwd=scratch)
    return next(scratch.glob("*.orig.tar.??"), None) or next(scratch.glob("*.orig.tar.bz2"))


@cache
def _apt_options(cache_folder, suite):
    """For an index of one suite's sources, which is kept apart from the machine's own."""
    folder = cache_folder / f".apt-{suite}"
    (folder / "partial").mkdir(parents=True, exist_ok=True)
    mirror = _run("apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian", cwd=folder).split()[
        0
    ]
    sources = cache_folder / f".{suite}.list"
    sources.write_text(f"deb-src [signed-by={KEYRING}] {mirror} {suite} main\n")
    settings = {"Etc::SourceList": sources, "Etc::SourceParts": "-", "State::Lists": folder, "Cache": folder}
    options = [f"-oDir::{name}={value}" for name, value in settings.items()]
    _run("apt-get", *options, "update", cwd=folder)
    return options


def _run(*command, cwd):
    return subprocess.run(command, cwd=cwd, check=True, text=True, stdout=subprocess.PIPE).stdout
