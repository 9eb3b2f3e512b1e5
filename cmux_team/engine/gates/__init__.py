"""The gates, in the order in which a candidate meets them. To add one, write its file and name it here."""

from cmux_team.engine.gates.acceptance import AcceptanceGate
from cmux_team.engine.gates.approval import ApprovalGate
from cmux_team.engine.gates.check import CheckGate
from cmux_team.engine.gates.gate import Gate
from cmux_team.engine.gates.hygiene import HygieneGate
from cmux_team.engine.gates.lost_work import LostWorkGate
from cmux_team.engine.gates.outcome import OutcomeGate
from cmux_team.engine.gates.review import ReviewGate
from cmux_team.engine.gates.test_guard import TestGuardGate, TestReportGate
from cmux_team.model.run import Run

GATES: tuple[type[Gate], ...] = (
    HygieneGate,
    OutcomeGate,
    LostWorkGate,
    TestGuardGate,
    CheckGate,
    AcceptanceGate,
    TestReportGate,
    ReviewGate,
    ApprovalGate,
)

# These judge what an agent wrote. A plain revert removes the tests of the task that it undoes, as it should.
_ABOUT_AGENTS = (TestGuardGate, TestReportGate, ReviewGate)


def applies_to(gate: Gate, run: Run) -> bool:
    if run.is_upstream_merge:  # the upstream's commits are not ours to judge
        is_about_history = isinstance(gate, HygieneGate)  # it would undo them, and they are public already
        return isinstance(gate, CheckGate) or (run.needs_lead and not is_about_history)
    return run.needs_lead or not isinstance(gate, _ABOUT_AGENTS)
