"""These are in `actions/tasks.py`. Import them from there."""

from cmux_team.actions.tasks import create_task, update_tasks

__all__ = ["create_task", "update_tasks"]
