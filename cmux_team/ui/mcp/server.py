"""Which tools the server has, and what a client is told when one fails."""

from collections.abc import Callable
from typing import Any

from mcp.server import MCPServer
from mcp.server.mcpserver import Context
from mcp.server.mcpserver.exceptions import ToolError, UnexpectedToolError
from mcp.types import CallToolResult, InputRequiredResult, ToolAnnotations

from cmux_team import __version__
from cmux_team.actions.table import offers
from cmux_team.errors import TeamError
from cmux_team.ui.mcp import prompt_tools, team_tools
from cmux_team.ui.mcp.results import as_json

# Few, and briefly described: each is in the context of every session. The docstring is the description.
TOOLS: list[Callable[..., Any]] = [
    prompt_tools.search,
    prompt_tools.describe,
    prompt_tools.execute,
    prompt_tools.reload,
    team_tools.create_task,
    team_tools.list_tasks,
    team_tools.status,
    team_tools.await_task,
    team_tools.search_traces,
]


class Server(MCPServer[None]):
    async def call_tool(
        self, name: str, arguments: dict[str, Any], context: Context[None, Any] | None = None
    ) -> CallToolResult | InputRequiredResult:
        """A failure is `{"error": ...}`, as in Climpt. The SDK alone would hide our cause and remedy."""
        try:
            return await super().call_tool(name, arguments, context)
        except UnexpectedToolError as error:
            if not isinstance(error.__cause__, TeamError | OSError):
                raise
            return as_json({"error": str(error.__cause__)}, is_error=True)
        except ToolError as error:
            return as_json({"error": str(error)}, is_error=True)


def make_server() -> Server:
    server = Server("cmux-team", version=__version__, log_level="WARNING")
    for tool in TOOLS:
        hints = ToolAnnotations(read_only_hint=tool is not team_tools.create_task)
        server.add_tool(tool, annotations=hints, structured_output=False)
    for action, offer in offers():
        if action.is_tool:
            tool, hints = team_tools.tool_for(action, offer), ToolAnnotations(read_only_hint=False)
            server.add_tool(
                tool, action.name, description=offer.summary, annotations=hints, structured_output=False
            )
    return server
