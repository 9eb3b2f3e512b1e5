import html
import re

import pytest

from cmux_team.ui.dashboard.markdown import markdown
from cmux_team.views.markdown import MARKDOWN

KEPT = [
    "__init__.py",
    "2*3*4 and 2**3**4 and **/*.py or src/**",
    r"C:\temp\_x and \d+\.",
    "rm -rf build `date` ``a`b``",
    "&amp; &lt; <b>Vec<String></b> ~~gone~~ [a](b) ![c](d) <http://e>",
    "[name]: value",
    "**Bold** words",
    "1. one\n5. five",
    "+ added",
    "| a |\n|---|\n| x || y |",
    "```rm -rf x\n```",
]


def on_the_page(text):
    return html.unescape(re.sub(r"<[^>]*>", "", MARKDOWN.render(text)))


def in_the_dashboard(text):
    return "".join(segment.text for segment in markdown(text, 100, keep_lines=True).segments)


@pytest.mark.parametrize("shown", [on_the_page, in_the_dashboard])
@pytest.mark.parametrize("text", KEPT)
def test_every_character_is_kept(text, shown):
    assert shown(text).split() == text.split()


def test_blocks_are_laid_out():
    page = MARKDOWN.render(
        "## Title\nWords\n---\n- one\n\n3. three\n4. four\n\n| a | b |\n|--|--|\n| 1 | 2 |"
    )
    tags = set(re.findall(r"<(\w+)", page))
    assert {"h2", "p", "hr", "ul", "ol", "table"} <= tags
    assert "pre" not in tags
