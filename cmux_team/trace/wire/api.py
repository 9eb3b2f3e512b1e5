"""Tells from a request's path which model API it is for, and writes an error as that API would."""

import re
from enum import Enum
from urllib.parse import unquote

_GEMINI_METHOD = re.compile(r"(?:/models/([^/]+)|/v1internal):(\w+)$")
_GEMINI_PAID_METHODS = ("generateContent", "streamGenerateContent")
_ANTHROPIC_ERRORS = {403: "permission_error", 413: "request_too_large", 429: "rate_limit_error"}
_OPENAI_ERRORS = {403: "invalid_request_error", 413: "invalid_request_error", 429: "rate_limit_error"}
_GOOGLE_ERRORS = {403: "PERMISSION_DENIED", 413: "INVALID_ARGUMENT", 429: "RESOURCE_EXHAUSTED"}


class Api(Enum):
    """Each value is how the names of its vendor's models begin."""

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
    """Gemini's API names the model in the path. The others name it in the body."""
    call = _GEMINI_METHOD.search(path)
    return unquote(call[1] or "") if call else ""


def error_body(api: Api, status: int, message: str, retry_seconds: int | None = None) -> dict[str, object]:
    """In the shape that the API's clients show to their user, and decide from whether to retry."""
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
