"""The daemon: it watches `.team/`, schedules tasks, and takes each through its life."""
