"""Reads a reply as its bytes arrive, whichever API it is from and wherever it stops."""

from cmux_team.model.text import one_line, printable
from cmux_team.trace.wire.chat_completions import END_OF_STREAM, ChatCompletionReader
from cmux_team.trace.wire.content import ContentBlock, ContentKind, ReplyReader, Usage, parse_json, plain_text
from cmux_team.trace.wire.gemini import GeminiReader
from cmux_team.trace.wire.messages import MessageReader
from cmux_team.trace.wire.responses import ResponseReader

MAX_ERROR = 500
MAX_SUMMARY = 100
READERS = (MessageReader, ResponseReader, ChatCompletionReader, GeminiReader)


class ParsedReply:
    def __init__(self) -> None:
        self.body = bytearray()
        self._reader: ReplyReader | None = None
        self._error = ""
        self._line_start = 0
        self._is_stream = False

    @classmethod
    def of(cls, body: bytes) -> "ParsedReply":
        reply = cls()
        reply.feed(body)
        reply.end()
        return reply

    def feed(self, data: bytes) -> None:
        """Take the next bytes. In a stream, each event is on one line that starts with `data:`."""
        self.body += data
        if b"\n" not in data:
            return
        *lines, rest = self.body[self._line_start :].split(b"\n")
        self._line_start = len(self.body) - len(rest)
        for line in lines:
            self._read_line(line)

    def end(self) -> None:
        self._read_line(self.body[self._line_start :])
        if not self._is_stream:
            document = parse_json(bytes(self.body))
            # Without `alt=sse`, Gemini streams its events as one JSON list.
            for event in document if isinstance(document, list) else [document]:
                self._read(event)

    @property
    def has_ended(self) -> bool:
        return bool(self._reader and self._reader.has_ended)

    @property
    def is_complete(self) -> bool:
        return bool(self._reader and self._reader.is_complete)

    @property
    def is_unfinished(self) -> bool:
        """Whether a model began this reply and has not finished it."""
        return bool(self._reader) and not self.is_complete

    @property
    def model(self) -> str:
        return self._reader.model if self._reader else ""

    @property
    def error(self) -> str:
        reader_error = self._reader.error if self._reader else ""
        return one_line(self._error or reader_error, MAX_ERROR)

    def usage(self) -> list[Usage]:
        """The token counts of each model call.

        A report of only zeros, as from some local servers, is left out.
        """
        reported = self._reader.usage() if self._reader else []
        return [usage for usage in reported if usage.tokens]

    def content(self) -> list[ContentBlock]:
        blocks = list(self._reader.content()) if self._reader else []
        if self.error:
            blocks.append(ContentBlock(ContentKind.ERROR, self.error))
        return blocks

    def _read_line(self, line: bytearray) -> None:
        if line.startswith(b"data:"):
            self._is_stream = True
            data = line.removeprefix(b"data:").decode(errors="replace").strip()
            self._read(data if data == END_OF_STREAM else parse_json(data))

    def _read(self, event: object) -> None:
        match event:
            case {"error": {"message": message, **rest}}:
                kind = rest.get("type") or rest.get("status") or rest.get("code") or "error"
                self._error = f"{kind}: {plain_text(message)}"
            case {"error": str(message)} | {"type": "error", "message": str(message)}:
                self._error = message
        if not self._reader:
            self._reader = next((reader() for reader in READERS if reader.recognises(event)), None)
        if self._reader:
            self._reader.read(event)


def summarise(blocks: list[ContentBlock]) -> str:
    """What a reply did, in one line: the tools that it called, or else its first words."""
    calls = [block.text for block in blocks if block.kind is ContentKind.TOOL_CALL]
    if calls:
        name, _, arguments = calls[0].partition("\n")
        first_argument = arguments.partition("\n")[0]
        others = f" and {len(calls) - 1} more" if len(calls) > 1 else ""
        text = f"{name}{others} ({first_argument})" if first_argument else name + others
    else:
        text = " ".join(block.text for block in blocks if block.kind is ContentKind.ASSISTANT)
    return one_line(printable(text), MAX_SUMMARY)
