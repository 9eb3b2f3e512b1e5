"""What each tab shows. A page is drawn off the UI's thread, so it may call git, tmux and SQLite."""
