"""Reads a Reviewer's verdict. Whatever is not clearly an approval is none."""

import re
from enum import StrEnum


class Verdict(StrEnum):
    APPROVED = "Approved"
    CHANGES_REQUESTED = "Changes Requested"
    UNREADABLE = "no readable verdict"


_FENCED = re.compile(r"^ {0,3}(`{3,}|~{3,}).*?(?:^ {0,3}\1|\Z)", re.MULTILINE | re.DOTALL)


def read_verdict(output: str) -> Verdict:
    """Every `## Verdict` counts, and none in a code block: a review may quote the format."""
    text = _FENCED.sub("(code)", output)
    lines = [" ".join(re.sub(r"[*_`]", "", line).lower().split()) for line in text.splitlines()]
    said = set()
    for section in re.split(r"^## verdict$", "\n".join(filter(None, lines)), flags=re.MULTILINE)[1:]:
        first, *rest = section.partition("\n#")[0].strip().split("\n")
        said |= {first, *(line for line in rest if line == "changes requested")}
    if said == {"approved"}:
        return Verdict.APPROVED
    return Verdict.CHANGES_REQUESTED if "changes requested" in said else Verdict.UNREADABLE
