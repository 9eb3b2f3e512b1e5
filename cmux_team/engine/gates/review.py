"""`review`: a fresh Reviewer judges the change, in a copy of its own. Only a clear approval passes."""

from functools import partial

from anyio import to_thread

from cmux_team.analysis.secrets import hide_secrets
from cmux_team.engine.gates.gate import Gate
from cmux_team.engine.ports import AgentSession
from cmux_team.errors import InfraError
from cmux_team.model.agent import ENDED, Agent, AgentState
from cmux_team.model.agent_output import Outcome, Verdict, read_verdict
from cmux_team.model.candidate import Blocked, Candidate, GateResult, Pass, Rework, ReworkReason
from cmux_team.model.run import Phase
from cmux_team.model.text import last_lines, one_line
from cmux_team.model.wait import Wait
from cmux_team.prompts.messages import render_message
from cmux_team.store.files import atomic_write
from cmux_team.store.runs import claim_role_id, read_task_text

QUOTED_DIFF = 60_000
QUOTED_REVIEW = 30_000
LISTED_SPECS = 50
TIMES_ASKED_AGAIN = 2  # for a verdict that can be read, before another Reviewer is tried
QUICK_RETRIES = 2  # after these, the wait for the next Reviewer grows, since each one costs money
LONGEST_RETRY_SECONDS = 3600


class ReviewGate(Gate):
    name = "review"
    phase = Phase.REVIEWING

    def key(self, candidate: Candidate) -> str | None:
        return candidate.change_id if self.task.live.settings.review else None

    async def evaluate(self, candidate: Candidate) -> GateResult:
        subject = f"{candidate.change_id} {self.task.run.rework_count}"  # after rework, a new Reviewer looks
        earlier = [session for session in self.task.agents.reviewers if session.agent.reviews == subject]
        is_alive = earlier and earlier[-1].agent.state is not AgentState.KILLED
        session = earlier[-1] if is_alive else await self._spawn_reviewer(candidate, subject)
        reviewer = session.agent
        while True:
            await self.task.live.changes.wait_for(lambda: _has_ended(reviewer) or self._wait_of(reviewer))
            if not _has_ended(reviewer) and (wait := self._wait_of(reviewer)):
                return Blocked(wait, partial(self._look_again, reviewer))
            review = self.task.agents.output_of(reviewer.id)
            is_complete = reviewer.state is AgentState.COMPLETED
            verdict = read_verdict(review) if is_complete else Verdict.UNREADABLE
            if verdict is not Verdict.UNREADABLE:
                break
            if not (is_complete and await self._ask_again(session)):
                await session.stop(AgentState.KILLED)
                raise _failure(reviewer, is_complete, failures=len({*earlier, session}))
        await session.stop(AgentState.COMPLETED)
        if verdict is Verdict.APPROVED:
            return Pass(f"Review by {reviewer.role_id}: {verdict}.")
        return Rework(
            ReworkReason.REVIEW, f"the review by {reviewer.role_id}: {verdict}", review[:QUOTED_REVIEW]
        )

    def _wait_of(self, reviewer: Agent) -> Wait | None:
        return self.task.agents.blocking_reason([reviewer])

    async def _look_again(self, reviewer: Agent) -> Wait | None:
        await self.task.live.changes.next_change().wait()
        return None if _has_ended(reviewer) else self._wait_of(reviewer)

    async def _ask_again(self, session: AgentSession) -> bool:
        times_asked = sum(key.startswith("verdict-") for key in session.agent.message_keys)
        if times_asked >= TIMES_ASKED_AGAIN:
            return False
        message = render_message(self.task.live.team, "remind", "verdict", role=session.agent.role_id)
        await session.send(f"verdict-{times_asked}", message)
        return True

    async def _spawn_reviewer(self, candidate: Candidate, subject: str) -> AgentSession:
        task, run = self.task, self.task.run
        await task.agents.stop_reviewers()
        await task.workspace.prepare_review(candidate)  # if `setup` fails there, it can still read the code
        brief = await self._write_brief(candidate)
        role_id = claim_role_id(task.live.team, run.id, "reviewer", reserved=run.lead)
        title = one_line(f"Review: {run.task.title}")
        reviewer = Agent(task_id=run.id, role="reviewer", role_id=role_id, title=title, reviews=subject)
        return await task.agents.register(reviewer, brief)

    async def _write_brief(self, candidate: Candidate) -> str:
        live, run, repository = self.task.live, self.task.run, self.task.repository
        team = live.team
        # A change that removes a credential has it in its diff.
        diff = await to_thread.run_sync(hide_secrets, live.settings, await repository.diff(candidate))
        await live.write(atomic_write, team.output(run.id) / "change.diff", diff)
        if len(diff) > QUOTED_DIFF:
            notice = f"[Cut after {QUOTED_DIFF:,} of {len(diff):,} characters. Read the rest.]"
            diff = f"{diff[:QUOTED_DIFF]}\n{notice}"
        specs = sorted(
            str(path.relative_to(team.root)) for path in team.specs.rglob("[!.]*") if path.is_file()
        )
        return render_message(
            team,
            "review",
            "task",
            edition=None if candidate.files else "no-change",
            text=read_task_text(team, run),
            files=await repository.diff(candidate, "--numstat"),
            gates=self._describe_earlier_gates(),
            diff=diff,
            range=f"{candidate.base} {candidate.head}",
            specs=", ".join(specs[:LISTED_SPECS]) or "(there are none)",
            lead=run.lead,
            outcome=run.outcome or Outcome.DONE,
        )

    def _describe_earlier_gates(self) -> str:
        passes = {
            name: stored.result
            for name, stored in self.task.run.passes.items()
            if name not in ("review", "approval")
        }
        lines = [f"- {name}: {result.note or 'passed.'}" for name, result in passes.items()]
        return "\n".join(lines if "check" in passes else [*lines, "- check: it did not run."])


def _has_ended(reviewer: Agent) -> bool:
    return reviewer.state in ENDED or reviewer.has_no_output


def _failure(reviewer: Agent, is_complete: bool, failures: int) -> InfraError:
    what = "gave no verdict that can be read" if is_complete else "ended without a verdict"
    output = last_lines(reviewer.last_output, 6, 800) or "(none)"
    delay = (
        0 if failures <= QUICK_RETRIES else min(15 * 4 ** (failures - QUICK_RETRIES), LONGEST_RETRY_SECONDS)
    )
    return InfraError(f"The Reviewer {reviewer.id} {what}. Its last output:\n{output}", retry_after=delay)
