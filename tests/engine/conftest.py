import pytest

from tests.support.simulation import Simulation


@pytest.fixture
def sim(tmp_path):
    """A team on fake ports and a virtual clock."""
    simulation = Simulation(tmp_path / "sim")
    yield simulation
    simulation.close()
