"""The manager's process: the engine, wired to the real adapters, and the services that run beside it."""
