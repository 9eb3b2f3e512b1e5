"""The Verifier writes a task's tests in its own copy of the base, while the lead works.

Each time that the lead has finished, the verifying phase puts those tests into its work. The first time, it
confirms that they fail on the base. Later, it takes the lead's dispute of them to the Verifier.
"""

from contextlib import suppress

from msgspec.structs import replace

from cmux_team.engine.lead import add_blocker
from cmux_team.engine.ports import AgentSession
from cmux_team.engine.running_task import RunningTask
from cmux_team.errors import RETRYABLE_ERRORS
from cmux_team.model.agent import ENDED, VERIFIER, Agent, AgentState, ApiError, Copy
from cmux_team.model.agent_output import AgentReport, Outcome, read_short_summary
from cmux_team.model.events import Reported, last_report
from cmux_team.model.proof import Dispute, Verification, VerifierTests
from cmux_team.model.run import Phase
from cmux_team.model.text import last_lines, list_some, one_line
from cmux_team.model.wait import AttentionKind
from cmux_team.prompts.briefs import render_additions
from cmux_team.prompts.messages import render_message
from cmux_team.store.files import atomic_write
from cmux_team.store.runs import AgentFiles
from cmux_team.store.task_store import TaskStore

MAX_DISPUTES = 2  # that the Verifier hears. A person decides any more
# A lead may mend its work and leave its old dispute in its output. So the same words count again only after
# it has seen the tests fail twice.
FAILURES_BEFORE_SAME_DISPUTE = 2
QUOTED_WORDS = 2000
LISTED = 20
NO_REPLY = "It gave no reply."
_FAULTS = {
    "no-tests": "it wrote no new test file",
    "taken": "the names of its files are taken",
    "pass": "they pass on the base",
}


async def prepare(task: RunningTask) -> None:
    """Before the lead starts: note the Verifier's base, and take an earlier run's tests out of the work."""
    run = task.run
    if run.verification and not (run.verification.base or run.is_resumed or run.rework_count):
        run.verification.base = await task.workspace.head()  # it has the work of the task's dependencies
    if not task.is_taken:
        await _remove_withdrawn_tests(task)


async def run_beside_lead(task: RunningTask) -> None:
    """Start the Verifier, and pass on its question at once. The verifying phase does all that is left."""
    state = task.run.verification
    if not state or state.has_finished or task.is_taken or task.run.phase is not Phase.WORKING:
        return
    with suppress(*RETRYABLE_ERRORS):
        session = await _start(task, state)
        await task.live.changes.wait_for(lambda: _has_ended(session.agent))
        if task.run.phase is not Phase.WORKING:
            return
        if session.agent.state is not AgentState.COMPLETED:
            await session.stop(AgentState.KILLED)  # its failure needs no person
        elif not _has_news(task, state):
            await _ask_if_blocked(task, state, await task.agents.read_report(session.agent.id))


async def join_tests(task: RunningTask) -> None:
    """The verifying phase. It commits the work with the Verifier's files, whatever the lead did to them."""
    state = task.run.verification
    assert state, "only a run with a Verifier has this phase"
    if not state.has_finished and not await _take_first_tests(task, state):
        return await task.enter(Phase.WORKING)  # the answer to its question is for the lead too
    if reason := _new_dispute(task, state):
        await _settle(task, state, reason)
    if (tests := task.run.joined_tests) and (taken := await _taken_on_base(task, tests)):
        await _ask_for_other_names(task, state, tests, taken)
    await _remove_withdrawn_tests(task)
    if tests := task.run.joined_tests:
        await task.acquire_slot()
        # Restoring a file whose name is still taken would drop others' work. A gate takes that to a person.
        taken = await _taken_on_base(task, tests)
        await task.workspace.restore_files(tests.commit, [path for path in tests.files if path not in taken])
        await task.workspace.commit()
        if not taken:
            await task.keep_verifier_tests()  # a commit hook may have formatted them
    return await task.enter(Phase.COMMITTING)


async def _remove_withdrawn_tests(task: RunningTask) -> None:
    run = task.run
    if run.withdrawn_tests:
        await task.workspace.restore_files(await task.repository.base_sha(run), run.withdrawn_tests)
        run.withdrawn_tests = ()
        await task.save()


# The first round.


async def _start(task: RunningTask, state: Verification) -> AgentSession:
    run, team = task.run, task.live.team
    async with task.agents.verifier_lock:
        if session := task.agents.verifier:
            return session
        state.base = state.base or await task.repository.base_sha(run)
        await task.workspace.prepare_copy(Copy.VERIFY, state.base)  # if `setup` fails, it can still write
        state.additions = render_additions(team, run, task.events)  # each launch adds them to its brief
        await task.save()
        check = task.live.settings.check_command
        brief = render_message(team, "verify", "task", text=task.text(), check=check)
        verifier = Agent(task_id=run.id, role=VERIFIER, role_id=VERIFIER, title=run.task.title)
        return await task.agents.register(verifier, brief)


