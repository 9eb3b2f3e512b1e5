"""Finds where a change makes a project's tests weaker."""

from cmux_team.analysis.tests.compare import compare_tests, concerns_tests

__all__ = ["compare_tests", "concerns_tests"]
