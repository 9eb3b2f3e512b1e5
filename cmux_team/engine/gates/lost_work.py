"""A lead that resolves a conflict, or mends a merge, may not drop what a task or a colleague has landed."""

import textwrap
from collections.abc import Sequence
from typing import NamedTuple

from anyio import to_thread

from cmux_team.analysis.lost_work import DroppedLine, dropped_lines
from cmux_team.engine.gates.gate import Facts, Gate, Policy
from cmux_team.model.agent_output import read_short_summary
from cmux_team.model.candidate import Candidate, GateResult, Objection, Pass, ReworkReason, Unknown
from cmux_team.model.run import Phase
from cmux_team.model.text import list_some, one_line

LISTED_LINES = 30
SEARCHED_LANDINGS = 50
MAX_COMPARED_MB = 5

Dropped = dict[str, list[DroppedLine]]  # by file


class _Side(NamedTuple):
    """One side of a merge: what changed from `old` to `new`. `other` is the commit that it met."""

    name: str
    old: str
    new: str
    other: str


class _Owner(NamedTuple):
    name: str
    heading: str


_USER = _Owner("the user", "")


def _key(candidate: Candidate, policy: Policy) -> str | None:
    return candidate.change_id if _sides(candidate, policy) and candidate.own_files else None


def _sides(candidate: Candidate, policy: Policy) -> list[_Side]:
    """The sides of a merge that the task's lead did not write, and has to keep."""
    if not (own := candidate.premade or candidate.before_merge):
        return []
    base = _Side(policy.base, own.base, candidate.base, own.head)
    return [base, _Side("the upstream", own.base, own.head, candidate.base)] if candidate.upstream else [base]


async def _evaluate(candidate: Candidate, policy: Policy, facts: Facts) -> GateResult:
    by_owner: dict[_Owner, Dropped] = {}
    unread: list[str] = []
    for side in _sides(candidate, policy):
        dropped, not_compared = await _compare(side, candidate, candidate.own_files, facts)
        unread += not_compared
        for owner, lines in (await _attribute(dropped, side, candidate, facts)).items():
            by_owner[owner] = by_owner.get(owner, {}) | lines
    users = by_owner.pop(_USER, {})
    if by_owner:
        return _objection(by_owner, unread, facts)
    if unread:
        return Unknown(_describe_unread(unread), flag="its conflict resolution could not be compared")
    if users:
        note = f"Its conflict resolution replaced a person's lines in {list_some(list(users))}."
        return Pass(note, flag="it replaced a person's lines")
    return Pass()


def _objection(by_owner: dict[_Owner, Dropped], unread: list[str], facts: Facts) -> Objection:
    names = list_some([owner.name for owner in by_owner])
    parts = [_describe(owner.heading, dropped) for owner, dropped in by_owner.items()]
    evidence = "\n\n".join([*parts, _describe_unread(unread)] if unread else parts)
    words = one_line(read_short_summary(facts.lead_report())) or "(none)"
    return Objection(
        ReworkReason.LOST_WORK,
        f"its conflict resolution drops the work of {names}",
        evidence,
        concern=f"Its conflict resolution drops the work of {names}.\n{evidence}\nIts lead's words: {words}",
        flag=f"it dropped work of {names}",
    )


async def _compare(
    side: _Side, candidate: Candidate, paths: Sequence[str], facts: Facts
) -> tuple[Dropped, list[str]]:
    """What the side gained and the candidate lacks, and the files of which that cannot be told."""
    commits = (side.old, side.new, candidate.head, side.other)
    blobs = [await facts.commits.blobs_in(commit, paths) for commit in commits]
    old, new, resolved = ({blob.path: blob.sha for blob in each} for each in blobs[:3])
    in_doubt = [path for path in paths if new.get(path) not in (old.get(path), resolved.get(path))]
    large = {blob.path for each in blobs for blob in each if blob.size > MAX_COMPARED_MB * 2**20}
    small = [path for path in in_doubt if path not in large]
    versions = [await facts.commits.read_files(commit, small) for commit in commits]
    texts = {path for path in small if not any("\0" in files.get(path, "") for files in versions)}

    def compare() -> Dropped:
        found = {path: dropped_lines(*(files.get(path) for files in versions)) for path in sorted(texts)}
        return {path: lines for path, lines in found.items() if lines}

    return await to_thread.run_sync(compare), [path for path in in_doubt if path not in texts]


async def _attribute(
    dropped: Dropped, side: _Side, candidate: Candidate, facts: Facts
) -> dict[_Owner, Dropped]:
    """Whose lines they are. Those that no commit accounts for are the side's, and never the user's."""
    by_owner: dict[_Owner, Dropped] = {}
    rest = dict(dropped)
    landings = await facts.commits.landings(side.old, side.new, dropped) if dropped else []
    for landing in landings[:SEARCHED_LANDINGS]:
        if landing.task_id and side.new == candidate.base:  # upstream, the id may be another team's
            owner = _Owner(
                f"task {landing.task_id}", f"Task {landing.task_id}: {facts.title_of(landing.task_id)}"
            )
        elif landing.colleague:
            owner = _Owner(landing.colleague, f"By {landing.colleague}:")
        elif candidate.upstream:  # a merge that nobody asked for may not even drop the user's lines
            continue
        else:
            owner = _USER
        step = side._replace(old=f"{landing.commit}^", new=landing.commit)
        its_lines, _ = await _compare(step, candidate, [path for path in rest if rest[path]], facts)
        for path, lines in its_lines.items():
            texts = {line.text for line in lines}
            if found := [line for line in rest[path] if line.text in texts]:
                by_owner.setdefault(owner, {}).setdefault(path, []).extend(found)
                rest[path] = [line for line in rest[path] if line.text not in texts]
    if rest := {path: lines for path, lines in rest.items() if lines}:
        by_owner[_Owner(side.name, f"On {side.name}:")] = rest
    return by_owner


def _describe_unread(paths: list[str]) -> str:
    return (
        f"It is not known whether it keeps the other side's change to {list_some(paths)}. "
        f"A file that is binary or over {MAX_COMPARED_MB} MB is not compared."
    )


def _describe(heading: str, dropped: Dropped) -> str:
    rows = [
        f"{path}:{line.line}: {'(it had deleted this) ' * line.restored}{_quote(line.text)}"
        for path, lines in dropped.items()
        for line in lines
    ]
    more = [f"and {len(rows) - LISTED_LINES} more lines"] if len(rows) > LISTED_LINES else []
    return "\n".join([heading, *rows[:LISTED_LINES], *more])


def _quote(line: str) -> str:
    """Quote a line. It is cut between words, since half of a credential could not be found and hidden."""
    return textwrap.shorten(line, 200, placeholder="…", break_on_hyphens=False)


LOST_WORK = Gate("lost work", Phase.COMMITTING, _key, _evaluate)
