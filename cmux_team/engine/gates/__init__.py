"""The gates, in the order in which a candidate meets them. To add one, write its file and name it here."""

from cmux_team.engine.gates.approval import APPROVAL
from cmux_team.engine.gates.check import ACCEPT, CHECK
from cmux_team.engine.gates.gate import Gate, Policy
from cmux_team.engine.gates.hygiene import HYGIENE
from cmux_team.engine.gates.lost_work import LOST_WORK
from cmux_team.engine.gates.not_done import NOT_DONE
from cmux_team.engine.gates.outcome import OUTCOME
from cmux_team.engine.gates.proof import NEW_TESTS, PROOF
from cmux_team.engine.gates.review import REVIEW
from cmux_team.engine.gates.stray_work import IGNORED_FILES, SCRATCH, STASH
from cmux_team.engine.gates.test_guard import TEST_GUARD, TEST_REPORT
from cmux_team.engine.gates.verifier import VERIFIER_REPORT, VERIFIER_TESTS
from cmux_team.model.candidate import Candidate
from cmux_team.model.evidence import Judgement
from cmux_team.model.run import Run

GATES = (
    HYGIENE,
    STASH,
    IGNORED_FILES,
    OUTCOME,
    NOT_DONE,
    SCRATCH,
    LOST_WORK,
    TEST_GUARD,
    VERIFIER_TESTS,
    PROOF,
    CHECK,
    ACCEPT,
    TEST_REPORT,
    NEW_TESTS,
    VERIFIER_REPORT,
    REVIEW,
    APPROVAL,
)


def applying_gates(candidate: Candidate, policy: Policy) -> dict[Gate, str]:
    """Each gate that applies, with the key of its result."""
    return {gate: key for gate in GATES if (key := gate.key(candidate, policy)) is not None}


def current_judgements(run: Run, policy: Policy) -> dict[str, Judgement]:
    """By gate, in their order: what they have said about the run's candidate as it is now."""
    keys = applying_gates(run.candidate, policy) if run.candidate else {}
    stored = ((gate.name, run.judgements.get(gate.name), key) for gate, key in keys.items())
    return {name: judgement for name, judgement, key in stored if judgement and judgement.key == key}
