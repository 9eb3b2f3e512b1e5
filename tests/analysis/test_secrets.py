"""Every key here is built at run time, so that the repository holds none."""

import random
import string

import pytest

from cmux_team.analysis.secrets import Secret, find_secrets, redact


def noise(length, alphabet=string.ascii_letters + string.digits):
    return "".join(random.Random(length).choices(alphabet, k=length))


KEYS = [
    ("Anthropic key", "sk-ant-" + "api03-" + noise(95)),
    ("OpenAI key", "sk-" + "proj-" + noise(150)),
    ("OpenAI key", "sk-" + noise(20) + "T3Blbk" + "FJ" + noise(20)),
    ("AWS access key", "AKIA" + noise(16, string.ascii_uppercase)),
    ("GitHub token", "ghp_" + noise(36)),
    ("GitHub token", "github_pat_" + noise(82)),
    ("GitLab token", "glpat-" + noise(20)),
    ("Google API key", "AIza" + noise(35)),
    ("Stripe key", "sk_live_" + noise(99)),
    ("Slack token", f"xoxb-{noise(12, string.digits)}-{noise(13, string.digits)}-{noise(24)}"),
    ("npm token", "npm_" + noise(36)),
]
HEADER = "-----BEGIN RSA " + "PRIVATE KEY-----"
KEY_LINES = [noise(64), noise(65), noise(6) + "=="]
PRIVATE_KEY = "\n".join([HEADER, *KEY_LINES, HEADER.replace("BEGIN", "END")])


def find(text):
    return find_secrets(".env", enumerate(text.split("\n"), 1))


@pytest.mark.parametrize(("kind", "key"), KEYS, ids=[kind for kind, _ in KEYS])
def test_a_key_is_found_and_redacted(kind, key):
    assert find(f"DEBUG=1\r\nKEY={key}\r\n") == [Secret(".env", 2, kind)]
    assert redact(f'401 for "{key}", again\\n{key}') == '401 for "[redacted]", again\\n[redacted]'


def test_an_aws_secret_key_is_known_by_its_label():
    line = "AWS_SECRET_ACCESS_KEY=" + noise(40)
    assert find(line) == [Secret(".env", 1, "AWS secret key")]
    assert redact(line) == "AWS_SECRET_ACCESS_KEY=[redacted]"


@pytest.mark.parametrize("line_break", ["\n", "\r\n", "\\n", "\n    "])
def test_a_private_key_is_found_and_all_of_it_is_redacted(line_break):
    text = PRIVATE_KEY.replace("\n", line_break)
    assert find(text) == [Secret(".env", 1, "private key")]
    assert not any(line in redact(text) for line in KEY_LINES)


@pytest.mark.parametrize(
    "line",
    [
        "ANTHROPIC_API_KEY=sk-ant-api03-" + "x" * 95,
        "OPENAI_API_KEY=sk-proj-your-key-goes-here-" + noise(30),
        "AWS_ACCESS_KEY_ID=AKIA" + "IOSFODNN7EXAMPLE",
        "SLACK_TOKEN=xoxb-" + "1234567890-abcdefghij",
        "GITHUB_TOKEN=${GITHUB_TOKEN}",
        f"if text.startswith('{HEADER}'):",
        "integrity sha512-" + noise(20) + "AIza" + noise(35),
    ],
)
def test_a_placeholder_passes(line):
    assert (find(line), redact(line)) == ([], line)


def test_a_comment_allows_a_key_but_it_is_still_redacted():
    key = KEYS[0][1]
    assert find(f"KEY={key}  # pragma: allowlist secret") == [Secret(".env", 1, "Anthropic key", True)]
    assert find(f"# pragma: allowlist nextline secret\nA={key}\nB={key}") == [
        Secret(".env", 2, "Anthropic key", is_allowed=True),
        Secret(".env", 3, "Anthropic key", is_allowed=False),
    ]
    assert key not in redact(f"KEY={key}  # pragma: allowlist secret")
