"""The Anthropic Messages API: its messages, and a reply put together from its events."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from cmux_team.trace.wire.content import (
    ContentBlock,
    ContentKind,
    Usage,
    plain_text,
    speaker,
    token_count,
    tool_call,
)


def message_content(message: object) -> Iterator[ContentBlock]:
    match message:
        case {"role": role, "content": list(blocks)}:
            yield from (_passage(block, speaker(role)) for block in blocks)
        case {"role": role, "content": str(text)}:
            yield ContentBlock(speaker(role), text)


def _passage(block: object, kind: ContentKind) -> ContentBlock:
    match block:
        case {"type": "thinking", "thinking": str(text)}:
            return ContentBlock(ContentKind.THINKING, text)
        case {"type": str(name), "name": tool, "input": arguments, **rest} if name.endswith("tool_use"):
            return tool_call(tool, arguments, rest.get("id"))
        case {"type": str(name), **rest} if name.endswith("tool_result"):
            return ContentBlock(ContentKind.TOOL_RESULT, plain_text(rest.get("content")))
    return ContentBlock(kind, plain_text(block))


class MessageReader:
    def __init__(self) -> None:
        self.model = ""
        self.error = ""
        self.is_complete = False
        self._usage: dict[str, object] = {}
        self._blocks: dict[int, Any] = {}
        self._fragments: dict[tuple[int, str], list[str]] = defaultdict(list)

    @staticmethod
    def recognises(event: object) -> bool:
        return isinstance(event, dict) and event.get("type") in ("message", "message_start")

    def read(self, event: object) -> None:
        """Take one event of a stream, or the whole of a reply that was not streamed."""
        match event:
            case {"type": "content_block_delta", "index": int(index), "delta": dict(delta)}:
                for key, field in (("text", "text"), ("thinking", "thinking"), ("partial_json", "input")):
                    if isinstance(fragment := delta.get(key), str) and fragment:
                        self._fragments[index, field].append(fragment)
            case {"type": "content_block_start", "index": int(index), "content_block": dict(block)}:
                self._blocks[index] = block
            case {"type": "message_start", "message": dict(message)}:
                self._start(message)
            case {"type": "message_delta", "usage": dict(usage)}:
                self._usage |= {key: total for key, total in usage.items() if total}  # totals, not steps
            case {"type": "message_stop"}:
                self.is_complete = True
            case {"type": "message", **whole}:
                self._start(whole)
                self.is_complete = True

    def usage(self) -> Usage | None:
        if not self._usage:
            return None
        return Usage(
            input=token_count(self._usage, "input_tokens"),
            output=token_count(self._usage, "output_tokens"),
            cache_read=token_count(self._usage, "cache_read_input_tokens"),
            cache_write=token_count(self._usage, "cache_creation_input_tokens"),
            cache_write_1h=token_count(self._usage, "cache_creation", "ephemeral_1h_input_tokens"),
            web_searches=token_count(self._usage, "server_tool_use", "web_search_requests"),
            speed=plain_text(self._usage.get("speed")),
        )

    def content(self) -> Iterator[ContentBlock]:
        blocks = dict(self._blocks)
        for (index, field), fragments in self._fragments.items():
            blocks[index] = blocks.get(index, {"type": field}) | {field: "".join(fragments)}
        return message_content({"role": "assistant", "content": list(blocks.values())})

    def _start(self, message: dict[Any, Any]) -> None:
        self.model = str(message.get("model") or "")
        if isinstance(usage := message.get("usage"), dict):
            self._usage = usage
        if isinstance(blocks := message.get("content"), list):
            self._blocks = {index: block for index, block in enumerate(blocks) if isinstance(block, dict)}
