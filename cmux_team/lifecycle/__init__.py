"""Setting up, starting and stopping a team. The actions are in `actions/`, and what is shown in `views/`."""
