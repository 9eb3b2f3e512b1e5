"""The working phase: the lead gets its task and ends with an outcome, or a person does the work."""

import time
from functools import partial

from msgspec.structs import replace

from cmux_team.engine import rounds
from cmux_team.engine.circuit_breaker import Failure
from cmux_team.engine.loops import loop_objection
from cmux_team.engine.running_task import RunningTask
from cmux_team.model.agent import Agent, AgentState, ApiError
from cmux_team.model.agent_output import AgentReport, Outcome, read_not_done, read_section, read_short_summary
from cmux_team.model.attempts import attempt_limit, unrecorded_attempt
from cmux_team.model.candidate import Objection, ReworkReason
from cmux_team.model.events import Reported, SentBack, pending_rejections
from cmux_team.model.evidence import Evidence
from cmux_team.model.run import Phase, Run
from cmux_team.model.task import Status, Task, TaskEntry, TaskType
from cmux_team.model.text import last_lines, list_some, one_line, printable
from cmux_team.model.wait import AttentionKind, Wait
from cmux_team.prompts.messages import render_message
from cmux_team.remedies import Remedy
from cmux_team.store.runs import AgentFiles, mark_output, output_marker
from cmux_team.store.summaries import read_evidence, read_summary
from cmux_team.store.task_store import TaskStore

QUOTED_SUMMARY = 6000
QUOTED_WORDS = 1000
HEALTHY_AFTER = 60.0  # a lead that has worked this long was able to start

MAX_TITLE = 300
MAX_TEXT = 100_000


async def work(task: RunningTask) -> None:
    agents, run = task.agents, task.run
    if not run.needs_lead:
        return await task.enter(Phase.COMMITTING)
    await agents.stop_reviewers()
    await _assign_lead(task)
    lead, is_known_healthy = agents.lead.agent, False
    while True:
        changed = task.live.changes.next_change()
        await _send_followups(task)
        if started := unrecorded_attempt(task.live.settings, task.live.usage, run, lead, task.events):
            await task.save(started)
        if lead.state is AgentState.CRASHED:
            return await _handle_crash(task)
        if await _hold_if_refused_like_others(task):
            is_known_healthy = False
        if not is_known_healthy and (is_known_healthy := _is_healthy(lead)):
            task.breaker.record_success(run.id, _stage(task))
        if agents.has_finished and await _finish_work(task):
            return None
        if wait := task.breaker.wait_of(run.id) or agents.blocking_reason(
            agents.workers, _open_blocker(task)
        ):
            await task.wait(wait)
        else:
            await task.try_acquire_slot()
        await changed.wait()


async def _assign_lead(task: RunningTask) -> None:
    if task.run.lead_id not in task.agents.sessions:
        await task.agents.register(_new_lead(task), _assignment(task))
    if not task.run.candidate and (rejections := pending_rejections(task.events)):
        cause = "a person rejected the work of an earlier run"  # its assignment has the reasons
        numbers = tuple(event.number for event in rejections)
        await task.save(SentBack(ReworkReason.REJECTED, cause, rejections=numbers))


async def _finish_work(task: RunningTask) -> bool:
    """Act on the lead's outcome, once all agents have stopped. Return True if that ends this phase."""
    task.agents.load_new_agents()  # the lead may have spawned one just before it stopped
    if not task.agents.has_finished:
        return False
    if _is_output_lost(task):
        await _ask_for_output_again(task)
        return True
    if await rounds.take_proposal(task):
        return True
    if await _take_outcome(task) or not task.agents.has_finished:
        return False
    await task.enter(Phase.VERIFYING if task.run.verification else Phase.COMMITTING)
    return True


def is_reopened(task: RunningTask) -> bool:
    """Whether work that is being judged is no longer finished."""
    phase = task.run.phase
    if phase in (Phase.PREPARING, Phase.WORKING):
        return False
    if task.run.is_candidate_stale and phase is not Phase.COMMITTING:
        return True
    if task.is_taken or not task.run.needs_lead:
        return task.is_with_person
    if not task.agents.has_finished:
        return True
    return phase is not Phase.REVIEWING and bool(_open_blocker(task) or _undelivered_answers(task))


def _new_lead(task: RunningTask) -> Agent:
    run, spec = task.run, task.run.task
    lead = Agent(
        task_id=run.id,
        role=run.lead,
        role_id=run.lead,
        title=spec.title,
        profile=spec.agent,
        model=spec.model,
    )
    for message in task.agents.messages_from_earlier_runs():
        addressee = "" if message.agent_id == lead.id else f"(It was sent to {message.agent_id}.)\n"
        lead.enqueue_message(message.key, addressee + message.text)
    return lead


