"""The Verifier's tests have to be in the work as it wrote them, and the check has to run them.

One gate comes before the check, and also takes an open dispute to a person. The other reads the test report.
"""

import re

from anyio import to_thread

from cmux_team.engine.gates.gate import Facts, Gate, Policy
from cmux_team.engine.gates.test_guard import read_statuses, read_test_changes
from cmux_team.model.candidate import (
    Candidate,
    GateResult,
    Objection,
    Pass,
    ReworkReason,
    TooLargeToRead,
    Unknown,
)
from cmux_team.model.change import TestStatus
from cmux_team.model.proof import Dispute, Proof, VerifierTests
from cmux_team.model.run import Phase
from cmux_team.model.text import list_some, one_line

LISTED = 20
QUOTED_REASON = 2000
QUOTED_FILES = 3
QUOTED_LINES = 40  # of each file
NOT_RUN = "the Verifier's tests do not all run"
_TEST_NAME = re.compile(r"`([^`\n]{8,})`|\"([^\"\n]{8,})\"|\b((?i:test)\w{3,})\b(?!\.\w)")


def _key(candidate: Candidate, policy: Policy) -> str | None:
    if not (tests := policy.verifier_tests):
        return None
    return f"{candidate.change_id} {tests.commit} {bool(tests.open_dispute)} {policy.check}"


async def _evaluate(candidate: Candidate, policy: Policy, facts: Facts) -> GateResult:
    tests = policy.verifier_tests
    assert tests
    if tests.open_dispute:
        concern = await _describe_dispute(tests, tests.open_dispute, facts)
        note = "\n".join(["The work is without the Verifier's tests.", *_reasons(tests.open_dispute)])
        return Unknown(concern, "its lead disputed the Verifier's tests", note=note)
    written = await facts.commits.blobs_in(tests.commit, tests.files)
    in_work = await facts.commits.blobs_in(candidate.head, tests.files)
    intact = {blob.path for blob in written if blob in in_work}
    if changed := [path for path in tests.files if path not in intact]:
        concern = f"The Verifier's tests were changed or removed: {list_some(changed, LISTED)}."
        return Unknown(concern, "the Verifier's tests were changed")
    own_files = [path for path in candidate.own_files if path not in tests.files]
    if policy.check and (settings := await to_thread.run_sync(_test_settings, own_files, policy.check)):
        trial = await facts.try_tests_alone(candidate, [*settings, *tests.files], {})
        if not trial.has_failed:
            names = list_some(settings, LISTED)
            return _not_run(f"With its change to {names}, the check passes without the rest of its work.")
    if tests.is_base_red:
        return Pass(
            f"The Verifier's tests prove nothing: the check failed on {policy.base} without them too."
        )
    return Pass()


def _test_settings(paths: list[str], check: str) -> list[str]:
    """The files that can decide which tests run."""
    from cmux_team.analysis.tests.configuration import is_configuration  # it is slow to import

    return [path for path in paths if is_configuration(path, check)]


def _not_run(evidence: str, proof: Proof | None = None) -> Objection:
    concern = f"It is not shown that the Verifier's tests all run. {evidence}"
    return Objection(ReworkReason.VERIFIER, NOT_RUN, evidence, concern=concern, flag=NOT_RUN, proof=proof)


async def _describe_dispute(tests: VerifierTests, dispute: Dispute, facts: Facts) -> str:
    named = [path for path in tests.files if path.rpartition("/")[2] in dispute.reason] or tests.files
    try:
        texts = await facts.commits.read_files(tests.commit, named[:QUOTED_FILES])
    except TooLargeToRead:
        texts = {}
    lines = [
        "Its lead and its Verifier disagree about a test.",
        *_reasons(dispute),
        *(_quote(path, text, dispute.reason) for path, text in texts.items()),
        f"`git show {tests.commit[:12]}` shows all of its tests.",
        "If you approve, the work lands without them. If you reject it, the lead has to pass them.",
    ]
    return "\n".join(lines)


def _reasons(dispute: Dispute) -> list[str]:
    return [
        f"Its lead's reason: {one_line(dispute.reason, QUOTED_REASON)}",
        f"The Verifier's reason: {one_line(dispute.reply, QUOTED_REASON)}",
    ]


def _quote(path: str, text: str, reason: str) -> str:
    """A short file is quoted whole, and a long one from the test that the lead names."""
    lines, names = text.splitlines(), ["".join(groups) for groups in _TEST_NAME.findall(reason)]
    found = (number for name in names for number, line in enumerate(lines) if name in line)
    start = next(found, 0) if len(lines) > QUOTED_LINES else 0
    quoted = (f"    {line[:200]}".rstrip() for line in lines[start : start + QUOTED_LINES])
    return "\n".join([f"{path}:{start + 1}:", *quoted])


def _report_key(candidate: Candidate, policy: Policy) -> str | None:
    applies = (
        policy.check
        and policy.check_report
        and policy.verifier_tests
        and not policy.verifier_tests.open_dispute
    )
    return f"{_key(candidate, policy)} {policy.check_report}" if applies else None


async def _judge_report(candidate: Candidate, policy: Policy, facts: Facts) -> GateResult:
    assert policy.verifier_tests
    files = policy.verifier_tests.files
    try:
        added = (await read_test_changes(candidate, policy, facts.commits)).added
        names = [name for name in added if name.partition("::")[0] in files]
        statuses = await read_statuses(names, await facts.test_reports(candidate.head, "check"))
    except TooLargeToRead as error:
        return Unknown(f"It is not known whether the Verifier's tests ran. {error}", NOT_RUN)
    if not (not_passed := [name for name, status in statuses.items() if status is not TestStatus.PASSED]):
        return Pass()
    evidence = f"The test report says that these were skipped or failed: {list_some(not_passed, LISTED)}."
    return _not_run(evidence, Proof.NONE if facts.proof() else None)


VERIFIER_TESTS = Gate("verifier", Phase.CHECKING, _key, _evaluate, stays_out_of_queue=True)
VERIFIER_REPORT = Gate("verifier report", Phase.CHECKING, _report_key, _judge_report)
