from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cmux_team.errors import TeamError
from cmux_team.store.front_matter import line_of, parse, render

PIECES = [*"\n\n  \t:#-[]{},'\"|>&*!?\\a1認\x85\u2028", ": ", " #", "- ", "---", "null", "title: ", "\nb: "]
texts = st.text() | st.lists(st.sampled_from(PIECES)).map("".join)
keys = st.from_regex(r"[a-c][a-z_-]{0,8}", fullmatch=True)
values = st.recursive(texts, lambda inner: st.lists(inner) | st.dictionaries(keys, inner), max_leaves=6)
thorough = settings(deadline=None, database=None, derandomize=True, max_examples=300)


def fields_of(header):
    return parse(f"---\n{header}\n---\nBody\n", "task.md").fields


@thorough
@given(texts, st.dictionaries(keys, values, max_size=4), texts)
@pytest.mark.slow
def test_what_is_rendered_is_read_back(title, others, body):
    fields = {"title": title, **others}
    assert parse(render(fields, body), "task.md") == (fields, body)


@thorough
@given(texts)
def test_any_header_is_read_or_refused_with_a_message(header):
    with suppress(TeamError):
        assert isinstance(fields_of(header), dict)


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        ("id: 010\nexclusive: no", {"id": "010", "exclusive": "no"}),
        ("Title: Fix: the #12 bug", {"title": "Fix: the #12 bug"}),
        ("title: [WIP] it's *bold*", {"title": "[WIP] it's *bold*"}),
        ('title: "Quoted" and more', {"title": '"Quoted" and more'}),
        ('title: "Quoted" # a comment', {"title": "Quoted"}),
        ("title:No space", {"title": "No space"}),
        ("title: null\nrole: null\nagent:", {"title": "null", "role": "", "agent": ""}),
        ("description: One: two\n  three\n\n  four", {"description": "One: two three\nfour"}),
        ("description:\n  Use when: a\n  or b", {"description": "Use when: a or b"}),
        ("description: |\n  a: b: c\n\n  # d\nx: y", {"description": "a: b: c\n\n# d\n", "x": "y"}),
        ("priority: high  # note: see #3", {"priority": "high"}),
        ("priority: # none yet", {"priority": ""}),
        ("name: pdf # a comment", {"name": "pdf"}),
        ("depends_on: #3", {"depends_on": "#3"}),
        ("depends_on: [#3, T004]", {"depends_on": ["3", "T004"]}),
        ("depends_on:\n  - #3\n  - 4", {"depends_on": ["3", "4"]}),
        ("depends_on:\n- #3\n- 4", {"depends_on": ["3", "4"]}),
        ("created_by: @me\nfiles: *.py\nnote: !x", {"created_by": "@me", "files": "*.py", "note": "!x"}),
        ("argument-hint: [file] [format]", {"argument-hint": "[file] [format]"}),
        ("uv:\n  - target: What: a path", {"uv": [{"target": "What: a path"}]}),
        ("options: # all\n  edition: [a, b]", {"options": {"edition": ["a", "b"]}}),
    ],
)
def test_a_header_is_read_as_its_author_meant_it(header, expected):
    assert fields_of(header) == expected


@pytest.mark.parametrize(
    ("header", "message"),
    [
        ("a: 1\nA: 2", "line 3: `a` is given twice"),
        ("a: 1\nb: [1, 2\nc: 3", "line 3"),
        ("a: 1\nb: 2\nno colon\nc: 3", "line 4"),
        ("a: 認認認認認\nb: \x1b\nc: 1\nd: 2", "line 3: a control character"),
        ("just words", "not made of `key: value` lines"),
        ("a: [&x [1], *x]", "aliases"),
        ("a: " + "[" * 5000, "nesting"),
        ("a: " + "x" * 70_000, "over 64 KB"),
    ],
    ids=range(8),
)
def test_a_broken_header_is_refused_with_its_line(header, message):
    with pytest.raises(TeamError, match=rf"task\.md.*{message}"):
        fields_of(header)


def test_front_matter_that_never_ends_is_refused():
    with pytest.raises(TeamError, match="never ends"):
        parse("---\ntitle: A\n\nBody\n", "task.md")


@pytest.mark.parametrize("text", ["Plain\n\n---\na: b\n---\n", "# Title\n\n---\n\nText\n\n---\n", ""])
def test_rules_in_a_body_are_not_front_matter(text):
    assert parse(text, "task.md") == ({}, text)


def test_blank_lines_and_a_title_may_stand_above_the_header():
    assert parse("\n# Title\n\n---\na: b\n---\nText\n", "task.md") == ({"a": "b"}, "# Title\nText\n")


def test_the_line_of_a_key_is_found_in_any_spelling():
    assert line_of("depends_on", "---\ntitle: A\nDepends-On: 3\n---\n") == 3
