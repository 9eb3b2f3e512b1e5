"""What the model APIs have in common: which one a request is for, blocks of content, and token counts."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from enum import Enum, StrEnum
from typing import NamedTuple
from urllib.parse import unquote

import msgspec

_GEMINI_METHOD = re.compile(r"(?:/models/([^/]+)|/v1internal):(\w+)$")
_GEMINI_PAID_METHODS = ("generateContent", "streamGenerateContent")
_ANTHROPIC_ERRORS = {403: "permission_error", 413: "request_too_large", 429: "rate_limit_error"}
_OPENAI_ERRORS = {403: "invalid_request_error", 413: "invalid_request_error", 429: "rate_limit_error"}
_GOOGLE_ERRORS = {403: "PERMISSION_DENIED", 413: "INVALID_ARGUMENT", 429: "RESOURCE_EXHAUSTED"}

# Fields that hold encoded bytes or settings, which nobody would search for.
_NOT_TEXT = {"data", "encrypted_content", "signature", "image_url", "file_data", "cache_control"}
# English prose has about four bytes in a token, code and Japanese about three. A cap is safer with three.
BYTES_PER_TOKEN = 3


class Api(Enum):
    """A model API. Each value is how the names of its vendor's models begin."""

    ANTHROPIC = "claude"
    OPENAI = "gpt"
    GOOGLE = "gemini"


def api_of(path: str) -> Api:
    if _GEMINI_METHOD.search(path):
        return Api.GOOGLE
    return Api.OPENAI if path.endswith(("/completions", "/responses")) else Api.ANTHROPIC


def may_cost(method: str, path: str) -> bool:
    if method != "POST":
        return False
    if call := _GEMINI_METHOD.search(path):
        return call[2] in _GEMINI_PAID_METHODS
    return not path.endswith(("/count_tokens", "/input_tokens"))


def model_in_path(path: str) -> str:
    """The model that the path names. Only Gemini's API does so: the others name it in the body."""
    call = _GEMINI_METHOD.search(path)
    return unquote(call[1] or "") if call else ""


def error_body(api: Api, status: int, message: str, retry_seconds: int | None = None) -> dict[str, object]:
    """An error in this API's own shape, so that its clients show it and know whether to retry."""
    if api is Api.ANTHROPIC:
        kind = _ANTHROPIC_ERRORS.get(status, "api_error")
        return {"type": "error", "error": {"type": kind, "message": message}}
    if api is Api.OPENAI:
        kind = _OPENAI_ERRORS.get(status, "server_error")
        code = "rate_limit_exceeded" if status == 429 else None
        return {"error": {"message": message, "type": kind, "param": None, "code": code}}
    details = []
    if retry_seconds:
        details.append(
            {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": f"{retry_seconds}s"}
        )
    kind = _GOOGLE_ERRORS.get(status, "UNAVAILABLE")
    return {"error": {"code": status, "message": message, "status": kind, "details": details}}


class ContentKind(StrEnum):
    SYSTEM = "system"
    USER = "user"
    ASSISTANT = "assistant"
    THINKING = "thinking"
    TOOL_CALL = "tool call"
    TOOL_RESULT = "tool result"
    ERROR = "error"


class ContentBlock(NamedTuple):
    """One piece of a conversation. It is the same in a reply and in the requests that repeat it."""

    kind: ContentKind
    text: str
    call_id: str | None = None
    result_of: str = ""  # of a tool's result: its call's id, or else the tool's name


class Usage(msgspec.Struct, frozen=True):
    """The tokens of one model call.

    `input` leaves out cached tokens, as Anthropic counts. `cache_write_1h` is part of `cache_write`.
    `model` is empty unless the API names a model for this call alone.
    """

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    cache_write_1h: int = 0
    web_searches: int = 0
    speed: str = ""
    service_tier: str = ""
    model: str = ""

    @property
    def tokens(self) -> int:
        return self.input + self.output + self.cache_read + self.cache_write

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input + other.input,
            self.output + other.output,
            self.cache_read + other.cache_read,
            self.cache_write + other.cache_write,
        )


class ReplyReader(ABC):
    """Puts a reply of one API together from its events."""

    model = ""
    error = ""
    is_complete = False  # the model has finished, though its usage may still follow
    has_ended = False  # the API has marked the end of the reply

    @staticmethod
    @abstractmethod
    def recognises(event: object) -> bool: ...

    @abstractmethod
    def read(self, event: object) -> None:
        """Take one event of a stream, or the whole of a reply that was not streamed."""

    @abstractmethod
    def usage(self) -> list[Usage]:
        """The token counts of each model call that the reply has reported so far."""

    @abstractmethod
    def content(self) -> Iterator[ContentBlock]: ...


def kind_of_role(role: object) -> ContentKind:
    match role:
        case "system" | "developer":
            return ContentKind.SYSTEM
        case "assistant" | "model":
            return ContentKind.ASSISTANT
        case "tool" | "function":
            return ContentKind.TOOL_RESULT
    return ContentKind.USER


def tool_call(name: object, arguments: object, call_id: object) -> ContentBlock:
    """A block for a tool call. Its text is the tool's name on one line, then the arguments."""
    if isinstance(arguments, str):
        arguments = parse_json(arguments) or arguments  # a call that was cut off is not JSON
    text = f"{name}\n{whole_text(arguments) if arguments else ''}"
    return ContentBlock(ContentKind.TOOL_CALL, text, str(call_id) if call_id else None)


def tool_result(text: str, call: object) -> ContentBlock:
    return ContentBlock(ContentKind.TOOL_RESULT, text, result_of=str(call or ""))


def whole_text(value: object) -> str:
    """Like `plain_text`, for a value whose shape is a tool's own. No key has a meaning, so all are kept."""
    match value:
        case str():
            return value
        case [_, *_]:
            return "\n".join(map(whole_text, value))
        case dict() if value:
            return "\n".join(f"{key}: {whole_text(item)}" for key, item in value.items())
    return json.dumps(value)


def plain_text(value: object) -> str:
    """An API's value without JSON's quotes and escapes, so that a search finds the text as it was meant."""
    match value:
        case None:
            return ""
        case str():
            return value
        case list():
            return "\n".join(map(plain_text, value))
        case {"type": "image" | "input_image" | "image_url"}:
            return "[image]"
        case {"type": str(), "text": str(text)}:
            return text
        case dict():
            lines = (f"{key}: {plain_text(item)}" for key, item in value.items() if key not in _NOT_TEXT)
            return "\n".join(lines)
    return json.dumps(value)


def token_count(usage: object, *path: str) -> int:
    """The count at `path`, or 0: gateways leave counts out, or give null."""
    for key in path:
        usage = usage.get(key) if isinstance(usage, dict) else None
    return usage if type(usage) is int and 0 < usage < 2**40 else 0


def estimate_tokens(blocks: Iterable[ContentBlock]) -> int:
    size = sum(len(block.text.encode(errors="replace")) for block in blocks)
    return size // BYTES_PER_TOKEN


def objects_in(value: object) -> list[dict[str, object]]:
    """The JSON objects in a list. Any other value has none."""
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def parse_json(text: bytes | str) -> object:
    """The value, or None. Unlike msgspec, `json` accepts the lone surrogate that a cut-off emoji leaves."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None
