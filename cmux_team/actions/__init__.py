"""Everything that changes a team. `table.py` says what an action is, and the other files hold the entries.

The CLI starts a new process for every command, so what is slow to import is imported where it is used.
"""