def _assignment(task: RunningTask) -> str:
    """Each launch adds what has been said about the task by then. See `render_additions`."""
    run, live = task.run, task.live
    entries, lands = live.tasks.entries, not run.task.read_only
    context = partial(render_message, live.team, "assign", "context")
    parts = []
    if lands and run.task.accept:
        parts.append(context(edition="accept", text=run.task.accept))
    if lands and live.settings.setup:
        parts.append(context(edition="setup", setup=live.settings.setup))
    if dependencies := [entries[task_id] for task_id in run.task.depends_on if task_id in entries]:
        parts.append(context(text="\n\n".join(_describe_dependency(task, each) for each in dependencies)))
    if run.is_resumed:
        parts.append(context(edition="restart", text=run.previous_result))
    if lands and run.started_on_red_base:
        parts.append(context(edition="red-base", base=run.base))
    blockers = [entries[blocker] for blocker in run.answered if blocker in entries]
    parts += [_answer(task, blocker) for blocker in blockers if not (blocker.closed_at and blocker.journal)]
    return render_message(
        live.team,
        "assign",
        "task",
        edition=None if lands else "read-only",
        text=rounds.brief(task),
        task=run.id,
        branch=run.branch,
        base=run.base,
        check=live.settings.check_command or "(none is set)",
        context="\n".join(parts),
    )


def _describe_dependency(task: RunningTask, entry: TaskEntry) -> str:
    """What its lead says that it did comes first. If it changed nothing, its whole report is its work."""
    evidence = read_evidence(task.live.team, entry.id)
    if not isinstance(evidence, Evidence) or evidence.result.by or entry.reverted_by:
        return read_summary(task.live.team, entry).text[:QUOTED_SUMMARY]
    lines = [f"Task {entry.id}: {evidence.title}"]
    if evidence.files and not entry.task.read_only:
        lines += [read_short_summary(evidence.report), f"It changed {list_some(evidence.files, 20)}."]
        missing = read_not_done(evidence.report)
        lines.append(missing and f"It left this undone: {missing}")
        advice = read_section(evidence.report, "Recommendations")
        lines.append(advice and f"Its lead recommends: {advice}")
    else:
        lines += [evidence.result.journal, evidence.report]
    return "\n".join(filter(None, lines))[:QUOTED_SUMMARY]


async def _send_followups(task: RunningTask) -> None:
    run, lead = task.run, task.agents.lead
    if hand_over := run.hand_over:
        await lead.hand_over(hand_over, f"rework-{run.rework_count}", run.feedback)
        if hand_over.profile:  # It takes the whole task over, so the task's other agents use it too.
            run.task = replace(run.task, agent=hand_over.profile, model="")
        run.hand_over = None
        await task.save()
    elif run.feedback:
        await lead.send(f"rework-{run.rework_count}", run.feedback)
    if _undelivered_answers(task):
        await _take_outcome(task)  # a `Blocked` from before the answer must not be read after it
    for blocker in _undelivered_answers(task):
        await lead.send(f"answer-{blocker.id}", _answer(task, blocker))
        run.answered.append(blocker.id)
        await task.save()


# Questions.


def _open_blocker(task: RunningTask) -> Wait | None:
    ids = [blocker.id for blocker in task.live.blockers(task.run.id) if blocker.is_open]
    return Wait(f"the answer to blocker {', '.join(ids)}") if ids else None


def _undelivered_answers(task: RunningTask) -> list[TaskEntry]:
    """The blockers of this run that someone other than the lead has closed."""
    run = task.run
    ended = [blocker for blocker in task.live.blockers(run.id) if not blocker.is_open]
    return [
        blocker for blocker in ended if blocker.closed_by != run.lead_id and blocker.id not in run.answered
    ]


def _answer(task: RunningTask, blocker: TaskEntry) -> str:
    answer = blocker.journal or read_summary(task.live.team, blocker).text
    edition = None if answer and blocker.closed_at else "dismissed"
    return render_message(
        task.live.team,
        "answer",
        "blocker",
        edition=edition,
        text=answer,
        blocker=blocker.id,
        title=blocker.task.title,
    )


async def _take_outcome(task: RunningTask) -> bool:
    """Record the outcome, and turn `Blocked` into a blocker. True if a question holds the task."""
    live, run = task.live, task.run
    report = await task.agents.read_report(run.lead_id)
    run.outcome, run.unclear_words = report.outcome, _unclear_words(task, report)
    if report.text and report.text != task.lead_report:
        await task.save(Reported(run.lead_id, report.text, by=run.lead_id))
    if report.outcome is Outcome.BLOCKED:
        await live.edit_tasks(partial(_add_blocker, run, report))
        # So that the same `Blocked` cannot be read again after the answer.
        await live.write(AgentFiles(live.team, run.lead_id).set_output_aside)
        await task.save(Reported(run.lead_id, ""))
        run.outcome = None
    return bool(_open_blocker(task) or _undelivered_answers(task))


def _unclear_words(task: RunningTask, report: AgentReport) -> str:
    """The words that the lead gave in place of an outcome. A `command` lead that states nothing is done."""
    run, lead = task.run, task.agents.lead.agent
    if not report.outcome:
        return one_line(report.unclear_words, QUOTED_WORDS)
    # After rework, a lead may end its turn with a question, and leave its earlier `Done` in place.
    if not (run.rework_count and lead.is_interactive and lead.last_output.rstrip().endswith(("?", "？"))):
        return ""
    sent_back_at = max((time for phase, time in run.history if phase is Phase.WORKING), default=0)
    output = AgentFiles(task.live.team, run.lead_id).output
    is_updated = output.exists() and output.stat().st_mtime > sent_back_at
    return "" if is_updated else one_line(last_lines(lead.last_output, 3, QUOTED_WORDS))


