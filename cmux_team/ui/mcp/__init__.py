"""The MCP server: a thin front over the prompt commands and the team's operations."""
