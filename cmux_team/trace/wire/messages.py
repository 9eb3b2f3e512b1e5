"""The Anthropic Messages API: its messages, and a reply put together from its events."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from cmux_team.trace.wire.content import (
    ContentBlock,
    ContentKind,
    ReplyReader,
    Usage,
    kind_of_role,
    objects_in,
    plain_text,
    token_count,
    tool_call,
    tool_result,
)

_OWN_ITERATIONS = ("message", "fallback_message")


def message_content(message: object) -> Iterator[ContentBlock]:
    match message:
        case {"tool_call_id": call, "content": content}:  # Chat Completions
            yield tool_result(plain_text(content), call)
        case {"role": role, "content": list(blocks)}:
            yield from (_block_content(block, kind_of_role(role)) for block in blocks)
        case {"role": role, "content": str(text)}:
            yield ContentBlock(kind_of_role(role), text)


def _block_content(block: object, kind: ContentKind) -> ContentBlock:
    match block:
        case {"type": "thinking", "thinking": str(text)}:
            return ContentBlock(ContentKind.THINKING, text)
        case {"type": str(name), "name": tool, "input": arguments, **rest} if name.endswith("tool_use"):
            return tool_call(tool, arguments, rest.get("id"))
        case {"type": str(name), **rest} if name.endswith("tool_result"):
            return tool_result(plain_text(rest.get("content")), rest.get("tool_use_id"))
    return ContentBlock(kind, plain_text(block))


class MessageReader(ReplyReader):
    def __init__(self) -> None:
        self._usage: dict[str, object] = {}
        self._blocks: dict[int, Any] = {}
        self._fragments: dict[tuple[int, str], list[str]] = defaultdict(list)

    @staticmethod
    def recognises(event: object) -> bool:
        return isinstance(event, dict) and event.get("type") in ("message", "message_start")

    def read(self, event: object) -> None:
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
                self._usage |= {key: total for key, total in usage.items() if total}  # running totals
            case {"type": "message_stop"}:
                self.is_complete = self.has_ended = True
            case {"type": "message", **whole}:
                self._start(whole)
                self.is_complete = self.has_ended = True

    def usage(self) -> list[Usage]:
        """The counts of each call.

        The top-level ones leave out compaction and advisors, so those are added.
        """
        iterations = objects_in(self._usage.get("iterations"))
        if not any(iteration.get("type") in _OWN_ITERATIONS for iteration in iterations):
            iterations.append(self._usage)
        calls = [self._call_usage(iteration) for iteration in iterations]
        searches = token_count(self._usage, "server_tool_use", "web_search_requests")
        calls[-1] = replace(calls[-1], web_searches=searches)
        return calls

    def content(self) -> Iterator[ContentBlock]:
        blocks = dict(self._blocks)
        for (index, field), fragments in self._fragments.items():
            blocks[index] = blocks.get(index, {"type": field}) | {field: "".join(fragments)}
        return message_content({"role": "assistant", "content": list(blocks.values())})

    def _call_usage(self, counts: dict[str, object]) -> Usage:
        is_advisor = counts.get("type") == "advisor_message"
        return Usage(
            input=token_count(counts, "input_tokens"),
            output=token_count(counts, "output_tokens"),
            cache_read=token_count(counts, "cache_read_input_tokens"),
            cache_write=token_count(counts, "cache_creation_input_tokens"),
            cache_write_1h=token_count(counts, "cache_creation", "ephemeral_1h_input_tokens"),
            speed="" if is_advisor else plain_text(self._usage.get("speed")),
            model=plain_text(counts.get("model")),
        )

    def _start(self, message: dict[Any, Any]) -> None:
        self.model = str(message.get("model") or "")
        if isinstance(usage := message.get("usage"), dict):
            self._usage = usage
        if isinstance(blocks := message.get("content"), list):
            self._blocks = {index: block for index, block in enumerate(blocks) if isinstance(block, dict)}
