"""The operations on a team. Every front end calls these.

An operation that depends on who is asking takes `(team, caller, ...)`. Each module imports only what it
needs, because the CLI starts a new process for every command.
"""
