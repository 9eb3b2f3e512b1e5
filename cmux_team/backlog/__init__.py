"""Reads the backlogs that people already have, and merges them into a team's tasks."""
