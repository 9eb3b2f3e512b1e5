"""Data and pure functions: tasks, agents, settings and their legal moves."""
