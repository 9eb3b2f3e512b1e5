"""Cuts a request body into the blocks that later requests repeat, and reads them."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import msgspec

from cmux_team.trace.wire.content import ContentBlock, ContentKind, parse_json, plain_text
from cmux_team.trace.wire.messages import message_content
from cmux_team.trace.wire.responses import item_content

_HALF_EMOJI = re.compile(rb"(?<=\\u)[dD](?=[89a-fA-F])")


class Segment(NamedTuple):
    """Where one value of the top-level `field` lies in the body."""

    field: str
    start: int
    end: int


class _Fields(msgspec.Struct):
    model: object = None
    system: msgspec.Raw = msgspec.Raw()
    instructions: msgspec.Raw = msgspec.Raw()
    tools: msgspec.Raw = msgspec.Raw()
    messages: msgspec.Raw = msgspec.Raw()
    input: msgspec.Raw = msgspec.Raw()


def requested_model(body: bytes) -> str:
    model = _fields(body)[1].model
    return model if isinstance(model, str) else ""


def has_tools(body: bytes) -> bool:
    return bytes(_fields(body)[1].tools) not in (b"", b"[]", b"null")


def segments_of(body: bytes) -> list[Segment]:
    """The instructions, the tools, then each message. A body of another shape has none."""
    text, fields = _fields(body)
    blocks = []
    for field in ("system", "instructions", "tools", "messages", "input"):
        if not (value := bytes(getattr(fields, field))):
            continue
        is_list = field in ("messages", "input") and value.startswith(b"[")
        end = text.index(value)
        for item in msgspec.json.decode(value, type=list[msgspec.Raw]) if is_list else [value]:
            start = text.index(item, end)
            end = start + len(item)
            blocks.append(Segment(field, start, end))
    return blocks


def content_of(body: bytes, blocks: Iterable[Segment]) -> Iterator[ContentBlock]:
    for field, start, end in blocks:
        if field == "tools":
            continue
        value = parse_json(body[start:end])
        if field == "messages":
            yield from message_content(value)
        elif field == "input":
            yield from item_content(value)
        else:
            parts = value if isinstance(value, list) else [value]
            yield from (ContentBlock(ContentKind.SYSTEM, plain_text(part)) for part in parts)


def _fields(body: bytes) -> tuple[bytes, _Fields]:
    """The fields, and the text that they point into, which is as long as the body.

    JavaScript escapes the half of an emoji that truncation leaves, and msgspec refuses that.
    """
    for mend in (bytes, lambda text: _HALF_EMOJI.sub(b"0", text)):
        try:
            text = mend(body)
            return text, msgspec.json.decode(text, type=_Fields)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            continue
    return body, _Fields()
