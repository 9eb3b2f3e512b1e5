"""The team's web page: rendered on the server, over the same API as the dashboard."""
