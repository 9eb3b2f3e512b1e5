import pytest

from tests.support.simulation import Simulation


@pytest.fixture
def sim():
    """A team on fake ports and a virtual clock."""
    simulation = Simulation()
    yield simulation
    simulation.close()
