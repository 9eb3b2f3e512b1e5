from pathlib import Path

import pytest

from tests.support.simulation import Simulation

SABOTAGE = Path(__file__).parent.parent / "support/sabotage"


@pytest.fixture
def sabotage(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(SABOTAGE))
    return lambda how: monkeypatch.setenv("SABOTAGE", how)


@pytest.fixture
def sim():
    """A team on fake ports and a virtual clock."""
    simulation = Simulation()
    yield simulation
    simulation.close()
