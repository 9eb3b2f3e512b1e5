"""Reads a reply as its bytes go by, whichever API it is from and however far it gets."""

from cmux_team.model.text import one_line
from cmux_team.trace.wire.content import ContentBlock, ContentKind, Usage, parse_json, plain_text
from cmux_team.trace.wire.messages import MessageReader
from cmux_team.trace.wire.responses import ResponseReader

MAX_ERROR = 500


class ParsedReply:
    def __init__(self) -> None:
        self.body = bytearray()
        self._reader: MessageReader | ResponseReader | None = None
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
        """Both APIs put each event on one `data:` line, and no line of a JSON document starts so."""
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
            self._read(parse_json(bytes(self.body)))

    @property
    def is_complete(self) -> bool:
        return bool(self._reader and self._reader.is_complete)

    @property
    def is_unfinished(self) -> bool:
        """Whether it began as a model's reply and has not said its last word."""
        return bool(self._reader) and not self.is_complete

    @property
    def model(self) -> str:
        return self._reader.model if self._reader else ""

    @property
    def error(self) -> str:
        return one_line(self._error or (self._reader.error if self._reader else ""), MAX_ERROR)

    def usage(self) -> Usage | None:
        return self._reader.usage() if self._reader else None

    def content(self) -> list[ContentBlock]:
        found = list(self._reader.content()) if self._reader else []
        return [*found, ContentBlock(ContentKind.ERROR, self.error)] if self.error else found

    def _read_line(self, line: bytearray) -> None:
        if line.startswith(b"data:"):
            self._is_stream = True
            self._read(parse_json(line[5:].decode(errors="replace")))

    def _read(self, event: object) -> None:
        match event:
            case {"error": {"message": message, **rest}}:
                self._error = f"{rest.get('type') or rest.get('code') or 'error'}: {plain_text(message)}"
            case {"error": str(message)} | {"type": "error", "message": str(message)}:
                self._error = message
        if not self._reader:
            kinds = (kind() for kind in (MessageReader, ResponseReader) if kind.recognises(event))
            self._reader = next(kinds, None)
        if self._reader:
            self._reader.read(event)
