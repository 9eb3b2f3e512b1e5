"""The dashboard: the whole team on one screen, and a key for whatever waits for a person."""
