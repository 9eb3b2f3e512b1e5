"""The OpenAI Responses API: its items, and a reply put together from its events."""

from collections import defaultdict
from collections.abc import Iterator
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
)

_ENDINGS = ("response.completed", "response.incomplete", "response.failed")
_STREAMED = {
    "response.output_text.delta": ContentKind.ASSISTANT,
    "response.refusal.delta": ContentKind.ASSISTANT,
    "response.reasoning_text.delta": ContentKind.THINKING,
    "response.reasoning_summary_text.delta": ContentKind.THINKING,
    "response.function_call_arguments.delta": ContentKind.TOOL_CALL,
    "response.custom_tool_call_input.delta": ContentKind.TOOL_CALL,
}


def item_content(item: object) -> Iterator[ContentBlock]:
    match item:
        case {"type": "reasoning", **rest}:
            yield ContentBlock(ContentKind.THINKING, plain_text(rest.get("summary") or rest.get("content")))
        case {"type": str(name), **rest} if name.endswith("_call"):
            arguments = rest.get("arguments") or rest.get("input") or rest.get("action")
            yield tool_call(rest.get("name", name), arguments, rest.get("call_id"))
        case {"type": str(name), "output": output, **rest} if name.endswith("_output"):
            yield tool_result(plain_text(output), rest.get("call_id"))
        case {"role": role, "content": list(parts)}:
            yield from (ContentBlock(kind_of_role(role), plain_text(part)) for part in parts)
        case {"role": role, "content": str(text)}:
            yield ContentBlock(kind_of_role(role), text)
        case str():
            yield ContentBlock(ContentKind.USER, item)


class ResponseReader(ReplyReader):
    def __init__(self) -> None:
        self._usage: object = None
        self._tier = ""
        self._items: list[object] = []
        self._unfinished: dict[ContentKind, list[str]] = defaultdict(list)

    @staticmethod
    def recognises(event: object) -> bool:
        match event:
            case {"type": str(name)}:
                return name.startswith("response.")
            case {"object": str(name)}:
                return name.startswith("response")
        return False

    def read(self, event: object) -> None:
        match event:
            case {"type": str(name), "delta": str(fragment)} if name in _STREAMED:
                self._unfinished[_STREAMED[name]].append(fragment)
            case {"type": "response.output_item.done", "item": item}:
                self._items.append(item)
                self._unfinished.clear()
            case {"type": name, "response": dict(response)}:
                self._update(response, is_last=name in _ENDINGS)
            case {"object": str(), **whole}:
                self._update(whole, is_last=True)

    def usage(self) -> list[Usage]:
        cache_read = token_count(self._usage, "input_tokens_details", "cached_tokens")
        cache_write = token_count(self._usage, "input_tokens_details", "cache_write_tokens")
        uncached = max(0, token_count(self._usage, "input_tokens") - cache_read - cache_write)
        output = token_count(self._usage, "output_tokens")
        searches = sum(item.get("type") == "web_search_call" for item in objects_in(self._items))
        return [
            Usage(uncached, output, cache_read, cache_write, web_searches=searches, service_tier=self._tier)
        ]

    def content(self) -> Iterator[ContentBlock]:
        for item in self._items:
            yield from item_content(item)
        for kind, fragments in self._unfinished.items():
            yield ContentBlock(kind, "".join(fragments))

    def _update(self, response: dict[Any, Any], *, is_last: bool) -> None:
        self.model = str(response.get("model") or self.model)
        self.error = plain_text(response.get("error"))
        self.is_complete = self.has_ended = is_last
        self._tier = plain_text(response.get("service_tier"))
        self._usage = response.get("usage") or self._usage
        if isinstance(items := response.get("output"), list) and items:
            self._items = items
            self._unfinished.clear()
