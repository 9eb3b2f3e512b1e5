"""One running task, as its steps see it: the record, the worktree and the crew."""

import time
from collections.abc import Callable

from anyio import to_thread

from cmux_team.engine.office import Office
from cmux_team.engine.repository import committing
from cmux_team.engine.repository.litter import bring_ignored_back
from cmux_team.engine.repository.worktree import Worktree
from cmux_team.engine.setback import Setback
from cmux_team.engine.supervision.crew import Crew
from cmux_team.model.run import Phase, Run, Snapshot
from cmux_team.model.task import RunResult, Status, TaskEntry
from cmux_team.model.text import last_lines
from cmux_team.model.wait import Wait
from cmux_team.prompts.messages import render_message
from cmux_team.store.runs import save_run, task_text_path


class Job:
    def __init__(self, office: Office, run: Run) -> None:
        self.office, self.team, self.run = office, office.team, run
        self.worktree = Worktree(office.team, run)
        self.crew = Crew(office, run)
        self.line = office.lines[run.base]

    @property
    def entry(self) -> TaskEntry:
        return self.office.store[self.run.id]

    @property
    def snapshot(self) -> Snapshot:
        assert self.run.snapshot, "every phase after committing has one"
        return self.run.snapshot

    @property
    def text(self) -> str:
        """The task as it was when it started."""
        body = task_text_path(self.team, self.run.id).read_bytes().decode()
        return f"# {self.run.task.title}\n\n{body}".strip()

    def save(self) -> None:
        save_run(self.team, self.run)
        self.office.announce()

    def enter(self, phase: Phase) -> None:
        """Record a phase, before anything is done in it."""
        run = self.run
        assert run.phase.may_lead_to(phase), f"{run.phase} cannot lead to {phase}"
        if phase is Phase.WORKING:
            bring_ignored_back(self.worktree)
        if phase is not run.phase:
            run.history.append((phase, time.time()))
        run.phase, run.waiting = phase, None
        self.save()
        self.office.log("task_phase", task=run.id, phase=phase)

    def note(self, text: str) -> None:
        """For the summary."""
        self.run.notes.append(text)
        self.office.log("task_note", task=self.run.id, note=text)

    def wait_for(self, wait: Wait | None) -> None:
        """Say what the task waits for. While it waits it holds no slot."""
        if wait != self.run.waiting:
            self.run.waiting = wait
            self.save()
            if wait:
                self.office.log("task_waiting", task=self.run.id, reason=wait.reason)

    async def wait_until(self, wait: Wait, condition: Callable[[], object]) -> None:
        if not condition():
            self.wait_for(wait)
            await self.office.until(condition)
        self.wait_for(None)

    async def catch_up(self) -> None:
        """Merge the base in, and record the result as what is to be judged."""
        caught_up = await to_thread.run_sync(committing.catch_up, self.worktree, self.office.settings)
        self.run.snapshot, self.run.files = caught_up
        self.save()

    async def has_changed(self) -> bool:
        """Whether the worktree has left the snapshot, by a person's edit or a kill during a merge."""
        return any(await to_thread.run_sync(self.worktree.changes_since, self.snapshot.head))

    def taint(self) -> None:
        """From here until `restore`, changes to the worktree are not the lead's and are thrown away."""
        self.run.tainted = True
        self.save()

    async def restore(self) -> None:
        await to_thread.run_sync(self.worktree.restore, self.snapshot.head)
        self.run.tainted = False
        self.save()

    def finish(self, ending: RunResult) -> Phase:
        self.run.ending = ending
        return Phase.CLEANING

    def give_up(self, reason: str, evidence: str = "") -> Phase:
        journal = f"{reason}\n{last_lines(evidence, 12, 1500)}".strip()
        return self.finish(RunResult(Status.ABORTED, journal, failed=True))

    def send_back(self, setback: Setback) -> Phase:
        run, settings = self.run, self.office.settings
        attempts = run.attempts + setback.costs_attempt
        if setback.costs_attempt and attempts >= settings.max_attempts:
            run.attempts = attempts
            return self.give_up(f"Gave up at attempt {attempts}: {setback.cause}.", setback.evidence)
        run.feedback = render_message(
            self.team,
            "retry",
            "task",
            edition=setback.edition,
            text=setback.evidence,
            cause=setback.cause,
            base=run.base,
            check=settings.check,
            attempts_left=settings.max_attempts - attempts,
        )
        run.attempts, run.setbacks = attempts, run.setbacks + 1
        self.note(f"Sent back to the lead: {setback.cause}.")
        return (
            Phase.PREPARING if run.phase is Phase.PREPARING or not self.worktree.is_sound else Phase.WORKING
        )
