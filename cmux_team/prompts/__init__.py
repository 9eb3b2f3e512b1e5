"""Prompt commands in Climpt's format: resolve, render, list and search.

A command is named by three words: a domain (c1), an action (c2) and a target (c3). An edition and an
adaptation choose among its files. A profile holds the settings for one c1.
"""