async def _take_first_tests(task: RunningTask, state: Verification) -> bool:
    """Wait for the Verifier's tests. Return False if it has asked a question instead."""
    session = await _start(task, state)
    while (report := await _wait_for_report(task, session)) and _has_news(task, state):
        additions = render_additions(task.live.team, task.run, task.events)
        await _tell(task, session, f"news-{len(session.agent.message_keys)}", "news", text=additions.strip())
        state.additions, state.has_asked = additions, False
        await task.save()
    if report and await _ask_if_blocked(task, state, report):
        return False
    tests = await _confirmed_tests(task, state, session)
    await _end_round(task, session)
    state.has_finished, state.tests = True, tests
    await task.save()
    return True


def _has_news(task: RunningTask, state: Verification) -> bool:
    """Whether something has been added to the task, or the Verifier's question has been closed."""
    if state.has_asked and not any(blocker.is_open for blocker in task.live.blockers(task.run.id)):
        return True
    return render_additions(task.live.team, task.run, task.events) != state.additions


async def _ask_if_blocked(task: RunningTask, state: Verification, report: AgentReport) -> bool:
    """While another question is open, it does not ask: that answer may settle its question too."""

    def ask(store: TaskStore) -> None:
        if not any(blocker.is_open for blocker in store.blockers(task.run.id)):
            add_blocker(store, task.run.verifier_id, "Verifier", report)
            state.has_asked = True
            store.save_run(task.run)

    if is_blocked := report.outcome is Outcome.BLOCKED:
        await task.live.edit_tasks(ask)
    return is_blocked


async def _confirmed_tests(
    task: RunningTask, state: Verification, session: AgentSession
) -> VerifierTests | None:
    """The Verifier's tests, if they can be used. A fault goes back to it once, and then they are dropped."""
    run = task.run
    while report := await _wait_for_report(task, session):
        tests = await task.workspace.verifier_tests(state.base)
        if not tests or _has_no_tests(state, report, tests):
            words = _words(report)
            task.note("The Verifier wrote no tests." + (f" It says: {words}" if words else ""))
            return None
        fault, files = await _find_fault(task, state, tests)
        if not fault:
            async with task.early_check():
                on_base = await task.checks.check_base(run, state.base, green_since=None)
            task.note(f"The Verifier's tests joined the work: {list_some(tests.files, LISTED)}.")
            is_base_red = bool(on_base and on_base.failed)
            return replace(
                tests, is_base_red=is_base_red, rework_count=run.rework_count, attempts=run.attempts
            )
        key = f"{fault}-{len(state.disputes)}"
        if not await _tell(task, session, key, fault, text="\n".join(files)):
            task.note(f"The Verifier's tests were dropped: {_FAULTS[fault]}.")
            return None
    output = one_line(last_lines(session.agent.last_output, 3, 300))
    task.note(f"The Verifier ended without tests. {output}".strip())
    return None


def _has_no_tests(state: Verification, report: AgentReport, tests: VerifierTests) -> bool:
    """After a dispute only its files count, since `No change needed` may then mean that they are right."""
    if state.tests:
        return not tests.files
    return report.outcome in (Outcome.NO_CHANGE_NEEDED, Outcome.BLOCKED)


async def _find_fault(task: RunningTask, state: Verification, tests: VerifierTests) -> tuple[str, list[str]]:
    """One of `_FAULTS`, or nothing, and the files that it is about."""
    if not tests.files:
        return "no-tests", []
    new = [path for path in tests.files if not (state.tests and path in state.tests.files)]
    if taken := await task.workspace.taken_names(tests.commit, new):
        return "taken", taken
    async with task.early_check():
        trial = await task.prover.try_check(task.run, tests.commit)
    return "" if trial.has_failed else "pass", list(tests.files)


# Names that other work has taken since the tests joined.


async def _taken_on_base(task: RunningTask, tests: VerifierTests) -> list[str]:
    repository = task.repository
    own = await repository.blobs_in(tests.commit, tests.files)
    on_base = await repository.blobs_in(await repository.base_sha(task.run), tests.files)
    return [blob.path for blob in on_base if blob not in own]


async def _ask_for_other_names(
    task: RunningTask, state: Verification, old: VerifierTests, taken: list[str]
) -> None:
    """The old tests stay, unless the Verifier gives new ones that can be used."""
    if not (session := task.agents.verifier):
        return
    if (key := f"taken-{old.commit}") not in session.agent.message_keys:
        await task.workspace.prepare_copy(Copy.VERIFY, old.commit)
        await _tell(task, session, key, "taken", text="\n".join(taken))
    new = await task.workspace.verifier_tests(state.base) if await _wait_for_report(task, session) else None
    is_usable = new and not (await _taken_on_base(task, new) or (await _find_fault(task, state, new))[0])
    await _end_round(task, session)
    if new and is_usable:
        task.note(f"The Verifier renamed {list_some(taken, LISTED)}, since other work has taken that name.")
        state.tests = replace(old, commit=new.commit, files=new.files)
        task.run.withdrawn_tests += tuple(path for path in old.files if path not in new.files)
        await task.save()


