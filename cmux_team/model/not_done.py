"""Reads what a lead says that its work lacks."""

import re

from cmux_team.model.agent_output import read_points, read_sections
from cmux_team.model.text import one_line

NOT_DONE_GATE = "not done"  # approving its concern files the rest as a draft
MAX_NOT_DONE = 10_000  # characters
MAX_ADMISSION = 300
_HEADINGS = ("Not done", "Not done yet", "Not implemented", "Remaining work", "Left to do")
# As in "None. Every point is done."
_NOTHING = re.compile(
    r"\W*(none|nothing|n/a)[*_]* ?[.,;:(–—-](?!.*\b(but|except|apart|only|not)\b).*", re.IGNORECASE
)
_ADMISSION = re.compile(
    r"\b(did|have|could)( not|n['’]t)( yet)? (implement(ed)?|finish(ed)?|get to)\b"
    r"|\b((is|are)( still)? not( yet)?|not yet) (implemented|done)\b"
    r"|\b(did|done|implemented) only (half|part|the first)\b|\bonly (did|implemented) (half|part|the first)\b"
    r"|\bremains? to be (done|implemented)\b|\bran out of time\b"
    r"|^\W*not done[*_]*:(?!\W*(none|nothing|n/a)\b)",
    re.IGNORECASE,
)


def read_not_done(output: str) -> str:
    """The points under `## Not done`, or under a heading that means the same."""
    sections = (read_points(output, heading) for heading in _HEADINGS)
    text = "\n".join(each for each in sections if each and not _NOTHING.fullmatch(each))
    return text if len(text) <= MAX_NOT_DONE else f"{text[:MAX_NOT_DONE]}\n[cut; its report has the rest]"


def find_admission(output: str) -> str:
    """The first sentence in the lead's account of its work that says, in English, that a part is missing."""
    texts = (
        each.text for each in read_sections(output) if each.name in ("", "summary", "findings", "outcome")
    )
    sentences = (sentence for text in texts for sentence in re.split(r"(?<=[.!?])\s+|\n", text))
    return one_line(next(filter(_ADMISSION.search, sentences), "").lstrip("-* "), MAX_ADMISSION)
