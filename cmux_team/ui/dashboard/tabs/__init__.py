"""What each tab shows. A tab is drawn outside the UI thread, so it may make slow API calls."""
