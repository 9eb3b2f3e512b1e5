"""This is in `actions/backlog.py`. Import it from there."""

from cmux_team.actions.backlog import import_backlog

__all__ = ["import_backlog"]
