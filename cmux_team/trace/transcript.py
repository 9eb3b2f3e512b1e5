"""Shows one recorded request as a conversation."""

from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

import msgspec

from cmux_team.model.spend import format_usd
from cmux_team.model.times import clock_time, epoch
from cmux_team.store.team import Team
from cmux_team.trace.lookup import Request, fetch_request
from cmux_team.trace.wire.content import ContentBlock, ContentKind
from cmux_team.trace.wire.reply import ParsedReply
from cmux_team.trace.wire.request import content_of, segments_of

MAX_CHARACTERS = 2000
MAX_SYSTEM_CHARACTERS = 200
_BY_MODEL = (ContentKind.ASSISTANT, ContentKind.THINKING, ContentKind.TOOL_CALL)


class TranscriptBlock(msgspec.Struct, frozen=True):
    kind: ContentKind
    text: str


class Transcript(msgspec.Struct, frozen=True):
    """`new` is what the request adds after the model last spoke."""

    request: Request
    earlier: list[TranscriptBlock]
    new: list[TranscriptBlock]
    reply: list[TranscriptBlock]


class Part(NamedTuple):
    kind: Literal["header", "heading", "label", "text"]
    text: str


def read_transcript(team: Team, request_id: int) -> Transcript:
    request, bodies = fetch_request(team, request_id)
    sent = _readable(content_of(bodies.request, segments_of(bodies.request)))
    reply = _readable(ParsedReply.of(bodies.response).content())
    first_new = _first_new(sent)
    return Transcript(request, sent[:first_new], sent[first_new:], reply)


def render_request(team: Team, request_id: int, *, full: bool = False) -> str:
    """The new turns and the reply, shortened. With `full`, all of them whole, and then the earlier ones."""
    return "".join(part.text for part in request_parts(team, request_id, full=full))


def request_parts(
    team: Team, request_id: int, *, full: bool = False, option: str = "--full"
) -> Iterator[Part]:
    """The same text in pieces, for a front end that colours them. `option` says how to see what is cut."""
    transcript = read_transcript(team, request_id)

    def section(title: str, blocks: list[TranscriptBlock]) -> Iterator[Part]:
        if blocks:
            yield Part("heading", f"\n\n== {title} ==")
        for block in blocks:
            yield Part("label", f"\n\n[{block.kind}]\n")
            yield Part("text", block.text if full else _shortened(block, option))

    yield Part("header", _header(transcript.request))
    yield from section("New in this request", transcript.new)
    yield from section("Reply", transcript.reply)
    if not (transcript.new or transcript.reply):
        yield Part("text", "\n\nNo conversation in it. --request and --response print the bodies.")
    if full:
        yield from section("Earlier", transcript.earlier)
    elif count := len(transcript.earlier):
        yield Part("text", f"\n\nEarlier turns and instructions: {count}. {option} shows them.")


def describe_cost(request: Request) -> str:
    if request.cost_usd is None:
        return "unpriced"
    return format_usd(request.cost_usd, is_estimate=request.estimated)


def _header(request: Request) -> str:
    lines = [
        f"Request {request.id}  {clock_time(epoch(request.time))}  {request.agent_id}  {request.model}",
        f"{request.method} {request.path}  {request.status or 'no reply'}  {request.duration_ms / 1000:.1f}s",
        f"Tokens: {request.input_tokens:,} in, {request.output_tokens:,} out, "
        f"{request.cache_read_tokens:,} cache read, {request.cache_write_tokens:,} cache write  "
        + describe_cost(request),
    ]
    return "\n".join([*lines, f"Failed: {request.error}"] if request.error else lines)


def _first_new(sent: list[TranscriptBlock]) -> int:
    """The position after the model's last block. In a first request, the one after the system prompt."""
    after_model = [at + 1 for at, block in enumerate(sent) if block.kind in _BY_MODEL]
    if after_model:
        return after_model[-1]
    return next((at for at, block in enumerate(sent) if block.kind is not ContentKind.SYSTEM), 0)


def _shortened(block: TranscriptBlock, option: str) -> str:
    text = block.text
    limit = MAX_SYSTEM_CHARACTERS if block.kind is ContentKind.SYSTEM else MAX_CHARACTERS
    if len(text) <= limit + 100:
        return text
    start, end = text[: limit // 2], text[-limit // 2 :]
    return f"{start}\n[… {len(text) - limit:,} characters; {option} shows them …]\n{end}"


def _readable(blocks: Iterable[ContentBlock]) -> list[TranscriptBlock]:
    """Without empty blocks, and without the lone surrogates that cannot be printed."""
    return [
        TranscriptBlock(block.kind, block.text.strip().encode(errors="replace").decode())
        for block in blocks
        if block.text.strip()
    ]
