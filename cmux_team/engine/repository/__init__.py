"""What the manager does with git: worktrees, commits and the base. It blocks, so it runs in threads."""
