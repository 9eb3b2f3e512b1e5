"""A lead that resolves a conflict may not drop what another task has landed."""

import textwrap

from anyio import to_thread

from cmux_team.analysis.lost_work import DroppedLine, dropped_lines
from cmux_team.engine.gates.gate import Facts, Gate, Policy
from cmux_team.model.agent_output import read_short_summary
from cmux_team.model.candidate import Candidate, GateResult, Objection, Pass, ReworkReason
from cmux_team.model.run import Phase
from cmux_team.model.text import list_some, one_line

LISTED_LINES = 30
SEARCHED_LANDINGS = 50

Dropped = dict[str, list[DroppedLine]]  # by file


def _key(candidate: Candidate, policy: Policy) -> str | None:
    return candidate.change_id if candidate.before_merge and candidate.files else None


async def _evaluate(candidate: Candidate, policy: Policy, facts: Facts) -> GateResult:
    assert candidate.before_merge
    dropped = await _dropped(candidate.before_merge.base, candidate.base, candidate, candidate.files, facts)
    if not dropped:
        return Pass()
    by_task = await _attribute(dropped, candidate, facts)
    if not by_task:
        note = f"Its conflict resolution replaced a person's lines in {list_some(list(dropped))}."
        return Pass(note, flag="it replaced a person's lines")
    names = list_some([f"task {task_id}" for task_id in by_task])
    evidence = "\n\n".join(
        _describe(f"Task {each}: {facts.title_of(each)}", by_task[each]) for each in by_task
    )
    words = one_line(read_short_summary(facts.lead_report())) or "(none)"
    return Objection(
        ReworkReason.LOST_WORK,
        f"its conflict resolution drops the work of {names}",
        evidence,
        concern=f"Its conflict resolution drops the work of {names}.\n{evidence}\nIts lead's words: {words}",
        flag=f"it dropped work of {names}",
    )


async def _dropped(old: str, new: str, candidate: Candidate, paths: tuple[str, ...], facts: Facts) -> Dropped:
    """What the base gained between two of its commits, and the candidate lacks."""
    assert candidate.before_merge
    commits = (old, new, candidate.head, candidate.before_merge.head)
    versions = [await facts.commits.read_files(commit, paths) for commit in commits]

    def compare() -> Dropped:
        found = {path: dropped_lines(*(files.get(path) for files in versions)) for path in paths}
        return {path: lines for path, lines in found.items() if lines}

    return await to_thread.run_sync(compare)


async def _attribute(dropped: Dropped, candidate: Candidate, facts: Facts) -> dict[str, Dropped]:
    """For each task that landed some of these lines: which."""
    assert candidate.before_merge
    by_task: dict[str, Dropped] = {}
    landings = await facts.commits.landings(candidate.before_merge.base, candidate.base, dropped)
    for landing in [each for each in landings if each.task_id][:SEARCHED_LANDINGS]:
        its_lines = await _dropped(f"{landing.commit}^", landing.commit, candidate, tuple(dropped), facts)
        for path, lines in its_lines.items():
            texts = {line.text for line in lines}
            if still_on_base := [line for line in dropped[path] if line.text in texts]:
                by_task.setdefault(landing.task_id, {})[path] = still_on_base
    return by_task


def _describe(heading: str, dropped: Dropped) -> str:
    rows = [
        f"{path}:{line.line}: {'(it had deleted this) ' * line.restored}{_quote(line.text)}"
        for path, lines in dropped.items()
        for line in lines
    ]
    more = [f"and {len(rows) - LISTED_LINES} more lines"] if len(rows) > LISTED_LINES else []
    return "\n".join([heading, *rows[:LISTED_LINES], *more])


def _quote(line: str) -> str:
    """It is cut between words, since half of a credential could no longer be found and hidden."""
    return textwrap.shorten(line, 200, placeholder="…", break_on_hyphens=False)


LOST_WORK = Gate("lost work", Phase.COMMITTING, _key, _evaluate)
