"""What both APIs carry, in one shape: passages of text, and token counts."""

import json
from enum import StrEnum
from typing import NamedTuple

import msgspec

# The fields of a tool's input or output that hold bytes, not words.
_OPAQUE = {"data", "encrypted_content", "signature", "image_url", "file_data", "cache_control"}


class ContentKind(StrEnum):
    SYSTEM = "system"
    USER = "user"
    ASSISTANT = "assistant"
    THINKING = "thinking"
    TOOL_CALL = "tool call"
    TOOL_RESULT = "tool result"
    ERROR = "error"


class ContentBlock(NamedTuple):
    """One piece of a conversation. It is the same in a reply and in the requests that repeat it."""

    kind: ContentKind
    text: str
    call_id: str | None = None


class Usage(msgspec.Struct, frozen=True):
    """`input` leaves out cached tokens, as Anthropic counts. `cache_write_1h` is part of `cache_write`."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    cache_write_1h: int = 0
    web_searches: int = 0
    speed: str = ""
    service_tier: str = ""

    @property
    def tokens(self) -> int:
        return self.input + self.output + self.cache_read + self.cache_write


def speaker(role: object) -> ContentKind:
    if role in ("system", "developer"):
        return ContentKind.SYSTEM
    return ContentKind.ASSISTANT if role == "assistant" else ContentKind.USER


def tool_call(name: object, arguments: object, call_id: object) -> ContentBlock:
    if isinstance(arguments, str):
        arguments = parse_json(arguments) or arguments  # a call that was cut off is no JSON
    return ContentBlock(
        ContentKind.TOOL_CALL, f"{name}\n{plain_text(arguments)}", str(call_id) if call_id else None
    )


def plain_text(value: object) -> str:
    """A JSON value without its quotes and escapes, so that a search finds the text as it was meant."""
    match value:
        case None:
            return ""
        case str():
            return value
        case list():
            return "\n".join(map(plain_text, value))
        case {"type": "image" | "input_image"}:
            return "[image]"
        case {"type": str(), "text": str(text)}:
            return text
        case dict():
            return "\n".join(
                f"{key}: {plain_text(item)}" for key, item in value.items() if key not in _OPAQUE
            )
    return json.dumps(value)


def token_count(usage: object, *path: str) -> int:
    """A token token_count, which gateways leave out or give as null."""
    for key in path:
        usage = usage.get(key) if isinstance(usage, dict) else None
    return usage if isinstance(usage, int) and 0 < usage < 2**40 else 0


def parse_json(text: bytes | str) -> object:
    """The JSON value, or None. Unlike msgspec, `json` takes the half emoji that truncation leaves."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None
