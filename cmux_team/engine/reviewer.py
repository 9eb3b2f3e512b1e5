"""Runs the manager's own Reviewer on a candidate, in a copy of the work, until it gives a verdict."""

import re

from anyio import to_thread
from msgspec.structs import replace

from cmux_team.analysis.secrets import hide_secrets
from cmux_team.engine.gates import current_judgements
from cmux_team.engine.gates.gate import Policy, Review
from cmux_team.engine.ports import AgentSession
from cmux_team.engine.running_task import RunningTask
from cmux_team.errors import InfraError, ToolError
from cmux_team.model.agent import ENDED, Agent, AgentState, Copy
from cmux_team.model.agent_output import Outcome, Verdict
from cmux_team.model.candidate import Candidate
from cmux_team.model.events import Reviewed, Started, after_last, of_kind
from cmux_team.model.text import fenced, last_lines, one_line
from cmux_team.prompts.briefs import render_additions
from cmux_team.prompts.messages import render_message
from cmux_team.store.files import atomic_write
from cmux_team.store.runs import claim_role_id

QUOTED_DIFF = 60_000
QUOTED_EARLIER = 15_000  # of the earlier reviews together, and as much of the change since
LISTED_SPECS = 50
TIMES_ASKED_AGAIN = 2  # for a verdict that can be read, before another Reviewer is tried
QUICK_RETRIES = 2  # after these, the wait for the next Reviewer grows, since each one costs money
LONGEST_RETRY_SECONDS = 3600
_FILE_HEADER = re.compile(r"^diff --git .*", re.MULTILINE)


async def review(task: RunningTask, candidate: Candidate) -> Review:
    """Have a Reviewer judge the candidate. Raises `InfraError` if it ends without a verdict."""
    run = task.run
    subject = f"{candidate.change_id} {run.rework_count}"  # after rework, a new Reviewer looks
    earlier = [session for session in task.agents.reviewers if session.agent.reviews == subject]
    is_alive = earlier and earlier[-1].agent.state is not AgentState.KILLED
    session = earlier[-1] if is_alive else await _spawn_reviewer(task, candidate, subject)
    reviewer = session.agent
    while True:
        await task.wait_for_agent(reviewer, lambda agent: agent.state in ENDED or agent.has_no_output)
        report = await task.agents.read_report(reviewer.id)
        is_complete = reviewer.state is AgentState.COMPLETED
        if is_complete and report.verdict is not Verdict.UNREADABLE:
            break
        if not (is_complete and await _ask_again(task, session)):
            await session.stop(AgentState.KILLED)
            raise _failure(reviewer, is_complete, failures=len({*earlier, session}))
    await session.stop(AgentState.COMPLETED)
    reviewed = Reviewed(reviewer.id, run.revision, report.verdict, report.text, by=reviewer.id)
    await task.save(replace(reviewed, base=candidate.base, head=candidate.head))
    return Review(reviewer.role_id, report.verdict, report.text)


async def _ask_again(task: RunningTask, session: AgentSession) -> bool:
    times_asked = sum(key.startswith("verdict-") for key in session.agent.message_keys)
    if times_asked >= TIMES_ASKED_AGAIN:
        return False
    message = render_message(task.live.team, "remind", "verdict", role=session.agent.role_id)
    await session.send(f"verdict-{times_asked}", message)
    return True


async def _spawn_reviewer(task: RunningTask, candidate: Candidate, subject: str) -> AgentSession:
    run = task.run
    await task.agents.stop_reviewers()
    await task.workspace.prepare_copy(Copy.REVIEW, candidate.head)  # if `setup` fails, it can still read
    brief = await _write_brief(task, candidate)
    role_id = claim_role_id(task.live.team, run.id, "reviewer", reserved=run.lead)
    title = one_line(f"Review: {run.task.title}")
    reviewer = Agent(task_id=run.id, role="reviewer", role_id=role_id, title=title, reviews=subject)
    return await task.agents.register(reviewer, brief)


async def _write_brief(task: RunningTask, candidate: Candidate) -> str:
    live, run, repository = task.live, task.run, task.repository
    team = live.team
    # A change that removes a credential has it in its diff.
    diff = await to_thread.run_sync(hide_secrets, live.settings, await repository.diff(candidate))
    await live.write(atomic_write, team.output(run.id) / "change.diff", diff)
    specs = sorted(str(path.relative_to(team.root)) for path in team.specs.rglob("[!.]*") if path.is_file())
    return render_message(
        team,
        "review",
        "task",
        edition=None if candidate.files else "no-change",
        text=f"{task.text()}\n{render_additions(team, run, task.events)}".strip(),
        files=await repository.diff(candidate, "--numstat"),
        gates=_describe_earlier_gates(task),
        earlier=await _describe_earlier_reviews(task, candidate, diff),
        diff=_cut(diff, QUOTED_DIFF),
        range=f"{candidate.baseline} {candidate.head}",
        specs=", ".join(specs[:LISTED_SPECS]) or "(there are none)",
        lead=run.lead,
        outcome=run.outcome or Outcome.DONE,
    )


async def _describe_earlier_reviews(task: RunningTask, candidate: Candidate, diff: str) -> str:
    """Without them, each new Reviewer finds new points, and the rounds never end."""
    reviews = of_kind(task.events if task.run.is_resumed else after_last(task.events, Started), Reviewed)
    if not reviews:
        return ""
    limit = QUOTED_EARLIER // len(reviews)
    text = "\n\n".join(f"By {each.agent_id}:\n{fenced(_cut(each.text, limit))}" for each in reviews)
    since = await _change_since(task, candidate, reviews[-1], diff)
    changes = fenced(_cut(await to_thread.run_sync(hide_secrets, task.live.settings, since), QUOTED_EARLIER))
    return "\n" + render_message(
        task.live.team, "review", "task", edition="earlier", text=text, changes=changes
    )


async def _change_since(task: RunningTask, candidate: Candidate, earlier: Reviewed, diff: str) -> str:
    try:
        since = (
            await task.repository.diff(replace(candidate, baseline=earlier.head)) if earlier.head else None
        )
    except ToolError:  # git may have pruned a commit that was undone
        since = None
    if since is None:
        return "(not known)"
    if earlier.base != candidate.base:  # what the base has gained in other files is not this task's
        own = set(_FILE_HEADER.findall(diff))
        files = re.split(r"(?m)^(?=diff --git )", since)
        since = "".join(file for file in files if file.partition("\n")[0] in own)
    return since or "(nothing)"


def _cut(text: str, limit: int) -> str:
    notice = f"[Cut after {limit:,} of {len(text):,} characters. Read the rest.]"
    return text if len(text) <= limit else f"{text[:limit]}\n{notice}"


def _describe_earlier_gates(task: RunningTask) -> str:
    judged = current_judgements(task.run, Policy.of(task.live.settings, task.run))
    judged = {name: each for name, each in judged.items() if name not in ("review", "approval")}
    lines = [f"- {name}: {each.text or 'passed.'}" for name, each in judged.items()]
    return "\n".join(lines if "check" in judged else [*lines, "- check: it did not run."])


def _failure(reviewer: Agent, is_complete: bool, failures: int) -> InfraError:
    what = "gave no verdict that can be read" if is_complete else "ended without a verdict"
    output = last_lines(reviewer.last_output, 6, 800) or "(none)"
    delay = (
        0 if failures <= QUICK_RETRIES else min(15 * 4 ** (failures - QUICK_RETRIES), LONGEST_RETRY_SECONDS)
    )
    return InfraError(f"The Reviewer {reviewer.id} {what}. Its last output:\n{output}", retry_after=delay)
