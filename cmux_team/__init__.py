"""Runs a team of coding agents where a person can watch them.

What this module exports is the public Python API. Everything else is private.
"""

__all__ = ["__version__"]
__version__ = "0.3.0"
