"""Google's Gemini API. With a Google login (Code Assist), each body is wrapped in one more object."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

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
    whole_text,
)

_REPLY_FIELDS = {"candidates", "usageMetadata", "promptFeedback"}


def parts_content(message: object, kind: ContentKind | None = None) -> Iterator[ContentBlock]:
    """Read a message's parts into blocks. `kind` overrides its role, as for a system instruction."""
    match message:
        case {"parts": parts, **rest}:
            for part in objects_in(parts):
                yield _part_content(part, kind or kind_of_role(rest.get("role")))
        case str():
            yield ContentBlock(kind or ContentKind.USER, message)


def _part_content(part: dict[str, object], kind: ContentKind) -> ContentBlock:
    match part:
        case {"text": str(text)}:
            return ContentBlock(ContentKind.THINKING if part.get("thought") else kind, text)
        case {"functionCall": dict(call)}:
            return tool_call(call.get("name"), call.get("args"), call.get("id"))
        case {"functionResponse": dict(result)}:
            return tool_result(whole_text(result.get("response") or ""), result.get("name"))
        case {"inlineData": dict(file)}:
            return ContentBlock(kind, f"[{file.get('mimeType')}]")
    readable = {key: value for key, value in part.items() if key != "thoughtSignature"}
    return ContentBlock(kind, plain_text(readable))


class GeminiReader(ReplyReader):
    """Reads a Gemini reply. Its stream has no last event, so it ends only with its connection."""

    def __init__(self) -> None:
        self._usage: dict[str, object] = {}
        self._blocks: list[ContentBlock] = []

    @staticmethod
    def recognises(event: object) -> bool:
        return not _REPLY_FIELDS.isdisjoint(_unwrap(event))

    def read(self, event: object) -> None:
        chunk = _unwrap(event)
        self.model = str(chunk.get("modelVersion") or self.model)
        if isinstance(usage := chunk.get("usageMetadata"), dict):
            self._usage |= usage  # running totals
        match chunk:
            case {"promptFeedback": {"blockReason": reason}}:
                self.error, self.is_complete = f"the prompt was blocked: {reason}", True
        for candidate in objects_in(chunk.get("candidates")):
            self._blocks += parts_content(candidate.get("content"), ContentKind.ASSISTANT)
            if candidate.get("finishReason"):
                self.is_complete = True

    def usage(self) -> list[Usage]:
        def count(*names: str) -> int:
            return sum(token_count(self._usage, name) for name in names)

        cached = count("cachedContentTokenCount")
        uncached = max(0, count("promptTokenCount", "toolUsePromptTokenCount") - cached)
        output = count("candidatesTokenCount", "thoughtsTokenCount")
        return [Usage(uncached, output, cached)] if self._usage else []

    def content(self) -> Iterator[ContentBlock]:
        for kind, blocks in groupby(self._blocks, key=lambda block: block.kind):
            if kind is ContentKind.TOOL_CALL:
                yield from blocks
            else:
                yield ContentBlock(kind, "".join(block.text for block in blocks))


def _unwrap(event: object) -> dict[Any, Any]:
    match event:
        case {"response": dict(chunk)} | dict(chunk):
            return chunk
    return {}
