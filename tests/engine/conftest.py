from pathlib import Path

import pytest

SABOTAGE = Path(__file__).parent.parent / "support/sabotage"


@pytest.fixture
def sabotage(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(SABOTAGE))
    return lambda how: monkeypatch.setenv("SABOTAGE", how)
