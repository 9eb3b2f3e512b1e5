"""How a tool answers: with text, which is compact JSON unless it is a prompt."""

import msgspec
from mcp.types import CallToolResult, TextContent


def as_text(*texts: str, is_error: bool = False) -> CallToolResult:
    return CallToolResult(content=[TextContent(type="text", text=text) for text in texts], is_error=is_error)


def as_json(value: object, *, is_error: bool = False) -> CallToolResult:
    return as_text(msgspec.json.encode(value).decode(), is_error=is_error)
