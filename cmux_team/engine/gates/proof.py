"""Every change to source gets a `Proof`. Below `min_proof`, it goes back once, and then a person decides.

One gate runs the check on a commit on which it ought to fail. It comes before the check, so that the merge
queue still checks the work only once. The other comes after it, and asks whether the new tests really ran.
"""

from collections.abc import Sequence
from typing import NamedTuple

from cmux_team.analysis.sources import count_assertions, is_source, is_test, part_of, with_new_rust_tests
from cmux_team.engine.gates.gate import Facts, Gate, Policy
from cmux_team.engine.gates.test_guard import read_statuses, read_test_changes
from cmux_team.engine.gates.verifier import VERIFIER_TESTS
from cmux_team.model.agent_output import read_section
from cmux_team.model.candidate import (
    Candidate,
    GateResult,
    Objection,
    Pass,
    ReworkReason,
    TooLargeToRead,
    Unknown,
)
from cmux_team.model.change import TestChanges, TestStatus
from cmux_team.model.proof import Proof
from cmux_team.model.run import Phase
from cmux_team.model.text import list_some, one_line

LISTED = 20
PASS_WITHOUT_CHANGE = "its new tests pass without its change"
DID_NOT_RUN = "its new tests did not run"


class _OwnTests(NamedTuple):
    """The part of a change that is tests."""

    paths: list[str]  # the files that hold nothing else
    texts: dict[str, str]  # for a file that holds source too: its old source with its new tests
    names: tuple[str, ...]  # those added or changed, in the languages that are parsed
    are_new: bool  # they assert more than before, and were not only moved or tidied


def _proof_key(candidate: Candidate, policy: Policy) -> str | None:
    return _key(candidate, policy) if any(map(is_source, candidate.own_files)) else None


def _key(candidate: Candidate, policy: Policy) -> str | None:
    if not policy.check or policy.min_proof is Proof.NONE:
        return None
    commands = f"{policy.check} {policy.accept} {policy.check_environment}"
    return f"{candidate.change_id} {policy.min_proof} {commands}"


async def _prove(candidate: Candidate, policy: Policy, facts: Facts) -> GateResult:
    try:
        result = await _verify(candidate, policy, facts) or await _try_check(candidate, policy, facts)
    except TooLargeToRead as error:
        return Unknown(f"It is not known whether the check tests it. {error}", "its proof is not known")
    return _require_min_proof(result, policy, facts) if isinstance(result, Pass) else result


async def _verify(candidate: Candidate, policy: Policy, facts: Facts) -> Pass | None:
    """Proof from a test that the lead did not write. A later gate sees that it passes on the work."""
    if _has_verifier_proof(policy, facts) and not await _in_untested_part(candidate, facts):
        return Pass(f"Verified: its Verifier's tests fail on {policy.base}.", proof=Proof.VERIFIED)
    if policy.accept and (await facts.try_accept_on_base(candidate)).has_failed:
        return Pass(f"Verified: its `accept` command fails on {policy.base}.", proof=Proof.VERIFIED)
    return None


def _has_verifier_proof(policy: Policy, facts: Facts) -> bool:
    tests = policy.verifier_tests
    return tests is not None and not tests.is_base_red and facts.has_passed(VERIFIER_TESTS)


async def _changed_sources(candidate: Candidate, facts: Facts) -> list[str]:
    """A deleted file is left out."""
    blobs = await facts.commits.blobs_in(candidate.head, filter(is_source, candidate.own_files))
    return [blob.path for blob in blobs]


async def _try_check(candidate: Candidate, policy: Policy, facts: Facts) -> Pass | Objection:
    if unnoticed := await _in_untested_part(candidate, facts):
        return _not_reached(unnoticed)
    tests, flag = await _own_tests(candidate, policy, facts), ""
    if tests.paths or tests.texts:
        trial = await facts.try_tests_alone(candidate, tests.paths, tests.texts)
        statuses = await read_statuses(tests.names, trial.reports)
        idle = [name for name, status in statuses.items() if status is not TestStatus.FAILED]
        if trial.has_failed and not (tests.names and len(idle) == len(tests.names)):
            but = f" These do not: {list_some(idle, LISTED)}." if idle else ""
            return Pass(f"Tested: its tests fail without its other changes.{but}", proof=Proof.TESTED)
        if tests.are_new and not facts.was_sent_back(ReworkReason.PROOF):
            evidence = list_some(tests.names or tests.paths, LISTED)
            cause = f"{PASS_WITHOUT_CHANGE}, or do not run"
            return Objection(ReworkReason.PROOF, cause, evidence, costs_attempt=False)
        flag = PASS_WITHOUT_CHANGE if tests.are_new else ""
        if trial.has_failed:  # an older test has noticed the change
            return _reached(flag)
    if not (sources := await _changed_sources(candidate, facts)):
        return Pass("Untested: it only deletes source that the check does not need.", flag, proof=Proof.NONE)
    is_reached = (await facts.try_failing(candidate, sources)).has_failed
    return _reached(flag) if is_reached else _not_reached(sources)