# Disputes.


def _new_dispute(task: RunningTask, state: Verification) -> str:
    """The lead's reason, if it has seen the tests and disputes them."""
    run, tests = task.run, task.run.joined_tests
    if not tests or run.rework_count == tests.rework_count:
        return ""
    if state.disputes and (last := state.disputes[-1]).reason == task.dispute:
        return last.reason if run.test_failures(last.rework_count) >= FAILURES_BEFORE_SAME_DISPUTE else ""
    return task.dispute


async def _settle(task: RunningTask, state: Verification, reason: str) -> None:
    """The Verifier may correct or withdraw its tests. If it keeps them, they wait for a person's decision."""
    run, old, session = task.run, state.tests, task.agents.verifier
    assert old
    new: VerifierTests | None = old
    reply = state.disputes[-1].reply if state.disputes else NO_REPLY
    if session and len(state.disputes) < MAX_DISPUTES:
        if (key := f"dispute-{len(state.disputes)}") not in session.agent.message_keys:
            await task.workspace.prepare_copy(Copy.VERIFY, old.commit)
            additions = render_additions(task.live.team, run, task.events)
            await _tell(task, session, key, "dispute", text=reason, additions=additions)
        report = await _wait_for_report(task, session)
        reply = _words(report) or NO_REPLY
        if report and await _has_changed(task, state, old):
            new = await _confirmed_tests(task, state, session)
        await _end_round(task, session)
    dispute = Dispute(reason, reply, run.rework_count)
    if new is old:
        task.note("The lead disputed the Verifier's tests, and the Verifier kept them.")
        new, run.withdrawn_tests = replace(old, open_dispute=dispute), old.files
    else:
        task.note(f"The lead disputed the Verifier's tests, and it {'changed' if new else 'withdrew'} them.")
        run.withdrawn_tests = tuple(path for path in old.files if not (new and path in new.files))
    # The attempts that were spent on these tests are given back.
    run.attempts = max(min(run.attempts, old.attempts), run.attempts_before_escalation)
    state.tests = new
    state.disputes.append(dispute)
    await task.save()


async def _has_changed(task: RunningTask, state: Verification, old: VerifierTests) -> bool:
    now, tree_of = await task.workspace.verifier_tests(state.base), task.repository.tree_of
    return now is not None and await tree_of(now.commit) != await tree_of(old.commit)


# Talking to the Verifier.


def _has_ended(verifier: Agent) -> bool:
    """One that hangs or is refused has ended too. An outage or an expired login is waited out."""
    kind = verifier.problem.attention_kind if verifier.problem else None
    is_refused = verifier.has_given_up and verifier.error is ApiError.OTHER
    return verifier.state in ENDED or is_refused or kind in (AttentionKind.NO_OUTPUT, AttentionKind.QUIET)


async def _wait_for_report(task: RunningTask, session: AgentSession) -> AgentReport | None:
    """None if the Verifier crashed, was killed, or gave up."""
    await task.wait_for_agent(session.agent, _has_ended)
    is_complete = session.agent.state is AgentState.COMPLETED
    return await task.agents.read_report(session.agent.id) if is_complete else None


def _words(report: AgentReport | None) -> str:
    return (
        one_line(read_short_summary(report.text, QUOTED_WORDS) or report.question, QUOTED_WORDS)
        if report
        else ""
    )


async def _tell(task: RunningTask, session: AgentSession, key: str, edition: str, **variables: str) -> bool:
    """Send a message, unless the Verifier has had it. Return whether it was sent."""
    if key in session.agent.message_keys:
        return False
    live = task.live
    await live.write(AgentFiles(live.team, session.agent.id).set_output_aside)  # so that it answers anew
    check = live.settings.check_command
    await session.send(
        key, render_message(live.team, "verify", "task", edition=edition, check=check, **variables)
    )
    return True


async def _end_round(task: RunningTask, session: AgentSession) -> None:
    """End the Verifier's processes. From now on, the lead may read its output."""
    verifier = session.agent
    await session.stop(AgentState.COMPLETED if verifier.state is AgentState.COMPLETED else AgentState.KILLED)
    text = (await task.agents.read_report(verifier.id)).text
    if text and text != last_report(task.events, verifier.id):
        await task.live.write(atomic_write, AgentFiles(task.live.team, verifier.id).shared_output, text)
        await task.save(Reported(verifier.id, text, by=verifier.id))
