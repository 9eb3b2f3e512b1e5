"""Finds credentials in text, and hides them. Nothing here uses the network."""

import re
from collections.abc import Iterable, Iterator
from functools import cache
from importlib import import_module
from typing import NamedTuple

from cmux_team.model.settings import Settings

REDACTED = "[redacted]"

# Only formats with a fixed prefix, because they are rarely wrong. These come from detect-secrets.
_DETECTORS = {
    "GitHub token": ("github_token", "GitHubTokenDetector"),
    "PyPI token": ("pypi_token", "PypiTokenDetector"),
    "SendGrid key": ("sendgrid", "SendGridDetector"),
    "Slack token": ("slack", "SlackDetector"),
    "Square secret": ("square_oauth", "SquareOAuthDetector"),
    "Stripe key": ("stripe", "StripeDetector"),
    "Azure storage key": ("azure_storage_key", "AzureStorageKeyDetector"),
}
# These it lacks, knows only in an older format, or matches in quadratic time.
_PATTERNS = (
    ("Anthropic key", r"sk-ant-[a-z]{3,5}\d\d-[\w-]{40,}"),
    ("OpenAI key", r"sk-(?:(?:proj|svcacct|admin)-[\w-]{40,}|[A-Za-z0-9]{20}T3BlbkFJ[A-Za-z0-9]{20})"),
    ("AWS access key", r"A[KS]IA[A-Z0-9]{16}(?![A-Za-z0-9])"),
    ("AWS secret key", r"(?:SECRET_ACCESS_KEY|secret_access_key|ecretAccessKey)\W{1,6}(?P<value>[\w/+]{40})"),
    ("GitHub token", r"github_pat_\w{60,}"),
    ("GitLab token", r"glpat-[\w-]{20,}"),
    ("Google API key", r"AIza[\w-]{35}(?![\w-])"),
    ("Hugging Face token", r"hf_[A-Za-z]{34}\b"),
    ("npm token", r"npm_[A-Za-z0-9]{36}\b"),
)
_PLACEHOLDER = re.compile(
    r"(?i)example|placeholder|your[_-]|dummy|sample|changeme|xxxxx|000000|123456|abcdef"
)
_ALLOWED = re.compile(r"pragma: ?allowlist[ -]secret|gitleaks:allow")
_ALLOWED_NEXT_LINE = re.compile(r"pragma: ?allowlist[ -]nextline[ -]secret")

# A header alone is no key: code that reads keys has one too. In JSON, the line breaks are written `\n`.
_PRIVATE_KEY = re.compile(
    r"-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?-----"
    r"(?:[^A-Za-z0-9]|\\[rn]|(?:Proc-Type|DEK-Info|Version|Comment):[^\n\\]{0,80}+){0,100}+"
    r"(?P<value>[A-Za-z0-9+/]{40,}+(?:(?:[\s\"'+,]|\\[rn]){1,40}+[A-Za-z0-9+/=]{16,}+)*+"
    r"(?:(?:\s|\\[rn]){1,40}+[A-Za-z0-9+/=]{1,15}+(?=(?:\s|\\[rn]){1,40}-----END))?)"
)


class Secret(NamedTuple):
    """Where a credential is. It never holds the value, so it is safe to show."""

    path: str
    line: int
    kind: str
    is_allowed: bool = False  # a comment says that it is made up


def find_secrets(path: str, added_lines: Iterable[tuple[int, str]]) -> list[Secret]:
    """`added_lines` are (line number, text), in order."""
    lines = [(number, line.rstrip("\n")) for number, line in added_lines]
    text = "\n".join(line for _, line in lines)
    found = set()
    index = position = 0
    for match_start, kind, _ in sorted(_credentials(text)):
        index += text.count("\n", position, match_start)
        position = match_start
        found.add((index, kind))
    return [Secret(path, lines[index][0], kind, _is_allowed(lines, index)) for index, kind in sorted(found)]


def _is_allowed(lines: list[tuple[int, str]], index: int) -> bool:
    line_above = lines[index - 1][1] if index else ""
    return bool(_ALLOWED.search(lines[index][1]) or _ALLOWED_NEXT_LINE.search(line_above))


def hide_secrets(settings: Settings, text: str) -> str:
    """For any text from an agent or a command, before it is cut short, stored or shown."""
    return redact(text) if settings.guard_secrets and text else text


def redact(text: str) -> str:
    """Replace every credential, including those that a comment allows."""
    pieces = []
    position = 0
    for start, end in sorted(span for _, _, span in _credentials(text)):
        if start >= position:
            pieces += [text[position:start], REDACTED]
        position = max(position, end)
    return "".join(pieces) + text[position:]


def _credentials(text: str) -> Iterator[tuple[int, str, tuple[int, int]]]:
    """For each credential: where its match starts, its kind, and the span of its value."""
    for kind, pattern in _rules():
        for match in pattern.finditer(text):
            is_labelled = "value" in pattern.groupindex
            start, end = match.span("value" if is_labelled else 0)
            before = text[max(start - 2, 0) : start]
            inside_a_word = before[-1:].isalnum() and before[:1] != "\\" and not is_labelled
            value = text[start:end]
            is_placeholder = len(set(value)) < 10 or _PLACEHOLDER.search(value[:200])
            if not inside_a_word and not is_placeholder:
                yield match.start(), kind, (start, end)


@cache
def _rules() -> list[tuple[str, re.Pattern[str]]]:
    rules = [("private key", _PRIVATE_KEY), *((kind, re.compile(pattern)) for kind, pattern in _PATTERNS)]
    for kind, (module, name) in _DETECTORS.items():
        # Only the patterns are used. A detector itself would send the secret to its provider to verify it.
        # A token can be longer than its pattern, and all of it must be hidden.
        detector = getattr(import_module(f"detect_secrets.plugins.{module}"), name)
        rules += [(kind, re.compile(rf"(?:{each.pattern})[\w-]*", each.flags)) for each in detector.denylist]
    return rules
