"""The git side of a task: its worktree, its commits, and the move of the base branch."""
