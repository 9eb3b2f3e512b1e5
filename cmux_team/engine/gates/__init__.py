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