async def _in_untested_part(candidate: Candidate, facts: Facts) -> list[str]:
    """Files in a part that the check does not test must not get their proof from the other files."""
    sources, parts = await _changed_sources(candidate, facts), await facts.tested_parts()
    for part in [part for part, is_tested in parts.items() if not is_tested]:
        inside = [path for path in sources if part_of(path, parts) == part]
        if inside and inside != sources and not (await facts.try_failing(candidate, inside)).has_failed:
            return inside
    return []


def _reached(flag: str = "") -> Pass:
    return Pass("Reached: the check fails when its source files do.", flag, proof=Proof.REACHED)


def _not_reached(paths: list[str]) -> Pass:
    note = f"Untested: the check passes even when {list_some(paths, LISTED)} cannot be loaded."
    return Pass(note, proof=Proof.NONE)


async def _own_tests(candidate: Candidate, policy: Policy, facts: Facts) -> _OwnTests:
    paths = list(filter(is_test, candidate.own_files))
    rust = [path for path in candidate.own_files if path.endswith(".rs") and is_source(path)]
    old = await facts.commits.read_files(candidate.baseline, paths + rust)
    new = await facts.commits.read_files(candidate.head, paths + rust)
    in_both = (path for path in rust if path in old and path in new)
    texts = {path: text for path in in_both if (text := with_new_rust_tests(old[path], new[path]))}
    if not (texts or new.keys() & paths):
        return _OwnTests([], {}, (), are_new=False)
    changes = await read_test_changes(candidate, policy, facts.commits)
    before, after = (
        count_assertions(files.get(path, "") for path in (*paths, *texts)) for files in (old, new | texts)
    )
    return _OwnTests(paths, texts, changes.added + changes.changed, bool(changes.added) or after > before)


def _require_min_proof(result: Pass, policy: Policy, facts: Facts) -> Pass | Objection:
    if not (result.proof and result.proof.is_below(policy.min_proof)):
        return result
    cause = f'its proof is `{result.proof}`, and "min_proof" is `{policy.min_proof}`'
    reason = one_line(read_section(facts.lead_report(), "Untested"), 1000)
    why = f"Its lead's reason: {reason}" if reason else "Its lead gave no reason."
    return Objection(
        ReworkReason.PROOF,
        cause,
        result.note,
        concern=f"It has too little proof: {cause}.\n{result.note}\n{why}",
        flag=result.flag or "it has too little proof",
        proof=result.proof,
    )


def _new_tests_key(candidate: Candidate, policy: Policy) -> str | None:
    may_add_tests = any(is_test(path) or path.endswith(".rs") for path in candidate.own_files)
    return _key(candidate, policy) if may_add_tests else None


async def _judge_new_tests(candidate: Candidate, policy: Policy, facts: Facts) -> GateResult:
    try:
        changes = await read_test_changes(candidate, policy, facts.commits)
        has_report = changes.added and policy.check_report
        reports = await facts.test_reports(candidate.head, "check") if has_report else []
    except TooLargeToRead as error:
        return Unknown(f"It is not known whether its new tests ran. {error}", "its proof is not known")
    is_verified = facts.proof() is Proof.VERIFIED and _has_verifier_proof(policy, facts)
    are_proof = is_verified or facts.proof() is Proof.TESTED
    not_run = await _tests_not_run(changes, reports, are_proof=are_proof)
    if not set(changes.added) & set(not_run):
        return Pass()
    names = list_some(not_run, LISTED)
    if len(not_run) < len(changes.added + changes.changed):
        return Pass(f"Some of its tests did not run: {names}.", "some of its new tests did not run")
    if not facts.was_sent_back(ReworkReason.PROOF):
        return Objection(ReworkReason.PROOF, DID_NOT_RUN, names, costs_attempt=False)
    # If they failed without the change, they failed on load, which shows no more than `reached`.
    proof = Proof.REACHED if are_proof else None
    result = Pass(f"Its new tests did not run: {names}.", DID_NOT_RUN, proof=proof)
    return _require_min_proof(result, policy, facts)


async def _tests_not_run(changes: TestChanges, reports: Sequence[bytes], *, are_proof: bool) -> list[str]:
    """`are_proof` says that the check fails with these tests and without the rest of the change."""
    names = changes.added + changes.changed
    statuses = await read_statuses(names, reports)
    # A report may cover only one of several suites. So a test that it lacks has run, if anything shows that.
    is_whole = bool(reports) and not statuses and not are_proof
    return [
        name
        for name in names
        if statuses.get(name) is TestStatus.SKIPPED
        or (name not in statuses and (is_whole or name in changes.skipped))
    ]


PROOF = Gate("proof", Phase.CHECKING, _proof_key, _prove, stays_out_of_queue=True)
NEW_TESTS = Gate("new tests", Phase.CHECKING, _new_tests_key, _judge_new_tests)
