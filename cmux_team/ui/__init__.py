"""The front ends. Each is a thin layer over `cmux_team.api`."""
