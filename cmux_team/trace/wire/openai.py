"""The OpenAI Responses API: its items, and a reply put together from its events."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from cmux_team.trace.wire.content import Kind, Passage, Usage, count, plain, speaker, tool_call

_ENDINGS = ("response.completed", "response.incomplete", "response.failed")
_STREAMED = {
    "response.output_text.delta": Kind.ASSISTANT,
    "response.refusal.delta": Kind.ASSISTANT,
    "response.reasoning_text.delta": Kind.THINKING,
    "response.reasoning_summary_text.delta": Kind.THINKING,
    "response.function_call_arguments.delta": Kind.TOOL_CALL,
    "response.custom_tool_call_input.delta": Kind.TOOL_CALL,
}


def item_passages(item: object) -> Iterator[Passage]:
    match item:
        case {"type": "reasoning", **rest}:
            yield Passage(Kind.THINKING, plain(rest.get("summary") or rest.get("content")))
        case {"type": str(name), **rest} if name.endswith("_call"):
            arguments = rest.get("arguments") or rest.get("input") or rest.get("action")
            yield tool_call(rest.get("name", name), arguments, rest.get("call_id"))
        case {"type": str(name), "output": output} if name.endswith("_output"):
            yield Passage(Kind.TOOL_RESULT, plain(output))
        case {"role": role, "content": list(parts)}:
            yield from (Passage(speaker(role), plain(part)) for part in parts)
        case {"role": role, "content": str(text)}:
            yield Passage(speaker(role), text)
        case str():
            yield Passage(Kind.USER, item)


class ResponseReader:
    def __init__(self) -> None:
        self.model = ""
        self.error = ""
        self.is_complete = False
        self._usage: object = None
        self._tier = ""
        self._items: list[object] = []
        self._unfinished: dict[Kind, list[str]] = defaultdict(list)

    @staticmethod
    def recognises(event: object) -> bool:
        match event:
            case {"type": str(name)}:
                return name.startswith("response.")
            case {"object": str(name)}:
                return name.startswith("response")
        return False

    def read(self, event: object) -> None:
        """Take one event of a stream, or the whole of a reply that was not streamed."""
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

    def usage(self) -> Usage | None:
        if not self._usage:
            return None
        read = count(self._usage, "input_tokens_details", "cached_tokens")
        written = count(self._usage, "input_tokens_details", "cache_write_tokens")
        fresh = max(0, count(self._usage, "input_tokens") - read - written)
        searches = sum(
            isinstance(item, dict) and item.get("type") == "web_search_call" for item in self._items
        )
        output = count(self._usage, "output_tokens")
        return Usage(fresh, output, read, written, web_searches=searches, service_tier=self._tier)

    def passages(self) -> Iterator[Passage]:
        for item in self._items:
            yield from item_passages(item)
        for kind, fragments in self._unfinished.items():
            yield Passage(kind, "".join(fragments))

    def _update(self, response: dict[Any, Any], *, is_last: bool) -> None:
        self.model = str(response.get("model") or self.model)
        self.error = plain(response.get("error"))
        self.is_complete = is_last
        self._tier = plain(response.get("service_tier"))
        self._usage = response.get("usage") or self._usage
        if isinstance(items := response.get("output"), list) and items:
            self._items = items
            self._unfinished.clear()
