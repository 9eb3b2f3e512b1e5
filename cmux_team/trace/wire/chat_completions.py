"""OpenAI's Chat Completions API, which local model servers and most gateways also offer."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from cmux_team.trace.wire.content import (
    ContentBlock,
    ContentKind,
    ReplyReader,
    Usage,
    objects_in,
    plain_text,
    token_count,
    tool_call,
)

END_OF_STREAM = "[DONE]"


def reasoning_of(message: dict[Any, Any]) -> str:
    """The reasoning in a message. OpenAI itself sends none, and other servers use one of two names."""
    return plain_text(message.get("reasoning_content") or message.get("reasoning"))


def tool_calls_of(message: dict[Any, Any]) -> Iterator[ContentBlock]:
    for call in objects_in(message.get("tool_calls")):
        name, arguments = _name_and_arguments(call)
        yield tool_call(name, arguments, call.get("id"))


def _name_and_arguments(call: dict[str, object]) -> tuple[str, str]:
    match call:
        case {"function": dict(function)}:
            return plain_text(function.get("name")), plain_text(function.get("arguments"))
        case {"custom": dict(custom)}:
            return plain_text(custom.get("name")), plain_text(custom.get("input"))
    return "", ""


@dataclass
class _PartialCall:
    id: str = ""
    name: str = ""
    arguments: list[str] = field(default_factory=list)


class ChatCompletionReader(ReplyReader):
    def __init__(self) -> None:
        self._usage: object = None
        self._tier = ""
        self._thinking: list[str] = []
        self._text: list[str] = []
        self._calls: dict[object, _PartialCall] = defaultdict(_PartialCall)

    @staticmethod
    def recognises(event: object) -> bool:
        return isinstance(event, dict) and isinstance(event.get("choices"), list)

    def read(self, event: object) -> None:
        if event == END_OF_STREAM:
            self.is_complete = self.has_ended = True
        if not isinstance(event, dict):
            return
        self.model = str(event.get("model") or self.model)
        self._tier = plain_text(event.get("service_tier")) or self._tier
        self._usage = event.get("usage") or self._usage  # in a stream, it comes after the finish reason
        for choice in objects_in(event.get("choices")):
            match choice:
                case {"delta": dict(message)} | {"message": dict(message)}:
                    self._add(message)
            if choice.get("finish_reason") or "delta" not in choice:
                self.is_complete = True

    def usage(self) -> list[Usage]:
        if not self._usage:
            return []
        cache_read = token_count(self._usage, "prompt_tokens_details", "cached_tokens")
        cache_write = token_count(self._usage, "prompt_tokens_details", "cache_write_tokens")
        prompt = token_count(self._usage, "prompt_tokens")
        # Some servers count reasoning in the total only.
        total = token_count(self._usage, "total_tokens")
        output = max(token_count(self._usage, "completion_tokens"), total - prompt)
        uncached = max(0, prompt - cache_read - cache_write)
        return [Usage(uncached, output, cache_read, cache_write, service_tier=self._tier)]

    def content(self) -> Iterator[ContentBlock]:
        yield ContentBlock(ContentKind.THINKING, "".join(self._thinking))
        yield ContentBlock(ContentKind.ASSISTANT, "".join(self._text))
        for call in self._calls.values():
            yield tool_call(call.name, "".join(call.arguments), call.id)

    def _add(self, message: dict[Any, Any]) -> None:
        self._thinking.append(reasoning_of(message))
        self._text.append(plain_text(message.get("content") or message.get("refusal")))
        for fragment in objects_in(message.get("tool_calls")):
            # A stream numbers the pieces of each call. A whole message has each call in one piece.
            call = self._calls[str(fragment.get("index", len(self._calls)))]
            name, arguments = _name_and_arguments(fragment)
            call.id = call.id or plain_text(fragment.get("id"))
            call.name = call.name or name
            call.arguments.append(arguments)
