"""Prompt commands in Climpt's format: resolve, render, list and search."""
