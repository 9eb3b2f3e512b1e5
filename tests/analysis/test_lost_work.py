"""Which resolutions of a conflict keep the base's work."""

import pytest

from cmux_team.analysis.lost_work import DroppedLine, dropped_lines

ANCESTOR = "def send(url, body):\n    log(body)\n    return post(url, body)\n"
BASE = "def send(url, body, timeout):\n    return post(url, body)\n\ndef ping():\n    return get('/ping')\n"
OURS = "def send(url, body, retries):\n    log(body)\n    return post(url, body)\n"
COMBINED = BASE.replace("timeout", "retries, timeout")


@pytest.mark.parametrize("ours", [OURS, None])
def test_taking_only_our_side_is_found(ours):
    assert dropped_lines(ANCESTOR, BASE, OURS, ours) == [
        DroppedLine(1, "def send(url, body, timeout):"),
        DroppedLine(4, "def ping():"),
        DroppedLine(5, "    return get('/ping')"),
        DroppedLine(2, "    log(body)", restored=True),
    ]


@pytest.mark.parametrize("ours", [OURS, None])
@pytest.mark.parametrize(
    "resolved",
    [
        BASE,
        COMBINED,
        "\ufeff" + COMBINED.replace("\n", "\r\n"),
        COMBINED.replace("    ", "\t").replace("'", '"'),
        "\n\n".join(reversed(COMBINED.split("\n\n"))),
        COMBINED.replace("(url, body, retries, timeout)", "(\n url,\n body,\n retries,\n timeout,\n)"),
        COMBINED.replace("get('/ping')", "get(\n'/ping',\n)"),
    ],
)
def test_a_combination_of_both_sides_passes(resolved, ours):
    assert dropped_lines(ANCESTOR, BASE, resolved, ours) == []


def test_a_similar_line_of_our_own_does_not_stand_in_for_the_bases():
    base, ours = "a = 1\nassert f(x, y) == 2\n", "a = 1\nassert f(x, y) == 3\n"
    assert dropped_lines("a = 1\n", base, ours, ours) == [DroppedLine(2, "assert f(x, y) == 2")]
    assert dropped_lines("a = 1\n", base, base + ours, ours) == []


def test_a_new_line_may_follow_our_rename():
    ancestor, ours = "x = fetch(a)\n", "x = load(a)\n"
    base = ancestor + "y = fetch(b, c)\n"
    assert dropped_lines(ancestor, base, ours + "y = load(b, c)\n", ours) == []


def test_a_value_that_both_sides_changed_is_dropped_if_ours_wins():
    assert dropped_lines("limit = 1\n", "limit = 2\n", "limit = 3\n", "limit = 3\n") == [
        DroppedLine(1, "limit = 2")
    ]


def test_we_may_delete_our_copy_of_a_line_that_the_base_repeated():
    assert dropped_lines("a\nb\n", "a\nb\na\n", "b\na\n", "b\n") == []


def test_absent_files():
    assert dropped_lines(None, "new\n", None) == [DroppedLine(1, "new")]
    assert dropped_lines("old\n", None, "old\nmine\n") == [DroppedLine(1, "old", restored=True)]
    assert dropped_lines("old\n", None, None) == dropped_lines("old\n", "old\n", None) == []
