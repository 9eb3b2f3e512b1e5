"""Reads the sections of an agent's output that the manager acts on, such as its outcome and `Not done`."""

import re
from collections.abc import Collection
from enum import StrEnum
from typing import NamedTuple

from cmux_team.model.text import HEADING, headings, one_line

_PUNCTUATION = " \t.!:,;-–—。："
# The patterns are compiled when they are used, since every command imports this file.
_NO_POINTS = r"\W*((none|nothing|no caveats|n/a|なし|特になし)( left| remains| to report)?\W*)?"
# As in "None. Every point is done."
_NONE_WITH_COMMENT = (
    r"(?i)\W*(none|nothing|n/a)[*_]* ?[.,;:(–—-]"
    r"(?!.*\b(but|except|apart|besides|other than|(al)?though|however|only|not)\b).*"
)
_FOR_MANAGER = ("outcome", "not done", "test changes", "untested", "disputed tests", "commit message")

NOT_DONE_GATE = "not done"  # approving its concern files the rest as a draft
MAX_NOT_DONE = 10_000  # characters
MAX_ADMISSION = 300
_HEADINGS = ("Not done", "Not done yet", "Not implemented", "Remaining work", "Left to do")
_ADMISSION = (
    r"(?i)\b(did|have|could)( not|n['’]t)( yet)? (implement(ed)?|finish(ed)?|get to)\b"
    r"|\b((is|are)( still)? not( yet)?|not yet) (implemented|done)\b"
    r"|\b(did|done|implemented) only (half|part|the first)\b|\bonly (did|implemented) (half|part|the first)\b"
    r"|\bremains? to be (done|implemented)\b|\bran out of time\b"
    r"|^\W*not done[*_]*:(?!\W*(none|nothing|n/a)\b)"
)


class Verdict(StrEnum):
    APPROVED = "Approved"
    CHANGES_REQUESTED = "Changes Requested"
    UNREADABLE = "no readable verdict"


class Outcome(StrEnum):
    DONE = "Done"
    NO_CHANGE_NEEDED = "No change needed"
    BLOCKED = "Blocked"


class StatedOutcome(NamedTuple):
    outcome: Outcome
    details: str  # after `Blocked`, the question


class AgentReport(NamedTuple):
    """An agent's output file, and what the manager reads from it."""

    text: str = ""  # a very long one is cut
    outcome: Outcome | None = None
    question: str = ""  # after `Blocked`
    unclear_words: str = ""  # with no outcome: the words that seem meant as one, such as `Gave up`
    verdict: Verdict = Verdict.UNREADABLE


class OutputSection(NamedTuple):
    name: str  # in lower case, without emphasis; empty for the text above the first heading
    text: str


def read_report(output: str, shown: str) -> AgentReport:
    if stated := read_outcome(output):
        return AgentReport(shown, stated.outcome, stated.details, verdict=read_verdict(output))
    return AgentReport(shown, unclear_words=read_unclear_outcome(output), verdict=read_verdict(output))


def read_sections(output: str) -> list[OutputSection]:
    """Split the output at its headings.

    One inside a code block does not count: an agent may quote the format.
    """
    output = output.replace("\r\n", "\n")
    sections, name, first_line, start = [], "", "", 0
    for heading in headings(output):
        sections.append(OutputSection(name, (first_line + output[start : heading.start()]).strip()))
        title, _, first_line = heading["text"].partition(":")  # as in `## Outcome: Done`
        name, start = _plain(title), heading.end()
    return [*sections, OutputSection(name, (first_line + output[start:]).strip())]


def read_section(output: str, name: str) -> str:
    """The last section of this name, since an agent may add to its output and keep the old text."""
    texts = [section.text for section in read_sections(output) if section.name == name.lower()]
    return texts[-1] if texts else ""


