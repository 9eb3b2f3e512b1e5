"""The demo: a real manager lands a small backlog, with agents whose model is scripted."""
