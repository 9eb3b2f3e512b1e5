"""Agent Skills, of which roles are a kind: discover, validate, offer to agents, install and run."""
