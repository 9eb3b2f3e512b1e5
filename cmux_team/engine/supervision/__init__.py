"""Looking after agents: launching them, following their turns, and passing on their calls."""
