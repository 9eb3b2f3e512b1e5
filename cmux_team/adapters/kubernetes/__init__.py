"""Checks and agents in a Kubernetes cluster. All goes through `kubectl`, which has the user's login."""
