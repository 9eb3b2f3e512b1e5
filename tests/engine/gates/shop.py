"""A small project with real tests, and the words with which a scripted lead ends."""

import random
import string

PYTEST = "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 python -B -m pytest -q -p no:cacheprovider"
TEST_EMPTY = "from shop import total\n\n\ndef test_empty():\n    assert total([]) == 0\n"
TEST_TOTAL = "from shop import total\n\n\ndef test_total():\n    assert total([2, 3]) == 5\n"
FILES = {
    ".gitignore": "report.xml\n",
    "Makefile": f"test:\n\t{PYTEST} --junitxml=report.xml\n",
    "shop.py": "def total(prices):\n    return sum(prices)\n",
    "test_empty.py": TEST_EMPTY,
    "test_total.py": TEST_TOTAL,
}
BROKEN = "def total(prices):\n    return 0\n"  # only test_total fails on it
# Built at run time, so that this repository holds no key.
KEY = "sk-ant-" + "api03-" + "".join(random.Random(1).choices(string.ascii_letters, k=95))


def put(path, text):
    """One line of a script, which writes a file."""
    escaped = text.replace("\n", "\\n").replace("\t", "\\t").replace("'", "'\\''")
    return f"printf '%b' '{escaped}' > {path}"


def says(output):
    return put("$OUTPUT", output)


def held(project, task, kind="approval"):
    """Wait until this task needs a person, and return the reason."""

    def reasons():
        items = project.status()["attention"]
        return [item["reason"] for item in items if (item["task_id"], item["kind"]) == (task, kind)]

    return project.until(reasons)[0]


def follow_up(project, task):
    """What the task's lead was told when its work first came back."""
    return project.prompts(f"{task}-implementer")[1].partition("\n[cmux-team message 1]\n")[2]


def summary(project, task):
    return (project.team.output(task) / "summary.md").read_text()
