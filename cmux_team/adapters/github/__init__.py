"""Issues, Projects and pull requests: what the team reads from GitHub and writes to it."""
