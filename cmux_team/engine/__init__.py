"""The manager: takes each task from the backlog to the base branch. Start reading at `pipeline.py`."""
