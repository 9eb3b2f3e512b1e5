"""Judges a change from its text alone. Nothing here runs git or reads a file."""
