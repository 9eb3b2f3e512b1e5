"""Finds credentials in text and in files, and hides them. Nothing here uses the network.

The formats come from Kingfisher's rule set, apart from the few that it lacks.
"""

import re
import threading
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cache
from hashlib import sha256
from itertools import chain, pairwise
from typing import TYPE_CHECKING, NamedTuple

from cmux_team.model.settings import Settings

if TYPE_CHECKING:
    from kingfisher_sdk import Scanner

REDACTED = "[redacted]"

# A header alone is no key: code that reads keys has one too. In JSON, the line breaks are written `\n`.
_PRIVATE_KEY = (
    r"-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?-----"
    r"(?:[^A-Za-z0-9]|\\[rn]|(?:Proc-Type|DEK-Info|Version|Comment):[^\n\\]{0,80}+){0,100}+"
    r"(?P<value>[A-Za-z0-9+/]{40,}+(?:(?:[\s\"'+,]|\\[rn]){1,40}+[A-Za-z0-9+/=]{16,}+)*+"
    r"(?:(?:\s|\\[rn]){1,40}+[A-Za-z0-9+/=]{1,15}+(?=(?:\s|\\[rn]){1,40}-----END))?)"
)
# The rule set lacks these, or finds them only at one length or together with a second part.
_OWN_RULES = (
    ("private key", _PRIVATE_KEY),
    ("Anthropic key", r"sk-ant-[a-z]{3,5}\d\d-[\w-]{40,}"),
    ("OpenAI key", r"sk-(?:proj|svcacct|admin)-[\w-]{40,}"),
    ("AWS access key", r"A[KS]IA[A-Z0-9]{16}(?![A-Za-z0-9])"),
    ("AWS secret key", r"(?:SECRET_ACCESS_KEY|secret_access_key|ecretAccessKey)\W{1,6}(?P<value>[\w/+]{40})"),
    ("Azure storage key", r"AccountKey=(?P<value>[A-Za-z0-9+/]{86}==)"),
    ("GitHub token", r"ghs_\d+_[\w-]{20,}"),
    ("Google API key", r"AQ\.[\w-]{50,}"),
    ("Square secret", r"sq0csp-[\w-]{43}"),
    ("Stripe webhook secret", r"whsec_[A-Za-z0-9+/]{32,}"),
)
# These rules of the set find what is meant to be public, or what tests and manuals are full of.
_IGNORED_RULES = re.compile(
    r"-(client|access|api)-id$|-pub(lic)?-key|-sdk-key|-browser-|^posthog-project|^mapbox"
    r"|^jwt|^curl-|^kubernetes-secret|^private-key"
)
_PLACEHOLDER = re.compile(
    r"(?i)example|placeholder|your[_-]|dummy|sample|changeme|xxxxx|000000|123456|abcdef"
)
# What follows these is the middle of a word, the middle of Base64 data, or a checksum.
_OTHER_DATA = re.compile(rb"(?i)([a-z\d]|[a-z\d+/]{40}|(sha\d*|hash|checksum|digest|commit)[\"' :=]{1,5})\Z")
_ALLOWED = re.compile(r"pragma: ?allowlist[ -]secret|gitleaks:allow")
_ALLOWED_NEXT_LINE = re.compile(r"pragma: ?allowlist[ -]nextline[ -]secret")
_COMMENT_REACH = 2000  # characters from the key, since a generated file may be one long line

_LONG_WORD = re.compile(r"[\w+-]{20,}", re.ASCII)
_PLAIN_NAME = re.compile(r"(?:[a-z]*+\d{0,4}+(?:[_+-]|$))*+|[A-Z_]*")  # such as `001-fix-the-v2-parser`
_COMMIT_ID = re.compile(r"(?i)commit:? [\da-f]+\b")
# A key can be longer than its rule knows, and all of it must be hidden.
_REST_OF_KEY = re.compile(r"(?:[\w+/=-]++|\.(?=[\w-]))*+", re.ASCII)
_PUNCTUATION = bytes.maketrans(b"\0,()[]<>}&*?#@", b" " * 14)
_SEPARATOR = re.compile(rb"\\[nrt]|\x1b [\d;]{0,20}m|%(?:20|22|3D)|\.(?![\w-])|:(?<=[\w+/=-]{32}:)(?!\w)")

