"""A lead that resolves a conflict may not drop what another task has landed."""

from functools import partial

from anyio import to_thread

from cmux_team.analysis.lost_work import DroppedLine, dropped_lines
from cmux_team.analysis.secrets import hide_secrets
from cmux_team.engine.gates.gate import Gate
from cmux_team.model.agent_output import read_short_summary
from cmux_team.model.candidate import BeforeConflict, Candidate, GateResult, Pass, Rework, ReworkReason
from cmux_team.model.run import Phase
from cmux_team.model.text import list_some, one_line

LISTED_LINES = 30
SEARCHED_LANDINGS = 50

Dropped = dict[str, list[DroppedLine]]  # by file


class LostWorkGate(Gate):
    name = "lost work"
    phase = Phase.COMMITTING

    def key(self, candidate: Candidate) -> str | None:
        return candidate.change_id if self._before_merge(candidate) and candidate.files else None

    async def evaluate(self, candidate: Candidate) -> GateResult:
        run, before = self.task.run, self._before_merge(candidate)
        assert before
        dropped = await self._dropped(before.base, candidate.base, candidate, candidate.files)
        if not dropped:
            return Pass()
        by_task = await self._attribute(dropped, candidate)
        if not by_task:
            note = f"Its conflict resolution replaced a person's lines in {list_some(list(dropped))}."
            return Pass(note, flag="it replaced a person's lines")
        names = list_some([f"task {task_id}" for task_id in by_task])
        evidence = "\n\n".join(self._describe(task_id, lines) for task_id, lines in by_task.items())
        if ReworkReason.LOST_WORK not in run.rework_reasons:
            cause = f"its conflict resolution drops the work of {names}"
            return Rework(ReworkReason.LOST_WORK, cause, evidence, costs_attempt=False)
        words = one_line(read_short_summary(self.task.agents.output_of(run.lead_id))) or "(none)"
        concern = f"Its conflict resolution drops the work of {names}.\n{evidence}\nIts lead's words: {words}"
        return Pass(concern, flag=f"it dropped work of {names}", concern=concern)

    def _before_merge(self, candidate: Candidate) -> BeforeConflict | None:
        """A lead that merges the base itself can drop work without our meeting any conflict."""
        return candidate.own_merge or self.task.run.before_conflict

    async def _dropped(self, old: str, new: str, candidate: Candidate, paths: tuple[str, ...]) -> Dropped:
        """What the base gained between two of its commits, and the candidate lacks."""
        before = self._before_merge(candidate)
        assert before
        commits = (old, new, candidate.head, before.head)
        versions = [await self.task.repository.read_files(commit, paths) for commit in commits]

        def compare() -> Dropped:
            found = {path: dropped_lines(*(files.get(path) for files in versions)) for path in paths}
            return {path: lines for path, lines in found.items() if lines}

        return await to_thread.run_sync(compare)

    async def _attribute(self, dropped: Dropped, candidate: Candidate) -> dict[str, Dropped]:
        """For each task that landed some of these lines: which."""
        before = self._before_merge(candidate)
        assert before
        by_task: dict[str, Dropped] = {}
        landings = await self.task.repository.landings(before.base, candidate.base, dropped)
        for landing in [each for each in landings if each.task_id][:SEARCHED_LANDINGS]:
            its_lines = await self._dropped(f"{landing.commit}^", landing.commit, candidate, tuple(dropped))
            for path, lines in its_lines.items():
                texts = {line.text for line in lines}
                if still_on_base := [line for line in dropped[path] if line.text in texts]:
                    by_task.setdefault(landing.task_id, {})[path] = still_on_base
        return by_task

    def _describe(self, task_id: str, dropped: Dropped) -> str:
        entry = self.task.live.tasks.entries.get(task_id)
        hide = partial(hide_secrets, self.task.live.settings)
        rows = [
            f"{path}:{line.line}: {'(it had deleted this) ' * line.restored}{one_line(hide(line.text), 200)}"
            for path, lines in dropped.items()
            for line in lines
        ]
        more = [f"and {len(rows) - LISTED_LINES} more lines"] if len(rows) > LISTED_LINES else []
        return "\n".join(
            [f"Task {task_id}: {entry.task.title if entry else ''}", *rows[:LISTED_LINES], *more]
        )
