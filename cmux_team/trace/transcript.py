"""One recorded request as a conversation to read."""

import msgspec

from cmux_team.model.spend import format_usd
from cmux_team.model.times import clock_time, epoch
from cmux_team.store.team import Team
from cmux_team.trace.lookup import Request, fetch_request
from cmux_team.trace.wire.content import ContentBlock, ContentKind
from cmux_team.trace.wire.reply import ParsedReply
from cmux_team.trace.wire.request import content_of, segments_of

SHOWN = 2000
SHOWN_OF_SYSTEM = 200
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


def read_transcript(team: Team, request_id: int) -> Transcript:
    request, bodies = fetch_request(team, request_id)
    sent = _turns(list(content_of(bodies.request, segments_of(bodies.request))))
    spoken = [at + 1 for at, turn in enumerate(sent) if turn.kind in _BY_MODEL]
    opening = next((at for at, turn in enumerate(sent) if turn.kind is not ContentKind.SYSTEM), 0)
    cut = max(spoken, default=opening)
    return Transcript(request, sent[:cut], sent[cut:], _turns(ParsedReply.of(bodies.response).content()))


def render_request(team: Team, request_id: int, *, full: bool = False) -> str:
    """The new turns and the reply, shortened. With `full`, all of them whole, and then the earlier ones."""
    transcript = read_transcript(team, request_id)
    parts = [_header(transcript.request)]
    for title, turns in (("New in this request", transcript.new), ("Reply", transcript.reply)):
        if turns:
            parts += [f"== {title} ==", *(_show(turn, full) for turn in turns)]
    if not (transcript.new or transcript.reply):
        parts.append("No conversation in it. --request and --response print the bodies.")
    if transcript.earlier and full:
        parts += ["== Earlier ==", *(_show(turn, full) for turn in transcript.earlier)]
    elif transcript.earlier:
        parts.append(f"Earlier turns and instructions: {len(transcript.earlier)}. --full shows them.")
    return "\n\n".join(parts)


def describe_cost(request: Request) -> str:
    return "unpriced" if request.cost_usd is None else format_usd(request.cost_usd)


def _header(request: Request) -> str:
    lines = [
        f"Request {request.id}  {clock_time(epoch(request.time))}  {request.agent_id}  {request.model}",
        f"{request.method} {request.path}  {request.status or 'no reply'}  {request.duration_ms / 1000:.1f}s",
        f"Tokens: {request.input_tokens:,} in, {request.output_tokens:,} out, "
        f"{request.cache_read_tokens:,} cache read, {request.cache_write_tokens:,} cache write  "
        + describe_cost(request),
    ]
    return "\n".join([*lines, f"Failed: {request.error}"] if request.error else lines)


def _show(turn: TranscriptBlock, full: bool) -> str:
    text = turn.text
    half = (SHOWN_OF_SYSTEM if turn.kind is ContentKind.SYSTEM else SHOWN) // 2
    if not full and len(text) > 2 * half + 100:
        text = f"{text[:half]}\n[… {len(text) - 2 * half:,} characters; --full shows them …]\n{text[-half:]}"
    return f"[{turn.kind}]\n{text}"


def _turns(passages: list[ContentBlock]) -> list[TranscriptBlock]:
    texts = ((kind, text.strip().encode(errors="replace").decode()) for kind, text, _ in passages)
    return [TranscriptBlock(kind, text) for kind, text in texts if text]
