from cmux_team.views.status import status_json

__all__ = ["status_json"]
