import math

import pytest

from cmux_team.prompts.registry import from_fields
from cmux_team.prompts.search import good_match, rank, search


def commands(described):
    keys = ("c1", "c2", "c3", "description")
    return [
        from_fields(dict(zip(keys, [*name.split(), text], strict=True))) for name, text in described.items()
    ]


COMMANDS = commands(
    {
        "git create branch": "Create a branch for the work",
        "git group-commit changes": "Group changes, then commit each",
        "git merge branch": "Merge a branch into its parent",
        "code review auth": "認証の変更をレビューする",
        "docs write notes": "リリースノートをREADMEに書く",
    }
)


def found(*queries):
    return [hit.command.c2 for hit in search(COMMANDS, queries)]


def test_the_score_is_bm25_over_words_and_their_parts():
    two = commands({"x1 y1 z1": "one-two", "x2 y2 z2": "three"})  # of 6 and 4 terms
    expected = math.log(2) * 2.2 / (1 + 1.2 * (0.25 + 0.75 * 6 / 5))
    assert [hit.score for hit in rank(two, ["two"])] == pytest.approx([expected, 0])


def test_ranks_are_fused_and_equals_keep_their_order():
    best, second, *_ = rank(COMMANDS, ["merge", " ", "parent"])
    assert (best.command.c2, best.ranks, best.score) == ("merge", [1, 1], pytest.approx(2 / 61))
    assert (second.command.c2, second.ranks, second.matches) == ("create", [2, 2], False)


@pytest.mark.parametrize(
    ("query", "first"),
    [("Commit!", "group-commit"), ("認証", "review"), ("ﾉｰﾄを作って", "write"), ("readme", "write")],
)
def test_words_are_found_in_english_and_japanese(query, first):
    assert found(query) == [first]


@pytest.mark.parametrize("query", ["bake a cake for the party", "天気を予報する", "", "?"])
def test_filler_words_match_nothing(query):
    assert found(query) == []


@pytest.mark.parametrize(
    ("wish", "expected"),
    [
        ("please commit my changes", "group-commit"),
        ("create a branch for fixing the login page on small screens", "create"),
        ("認証をレビューして", "review"),
        ("branch", None),
        ("create a landing page", None),
        ("write a poem about a parent", None),
    ],
)
def test_a_good_match_is_more_than_a_stray_word(wish, expected):
    command = good_match(COMMANDS, wish)
    assert (command and command.c2) == expected
