"""A lead that resolves a conflict may not drop what another task has landed."""

from anyio import to_thread

from cmux_team.analysis.lost_work import DroppedLine, dropped_lines
from cmux_team.engine.gates.gate import Gate
from cmux_team.model.candidate import Candidate, GateResult, Pass, Rework, ReworkReason
from cmux_team.model.run import Phase
from cmux_team.model.text import list_some, one_line

LISTED_LINES = 30
SEARCHED_LANDINGS = 50

Dropped = dict[str, list[DroppedLine]]  # by file


class LostWorkGate(Gate):
    name = "lost work"
    phase = Phase.COMMITTING

    def key(self, candidate: Candidate) -> str | None:
        return candidate.change_id if self.task.run.before_conflict and candidate.files else None

    async def evaluate(self, candidate: Candidate) -> GateResult:
        run = self.task.run
        assert run.before_conflict
        dropped = await self._dropped(run.before_conflict.base, candidate.base, candidate, candidate.files)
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
        concern = f"Its conflict resolution drops the work of {names}, and its lead kept it so.\n{evidence}"
        return Pass(concern, flag=f"it dropped work of {names}", concern=concern)

    async def _dropped(self, old: str, new: str, candidate: Candidate, paths: tuple[str, ...]) -> Dropped:
        """What the base gained between two of its commits, and the candidate lacks."""
        assert self.task.run.before_conflict
        commits = (old, new, candidate.head, self.task.run.before_conflict.head)
        versions = [await self.task.repository.read_files(commit, paths) for commit in commits]

        def compare() -> Dropped:
            found = {path: dropped_lines(*(files.get(path) for files in versions)) for path in paths}
            return {path: lines for path, lines in found.items() if lines}

        return await to_thread.run_sync(compare)

    async def _attribute(self, dropped: Dropped, candidate: Candidate) -> dict[str, Dropped]:
        """For each task that landed some of these lines: which."""
        run = self.task.run
        by_task: dict[str, Dropped] = {}
        assert run.before_conflict
        landings = await self.task.repository.landings(run.before_conflict.base, candidate.base, dropped)
        for landing in [each for each in landings if each.task_id][:SEARCHED_LANDINGS]:
            its_lines = await self._dropped(f"{landing.commit}^", landing.commit, candidate, tuple(dropped))
            for path, lines in its_lines.items():
                texts = {line.text for line in lines}
                if still_on_base := [line for line in dropped[path] if line.text in texts]:
                    by_task.setdefault(landing.task_id, {})[path] = still_on_base
        return by_task

    def _describe(self, task_id: str, dropped: Dropped) -> str:
        entry = self.task.live.tasks.entries.get(task_id)
        rows = [
            f"{path}:{line.line}: {'(it had deleted this) ' * line.restored}{one_line(line.text, 200)}"
            for path, lines in dropped.items()
            for line in lines
        ]
        more = [f"and {len(rows) - LISTED_LINES} more lines"] if len(rows) > LISTED_LINES else []
        return "\n".join(
            [f"Task {task_id}: {entry.task.title if entry else ''}", *rows[:LISTED_LINES], *more]
        )
