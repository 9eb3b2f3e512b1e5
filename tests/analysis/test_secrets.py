"""Every key here is built at run time, so that the repository holds none."""

import random
import string
from base64 import b64encode

import pytest

from cmux_team.analysis.secrets import find_secrets, redact

UPPER, HEX = string.ascii_uppercase, "0123456789abcdef"
CHUNK = 64 * 1024


def noise(length, alphabet=string.ascii_letters + string.digits):
    return "".join(random.Random(length).choices(alphabet, k=length))


KEYS = [
    ("Anthropic key", "sk-ant-" + "api03-" + noise(95)),
    ("OpenAI key", "sk-" + "proj-" + noise(150)),
    ("openai-api-key", "sk-" + noise(20) + "T3Blbk" + "FJ" + noise(20)),
    ("AWS access key", "AKIA" + noise(16, UPPER)),
    ("github-pat", "ghp_" + noise(36)),
    ("github-fine-grained-pat", "github_pat_" + noise(82)),
    ("GitHub token", f"ghs_4817093_eyJ{noise(33)}.eyJ{noise(300)}.{noise(40)}-_{noise(44)}"),
    ("github-app-token", "ghs_" + noise(36)),
    ("gitlab-pat", "glpat-" + noise(20)),
    ("gcp-api-key", "AIza" + noise(35)),
    ("Google API key", "AQ." + "Ab8RN6" + noise(44)),
    ("openrouter", "sk-or-" + "v1-" + noise(64, HEX)),
    ("aws-amazon-bedrock-api-key-long-lived", "ABSK" + noise(60) + "/" + noise(66) + "="),
    (
        "aws-amazon-bedrock-api-key-short-lived",
        "bedrock-api-key-" + b64encode(b"bedrock.amazonaws.com/?" + noise(900).encode()).decode(),
    ),
    ("stripe-access-token", "sk_live_" + noise(99)),
    ("Stripe webhook secret", "whsec_" + noise(32)),
    ("slack-bot-token", f"xoxb-{noise(12, string.digits)}-{noise(13, string.digits)}-{noise(24)}"),
    ("slackappleveltoken", f"xapp-1-A{noise(10, UPPER)}-{noise(13, string.digits)}-{noise(64, HEX)}"),
    ("npmjsaccesstoken", "npm_" + noise(36)),
    ("huggingface-access-token", "hf_" + noise(34, string.ascii_letters)),
    ("pypi-upload-token", "pypi-" + "AgEIcHlwaS5vcmc" + noise(150)),
    ("sendgrid", f"SG.{noise(22)}.{noise(43)}"),
    ("Square secret", "sq0csp-" + noise(43)),
    ("groq-api-key", "gsk_" + noise(52)),
    ("grokxaiapikey", "xai-" + noise(80)),
]
HEADER = "-----BEGIN RSA " + "PRIVATE KEY-----"
KEY_LINES = [noise(64), noise(65), noise(6) + "=="]
PRIVATE_KEY = "\n".join([HEADER, *KEY_LINES, HEADER.replace("BEGIN", "END")])


def find(text, encoding="utf-8"):
    data = text.encode(encoding)
    chunks = (data[start : start + CHUNK] for start in range(0, len(data), CHUNK))
    return [(secret.line, secret.kind, secret.is_allowed) for secret in find_secrets(".env", chunks)]


@pytest.mark.parametrize(("kind", "key"), KEYS, ids=[kind for kind, _ in KEYS])
def test_a_key_is_found_and_redacted(kind, key):
    assert find(f"DEBUG=1\r\nKEY={key}\r\n") == [(2, kind, False)]
    text = '401 for "{0}", again\\n{0}. Try ({0}), {0}: ?key={0}&a=1 鍵は{0}です \x1b[31m{0}\x1b[0m'
    text += " https://me:{0}@example.com/a"
    assert redact(text.format(key)) == text.format("[redacted]")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-32", "euc-jp"])
def test_a_key_is_found_in_any_encoding(encoding):
    text = "上の行\n" * 20_000 + "鍵は「ghp_" + noise(36) + "」\n"
    assert find(text, encoding) == [(20_001, "github-pat", False)]


def test_a_key_is_found_between_binary_data():
    assert find("\0\1name\0ghp_" + noise(36) + "\0next") == [(1, "github-pat", False)]


@pytest.mark.parametrize("offset", [-100, -20, -1, 0, 1])
def test_a_key_at_the_edge_of_a_chunk_is_found_once(offset):
    text = "\n" * (CHUNK + offset) + "ghp_" + noise(36) + " " * CHUNK
    assert find(text) == [(CHUNK + offset + 1, "github-pat", False)]


def test_an_aws_secret_key_is_known_by_its_label():
    line = "AWS_SECRET_ACCESS_KEY=" + noise(40)
    assert find(line) == [(1, "AWS secret key", False)]
    assert redact(line) == "AWS_SECRET_ACCESS_KEY=[redacted]"


@pytest.mark.parametrize("line_break", ["\n", "\r\n", "\\n", "\n    "])
def test_a_private_key_is_found_and_all_of_it_is_redacted(line_break):
    text = PRIVATE_KEY.replace("\n", line_break)
    assert find(text) == [(1, "private key", False)]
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
        "data:image/png;base64," + noise(60) + "/AIza" + noise(35),
        "plugins/ibm_cloud_iam.py,sha256=" + noise(43) + ",2051",
        "DATADOG_COMMIT=" + noise(40, HEX),
        "ASANA_CLIENT_ID=" + noise(16, string.digits),
        f"token = 'eyJ{noise(33)}.eyJ{noise(80)}.{noise(43)}'",
    ],
)
def test_a_placeholder_passes(line):
    assert (find(line), redact(line)) == ([], line)


def test_a_comment_allows_a_key_but_it_is_still_redacted():
    key = KEYS[0][1]
    assert find(f"KEY={key}  # pragma: allowlist secret") == [(1, "Anthropic key", True)]
    assert find(f"# pragma: allowlist nextline secret\nA={key}\nB={key}") == [
        (2, "Anthropic key", True),
        (3, "Anthropic key", False),
    ]
    assert find("ghp_" + noise(36) + " # gitleaks:allow") == [(1, "github-pat", True)]
    assert key not in redact(f"KEY={key}  # pragma: allowlist secret")


def test_an_ordinary_summary_does_not_load_the_rule_set(monkeypatch):
    monkeypatch.setattr("cmux_team.analysis.secrets._scanner", lambda: pytest.fail("it takes a second"))
    summary = f"Commit: {'9f3a2c1b7e' * 4}\nIts work is kept on branch team/001-fix-the-v2-parser."
    assert redact(summary) == summary
