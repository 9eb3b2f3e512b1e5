"""The MCP server: a thin layer over the prompt commands and the team's operations."""
