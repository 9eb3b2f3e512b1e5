"""One module for each phase of a task's life. `manager/life.py` strings them together."""
