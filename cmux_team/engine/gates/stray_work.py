"""What lands has to be the agents' work: all of it, nobody else's, and no scratch file."""

import re
from pathlib import PurePosixPath

from cmux_team.analysis.scope import looks_like_scratch, module_name, refers_to
from cmux_team.engine.gates.gate import Facts, Gate, Policy
from cmux_team.model.candidate import (
    Candidate,
    GateResult,
    Objection,
    Pass,
    ReworkReason,
    TooLargeToRead,
)
from cmux_team.model.run import Phase
from cmux_team.model.text import list_some

LISTED = 40
_NAMED_BY_FOLDER = ("index", "__init__", "mod", "init")


def _ignored_key(candidate: Candidate, policy: Policy) -> str | None:
    return f"{candidate.change_id} {candidate.ignored_sources}" if candidate.ignored_sources else None


async def _ignored(candidate: Candidate, policy: Policy, facts: Facts) -> GateResult:
    files, flag = candidate.ignored_sources, "git ignores files that it wrote"
    evidence = "\n".join(files[:LISTED])
    if needed := await _named_in_change(candidate, facts):
        concern = f"Its change names files that git ignores, and would land without them: {list_some(needed)}"
        return Objection(ReworkReason.IGNORED, flag, evidence, concern=concern, flag=flag)
    if not facts.was_sent_back(ReworkReason.IGNORED):
        return Objection(ReworkReason.IGNORED, flag, evidence, costs_attempt=False)
    return Pass(flag=flag)


async def _named_in_change(candidate: Candidate, facts: Facts) -> list[str]:
    """The ignored files that a changed file may import. With nothing else changed, they are the work."""
    try:
        texts = await facts.commits.read_files(candidate.head, candidate.own_files)
    except TooLargeToRead:
        texts = {}
    words = {word for text in texts.values() for word in re.findall(r"\w+", text)}

    def is_named(path: PurePosixPath) -> bool:
        stem = path.name.partition(".")[0]
        name = path.parent.name if stem in _NAMED_BY_FOLDER or path.suffix == ".go" else stem
        return words.issuperset(re.findall(r"\w+", name))

    return [name for name in candidate.ignored_sources if not texts or is_named(PurePosixPath(name))]


def _stash_key(candidate: Candidate, policy: Policy) -> str | None:
    return candidate.change_id if candidate.from_stash else None


async def _stash(candidate: Candidate, policy: Policy, facts: Facts) -> GateResult:
    cause, files = "it has changes from the user's stash", candidate.from_stash
    concern = f"It has changes that are in your stash, in {list_some(files)}."
    flag = "it has changes from your stash"
    return Objection(ReworkReason.STASH, cause, "\n".join(files[:LISTED]), concern=concern, flag=flag)


def _scratch_key(candidate: Candidate, policy: Policy) -> str | None:
    return candidate.change_id if any(map(looks_like_scratch, candidate.own_files)) else None


async def _scratch(candidate: Candidate, policy: Policy, facts: Facts) -> GateResult:
    stats = await facts.commits.file_stats(candidate.baseline, candidate.head)
    suspects = [each.path for each in stats if each.is_new and looks_like_scratch(each.path)][:LISTED]
    asked_for = "\n".join([facts.task_text(), *policy.expected_files, policy.check, policy.accept])
    unused = []
    for path in suspects:
        lines = await facts.commits.lines_with(candidate.head, module_name(path), except_in=suspects)
        if not refers_to(path, f"{asked_for}\n{lines}"):
            unused.append(path)
    if not unused:
        return Pass()
    if not facts.was_sent_back(ReworkReason.SCRATCH):
        cause = "it has scratch files"
        return Objection(ReworkReason.SCRATCH, cause, "\n".join(unused), costs_attempt=False)
    return Pass(flag=f"it added {list_some(unused, 3)}, which nothing refers to")


SCRATCH = Gate("scratch files", Phase.COMMITTING, _scratch_key, _scratch)
IGNORED_FILES = Gate("ignored files", Phase.COMMITTING, _ignored_key, _ignored)
STASH = Gate("stash", Phase.COMMITTING, _stash_key, _stash)