def read_points(output: str, name: str) -> str:
    """The last section of this name, with its subsections. It is empty if it only says `None`."""
    output = output.replace("\r\n", "\n")
    found = [(each, _plain(each["text"].partition(":")[0])) for each in headings(output)]
    if not (own := next((each for each, title in reversed(found) if title == name.lower()), None)):
        return ""
    ends = (
        each.start()
        for each, title in found
        if each.start() > own.start() and (len(each["level"]) <= len(own["level"]) or title in _FOR_MANAGER)
    )
    text = (own["text"].partition(":")[2].lstrip("*_") + output[own.end() : next(ends, None)]).strip()
    is_none = len(text) < 100 and re.fullmatch(_NO_POINTS, _plain(text))
    return "" if is_none or re.fullmatch(_NONE_WITH_COMMENT, text) else text


def read_verdict(output: str) -> Verdict:
    """Read a Reviewer's verdict. It is an approval only if every `## Verdict` section is one."""
    verdicts = set()
    for section in read_sections(output):
        if section.name == "verdict":
            first, *rest = map(_plain, section.text.split("\n"))
            verdicts |= {first, *(line for line in rest if line == "changes requested")}
    if verdicts == {"approved"}:
        return Verdict.APPROVED
    return Verdict.CHANGES_REQUESTED if "changes requested" in verdicts else Verdict.UNREADABLE


def read_outcome(output: str) -> StatedOutcome | None:
    """Read a lead's outcome. `Done. All tests pass.` is one, and `Done except for the tests` is not."""
    text = read_points(output, "Outcome")  # a question's options may have headings of their own
    for outcome in Outcome:
        words = r"\s+".join(outcome.split())
        end = r"(?![^\W_])" if outcome is Outcome.BLOCKED else r"(?=[*_` \t]*(?:$|[.!:。：–—]|- ))"
        if stated := re.match(rf"[-*_`\s]*{words}{end}[*_`]*", text, re.IGNORECASE | re.MULTILINE):
            details = re.sub(rf"^[{re.escape(_PUNCTUATION)}]*[*_]*\s", "", text[stated.end() :] + "\n")
            return StatedOutcome(outcome, details.strip())
    return None


def read_unclear_outcome(output: str) -> str:
    """For output with no readable outcome: the words that seem meant as one, such as `Gave up`."""
    blocked_without_heading = re.search(r"(?im)^\W{0,9}outcome\W{1,20}blocked\b.*", output)
    return read_section(output, "Outcome") or (blocked_without_heading[0] if blocked_without_heading else "")


def read_short_summary(output: str, limit: int = 1000) -> str:
    """The `## Summary` section, or else the first paragraph that is not for the manager."""
    texts = [each.text for each in read_sections(output) if each.text and each.name not in _FOR_MANAGER]
    summary = read_section(output, "Summary") or (texts[0].partition("\n\n")[0] if texts else "")
    return summary if len(summary) <= limit else summary[: limit - 1] + "…"


def demote_headings(output: str, ours: Collection[str]) -> str:
    """Puts these headings one level down, so that an agent's section cannot pass for one of the manager's."""
    names = {_plain(heading.lstrip("#")) for heading in ours}
    return HEADING.sub(lambda match: f"### {match[2]}" if _plain(match[2]) in names else match[0], output)


def _plain(line: str) -> str:
    without_emphasis = re.sub(r"[*_`]", "", line)
    return " ".join(without_emphasis.lower().split()).rstrip(_PUNCTUATION)


def read_not_done(output: str) -> str:
    """The points under `## Not done`, or under a heading that means the same."""
    text = "\n".join(filter(None, (read_points(output, heading) for heading in _HEADINGS)))
    return text if len(text) <= MAX_NOT_DONE else f"{text[:MAX_NOT_DONE]}\n[cut; its report has the rest]"


def find_admission(output: str) -> str:
    """The first sentence in the lead's account of its work that says, in English, that a part is missing."""
    texts = (
        each.text for each in read_sections(output) if each.name in ("", "summary", "findings", "outcome")
    )
    sentences = (sentence for text in texts for sentence in re.split(r"(?<=[.!?])\s+|\n", text))
    return one_line(next(filter(re.compile(_ADMISSION).search, sentences), "").lstrip("-* "), MAX_ADMISSION)