def _is_output_lost(task: RunningTask) -> bool:
    """Whether the lead's output may have been deleted. Then its absence does not mean `Done`."""
    team, run = task.live.team, task.run
    return not (output_marker(team, run.id).exists() or AgentFiles(team, run.lead_id).output.exists())


async def _ask_for_output_again(task: RunningTask) -> None:
    await task.request_rework(Objection(ReworkReason.OUTPUT_LOST, "its output was deleted", "", False))
    await task.live.write(mark_output, task.live.team, task.run.id)
    await task.agents.requeue_workers()  # a sandbox still has the deleted folder


def _add_blocker(run: Run, report: AgentReport, store: TaskStore) -> None:
    own = [blocker for blocker in store.blockers(run.id) if blocker.raised_by == run.lead_id]
    if not any(blocker.is_open or blocker.id not in run.answered for blocker in own):
        add_blocker(store, run.lead_id, "lead", report)


# Crashes.


def _stage(task: RunningTask) -> str:
    """The name under which a lead's failure is counted. Leads of one agent program share their faults."""
    settings, spec = task.live.settings, task.run.task
    return f"lead {spec.agent or settings.role(task.run.lead).agent or settings.agent}"


def _is_healthy(lead: Agent) -> bool:
    has_worked_long = lead.state is AgentState.WORKING and time.time() - lead.since > HEALTHY_AFTER
    return has_worked_long or lead.state is AgentState.COMPLETED


async def _hold_if_refused_like_others(task: RunningTask) -> bool:
    """Hold the task if the API refuses other leads alike, as for an unknown model.

    Outages are retried elsewhere.
    """
    lead = task.agents.lead.agent
    if not (lead.has_given_up and lead.error is ApiError.OTHER):
        return False
    failure = Failure(_stage(task), "the model API refuses the lead", one_line(lead.last_output, 800), 0)
    is_shared = await task.hold_if_shared(failure, is_last_try=False)
    if is_shared:
        await task.agents.lead.stop(AgentState.QUEUED)  # a new launch takes the settings as they are then
    return is_shared


async def _handle_crash(task: RunningTask) -> None:
    run, lead = task.run, task.agents.lead.agent
    if objection := loop_objection(task.events, lead.id):
        await task.request_rework(objection)
        return
    is_shared = False
    if output := last_lines(
        lead.last_output, 6, 800
    ):  # without any, nothing shows that two crashes are alike
        seconds = min(time.time() - run.history[0][1], HEALTHY_AFTER) / (run.attempts + 1)
        failure = Failure(_stage(task), "the lead crashes in the same way", output, seconds)
        is_last_try = run.attempts + 1 >= attempt_limit(task.live.settings, run)
        is_shared = await task.hold_if_shared(failure, is_last_try=is_last_try)
    if is_shared:
        crashes = run.rework_reasons.count(ReworkReason.CRASH)
        run.attempts = max(run.attempts_before_escalation, run.attempts - crashes)
    await task.request_rework(
        Objection(ReworkReason.CRASH, "its lead crashed", lead.last_output, not is_shared)
    )


async def wait_for_person(task: RunningTask) -> None:
    run = task.run
    for session in list(task.agents.sessions.values()):
        if session.agent.launch or session.agent.problem or not session.agent.is_done:
            await session.stop(AgentState.KILLED)
    await task.ports.kill_processes(run.id)
    # What the lead said is no longer true of the work, so it must not reach the commit or the summary.
    await task.live.write(AgentFiles(task.live.team, run.lead_id).set_output_aside)
    run.outcome, run.unclear_words = None, ""
    if task.lead_report:
        await task.save(Reported(run.lead_id, ""))
    await task.wait_while(lambda: _describe_wait(task) if task.is_with_person else None)
    if task.is_taken:
        task.note("A person submitted it with `submit-task`.")
        await task.enter(Phase.COMMITTING)


def _describe_wait(task: RunningTask) -> Wait:
    run = task.run
    was_submitted = task.entry.submission > 0
    lines = run.feedback if was_submitted else "", f"It is yours, in {run.worktree}"
    remedies = (
        Remedy("When it is done, hand it in", "submit", run.id),
        Remedy("Give it back", "restart", run.id),
    )
    return Wait("\n".join(filter(None, lines)), AttentionKind.TAKEN, remedies=remedies)


def add_blocker(store: TaskStore, agent_id: str, who: str, report: AgentReport) -> None:
    """`who` is the word for the agent, such as "lead"."""
    task_id, question = agent_id.partition("-")[0], report.question
    title = one_line(printable(question), MAX_TITLE) or f"The {who} of task {task_id} is blocked"
    blocker = Task(title=title, type=TaskType.BLOCKER, created_by=agent_id)
    body = f"{question}\n\n---\n\nThe {who}'s report:\n\n{report.text}"
    store.add(blocker, body[:MAX_TEXT], Status.DRAFT, agent_id, question=question[:MAX_TEXT])
