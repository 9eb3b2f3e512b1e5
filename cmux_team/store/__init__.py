"""The only code that knows the layout and locking of `.team/`."""