# A chunk of a file is searched with this many bytes of its neighbours, so that no key is cut in two.
_OVERLAP = 64 * 1024
# Keys are ASCII, so Latin-1 stands for UTF-8, every other 8-bit encoding, and binary files.
_ENCODINGS = ("latin-1", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be")
_IS_KEY_BYTE = bytes(bytes([byte]).isalnum() or byte in b"_+/-" for byte in range(256))
_WIDE_WORD = re.compile(rb"\0(?:[!-~]\0{1,3}){18}")

_LOADING = threading.Lock()


class Secret(NamedTuple):
    """Where a credential is. It never holds the value, so it is safe to show."""

    path: str  # empty for a commit message
    line: int
    kind: str
    is_allowed: bool  # a comment says that it is made up
    digest: bytes  # the same wherever this credential stands


class _Match(NamedTuple):
    start: int  # of its label or header, if it has one
    value_start: int
    end: int
    kind: str


def hide_secrets(settings: Settings, text: str) -> str:
    """Hide the credentials in text from an agent or a command. Call it before the text is cut or stored."""
    return redact(text) if settings.guard_secrets and text else text


def redact(text: str) -> str:
    """Replace every credential, including those that a comment allows."""
    pieces = []
    position = 0
    for match in _credentials(text):
        pieces += [text[position : match.value_start], REDACTED]
        position = match.end
    return "".join(pieces) + text[position:]


def find_secrets(path: str, chunks: Iterable[bytes]) -> Iterator[Secret]:
    """Search a file of any size and encoding. Every chunk but the last is a multiple of 64 KB long."""
    before = b""
    lines_before: Counter[str] = Counter()
    for chunk, following in pairwise(chain(chunks, [b""])):
        window = before + chunk + following[:_OVERLAP]
        for encoding in _encodings_of(window):
            text = window.decode(encoding, "replace")
            position = len(before.decode(encoding, "replace"))
            end = len((before + chunk).decode(encoding, "replace"))
            line = lines_before[encoding] + 1
            for match in _credentials(text):
                if position <= match.start < end:
                    line += text.count("\n", position, match.start)
                    position = match.start
                    yield Secret(path, line, match.kind, _is_allowed(text, position), _digest(text, match))
        if following:
            lines_before.update({encoding: chunk.count("\n".encode(encoding)) for encoding in _ENCODINGS})
            before = chunk[-_OVERLAP:]


def _encodings_of(window: bytes) -> tuple[str, ...]:
    """The encodings in which this data may hold a key. Pictures and other compressed data have none."""
    if _WIDE_WORD.search(window):
        return _ENCODINGS
    return _ENCODINGS[:1] if b"\1" * 20 in window.translate(_IS_KEY_BYTE) else ()


def _is_allowed(text: str, position: int) -> bool:
    above, _, line_start = text[max(position - _COMMENT_REACH, 0) : position].rpartition("\n")
    line = line_start + text[position : position + _COMMENT_REACH].partition("\n")[0]
    return bool(_ALLOWED.search(line) or _ALLOWED_NEXT_LINE.search(above.rpartition("\n")[2]))


def _digest(text: str, match: _Match) -> bytes:
    """Hash a credential without its white space, so that an indented private key stays the same."""
    return sha256("".join(text[match.value_start : match.end].split())[:4096].encode()).digest()


def _credentials(text: str) -> list[_Match]:
    """Find the credentials, in order. Matches that overlap become one."""
    spaced = _with_spaces(text)
    found: list[_Match] = []
    for match in sorted([*_own_matches(text), *_rule_set_matches(spaced)], key=lambda each: each.value_start):
        if found and match.value_start < found[-1].end:
            found[-1] = found[-1]._replace(end=max(found[-1].end, match.end))
        elif _is_credential(match, spaced) and (rest := _REST_OF_KEY.match(text, match.end)):
            found.append(match._replace(end=rest.end()))
    return found


def _is_credential(match: _Match, spaced: bytes) -> bool:
    before = spaced[max(match.start - 40, 0) : match.start]
    if match.start == match.value_start and _OTHER_DATA.search(before):
        return False
    value = spaced[match.value_start : match.end][:200].decode()
    return len(set(value)) >= 10 and not _PLACEHOLDER.search(value)


def _with_spaces(text: str) -> bytes:
    """One byte for each character, with spaces for punctuation and escapes.

    Most rules of the set expect white space or a quote around a key, and would miss one in a sentence.
    """
    spaced = text.encode("ascii", "replace").translate(_PUNCTUATION)
    return _SEPARATOR.sub(lambda match: b" " * len(match[0]), spaced)


def _own_matches(text: str) -> Iterator[_Match]:
    for kind, pattern in _OWN_RULES:
        for match in re.finditer(pattern, text, re.ASCII):
            yield _Match(match.start(), *match.span(match.lastgroup or 0), kind)


def _rule_set_matches(spaced: bytes) -> Iterator[_Match]:
    if not _has_random_word(_COMMIT_ID.sub("", spaced.decode())):  # most texts never load the rules
        return
    with _LOADING:
        scanner = _scanner()
    for finding in scanner.scan(spaced):
        source, rule = finding.rule_id.split(".")[:2]  # as in `betterleaks.resend-api-key.1`
        # The rules from Veles are all rated medium, though they have fixed prefixes.
        is_sure = finding.visible and (finding.confidence == "high" or source == "veles")
        if is_sure and not _IGNORED_RULES.search(rule) and _has_random_word(finding.secret):
            start, end = finding.location["start_offset"], finding.location["end_offset"]
            yield _Match(start, start, end, rule.removeprefix("secrets/"))


def _has_random_word(text: str) -> bool:
    return any(not _PLAIN_NAME.fullmatch(word[0]) for word in _LONG_WORD.finditer(text))


@cache
def _scanner() -> "Scanner":
    """Load the scanner, which takes a second. The first time, Kingfisher also compiles its rules, in ten."""
    from kingfisher_sdk import Rules, Scanner

    return Scanner(Rules(), base64=False)
