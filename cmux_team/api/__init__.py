"""Everything that can be asked of a team, each once. The CLI, the dashboard and MCP call these."""
