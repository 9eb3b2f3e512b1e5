"""Splits a request body into segments, the parts that later requests repeat, and reads their content."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

import msgspec
from msgspec import Raw

from cmux_team.trace.wire.chat_completions import reasoning_of, tool_calls_of
from cmux_team.trace.wire.content import (
    BYTES_PER_TOKEN,
    ContentBlock,
    ContentKind,
    estimate_tokens,
    parse_json,
    plain_text,
)
from cmux_team.trace.wire.gemini import parts_content
from cmux_team.trace.wire.messages import message_content
from cmux_team.trace.wire.responses import item_content

_SURROGATE = re.compile(rb"(?<=\\u)[dD](?=[89a-fA-F])")
_WHOLE_FIELDS = ("system", "instructions", "system_instruction", "tools")
_LIST_FIELDS = ("messages", "input", "contents")
_DECODE_ERRORS = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)


class Segment(NamedTuple):
    """Where one value of `field` lies in the body."""

    field: str
    start: int
    end: int


class _Fields(msgspec.Struct, rename="camel"):
    model: object = None
    text: object = None  # the Responses API's options for the reply's text
    system: Raw = Raw()
    instructions: Raw = Raw()
    system_instruction: Raw = Raw()
    tools: Raw = Raw()
    messages: Raw = Raw()
    input: Raw = Raw()
    contents: Raw = Raw()
    request: Raw = Raw()  # Gemini Code Assist has every field but the model in here


class _InputItem(msgspec.Struct):
    tools: list[Raw] | None = None


def requested_model(body: bytes) -> str:
    _, fields = _decode(body)
    return fields.model if isinstance(fields.model, str) else ""


def has_tools(body: bytes) -> bool:
    _, fields = _decode(body)
    if bytes(fields.tools) not in (b"", b"[]", b"null"):
        return True
    # For its newer models, Codex lists them in an item of the input. It does so even where it asks for a
    # reply in a fixed format, such as a title, which makes no use of them.
    if isinstance(fields.text, dict) and fields.text.get("format"):
        return False
    with suppress(*_DECODE_ERRORS):
        return any(item.tools for item in msgspec.json.decode(fields.input, type=list[_InputItem]))
    return False


def segments_of(body: bytes) -> list[Segment]:
    """The instructions, the tools, then each message. A body of another shape has none."""
    text, fields = _decode(body)
    segments = []
    for field in (*_WHOLE_FIELDS, *_LIST_FIELDS):
        value = bytes(getattr(fields, field))
        if not value:
            continue
        is_list = field in _LIST_FIELDS and value.startswith(b"[")
        items = msgspec.json.decode(value, type=list[Raw]) if is_list else [value]
        end = text.index(value)
        for item in items:
            start = text.index(item, end)
            end = start + len(item)
            segments.append(Segment(field, start, end))
    return segments


def content_of(body: bytes, segments: Iterable[Segment]) -> Iterator[ContentBlock]:
    for field, start, end in segments:
        if field != "tools":
            yield from _field_content(field, parse_json(body[start:end]))


def latest_results(body: bytes) -> list[str]:
    """The results of the tool calls in the model's last reply. Earlier messages are not parsed."""
    results: list[str] = []
    for segment in reversed(segments_of(body)):
        blocks = list(content_of(body, [segment])) if segment.field in _LIST_FIELDS else []
        if any(block.kind in (ContentKind.ASSISTANT, ContentKind.TOOL_CALL) for block in blocks):
            break
        results[:0] = [block.text for block in blocks if block.kind is ContentKind.TOOL_RESULT]
    return results


def estimate_input_tokens(body: bytes) -> int:
    """Estimate a request's tokens from the size of its text and tools. Images are left out."""
    segments = segments_of(body)
    if not segments:
        return len(body) // BYTES_PER_TOKEN
    tool_bytes = sum(end - start for field, start, end in segments if field == "tools")
    return estimate_tokens(content_of(body, segments)) + tool_bytes // BYTES_PER_TOKEN


def _field_content(field: str, value: object) -> Iterator[ContentBlock]:
    match field, value:
        case "messages", dict(message):
            # Chat Completions has the same roles and content as the Messages API, and two more fields.
            if reasoning := reasoning_of(message):
                yield ContentBlock(ContentKind.THINKING, reasoning)
            yield from message_content(message)
            yield from tool_calls_of(message)
        case "input", _:
            yield from item_content(value)
        case "contents", _:
            yield from parts_content(value)
        case "system_instruction", _:
            yield from parts_content(value, ContentKind.SYSTEM)
        case "system" | "instructions", _:
            for part in value if isinstance(value, list) else [value]:
                yield ContentBlock(ContentKind.SYSTEM, plain_text(part))


def _decode(body: bytes) -> tuple[bytes, _Fields]:
    """The text that the fields point into, which is as long as the body, and the fields."""
    with suppress(*_DECODE_ERRORS):
        return body, _fields_of(body)
    # JavaScript writes half of a cut-off emoji as a lone surrogate, which msgspec refuses.
    text = _SURROGATE.sub(b"0", body)
    with suppress(*_DECODE_ERRORS):
        return text, _fields_of(text)
    return body, _Fields()


def _fields_of(text: bytes) -> _Fields:
    fields = msgspec.json.decode(text, type=_Fields)
    if not bytes(fields.request).startswith(b"{"):
        return fields
    inner = msgspec.json.decode(fields.request, type=_Fields)
    return msgspec.structs.replace(inner, model=fields.model)
