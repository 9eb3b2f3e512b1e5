import gzip
import http.client
import json
import os
import socket
import sqlite3
import ssl
import subprocess
import sys
import threading
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest
import truststore
import zstandard
from yarl import URL

from cmux_team.store.log import log_tail
from cmux_team.store.routes import (
    Route,
    WorkspaceRouting,
    close_routes,
    open_route,
    proxy_is_up,
    set_workspace_routing,
)
from cmux_team.store.usage import read_usage
from cmux_team.trace.database import database_file
from cmux_team.trace.lookup import fetch_request, find_requests
from cmux_team.trace.server import Network
from tests.support.tracing import (
    CODEX,
    Upstream,
    conversation,
    message_events,
    needs_codex,
    proxy_command,
    running_proxy,
    send,
    sending,
    sse,
    until,
)


def route_to(team, upstream):
    return open_route(team, Route("001-implementer", "001", "implementer", upstream))


def test_a_request_is_passed_on_and_recorded_with_its_usage(url, upstream, recorded, printed):
    body = b'{ "messages" : [ {"role":"user", "content":"\\u00e9 \\ud83d"} ],\n"model":"claude-sonnet-4-5"}'
    assert send(url, body, headers={"X-Odd": "kept"}).body == b"".join(message_events("Do", "ne."))
    _, path, headers, sent = upstream.seen[0]
    assert (path, headers["X-Odd"], headers["User-Agent"], sent) == (
        "/v1/messages?beta=true",
        "kept",
        None,
        body,
    )
    recorded()
    (row,) = json.loads(printed("trace", "--json", "--task", "T1", "--role", "impl"))
    assert (row["task_id"], row["status"], row["error"]) == ("001", 200, None)
    assert [row[f"{kind}_tokens"] for kind in ("input", "output", "cache_read", "cache_write")] == [
        1000,
        100,
        2000,
        400,
    ]
    assert row["cost_usd"] == pytest.approx((1000 * 3 + 100 * 15 + 2000 * 0.3 + 400 * 3.75) / 1e6)
    assert printed("trace", "--show", "1", "--request") == body
    assert printed("trace", "--show", "1", "--response") == b"".join(message_events("Do", "ne."))
    assert "[user]\né ?\n\n== Reply ==\n\n[assistant]\nDone." in printed("trace", "--show", "1").decode()


@pytest.mark.slow(forked=True)
def test_any_method_path_and_redirect_passes_unchanged(team, proxy, upstream):
    upstream.script = lambda handler: handler.reply([], 302, {"Location": "/elsewhere"})
    url = route_to(team, f"{upstream.url}/gateway/")
    assert send(url, b"", method="DELETE", path="/v1/a%2Fb?q=%7E+").status == 302
    assert [seen[:2] for seen in upstream.seen] == [("DELETE", "/gateway/v1/a%2Fb?q=%7E+")]


@pytest.mark.slow(forked=True)
def test_only_an_open_route_is_served(team, url, upstream):
    assert send(url[:-1]).status == send(url.partition("/t/")[0]).status == 403
    close_routes(team, "001")
    assert send(url).status == 403
    assert not upstream.seen


@pytest.mark.slow(forked=True)
def test_a_reply_streams_and_a_hang_up_cancels_the_upstream(team, url, upstream, recorded):
    closed = threading.Event()

    def stall(handler):
        handler.reply(message_events("Half")[:3], ends=False)
        handler.rfile.read(1)
        closed.set()

    upstream.script = stall
    with sending(url, conversation("Hello")) as connection, connection.getresponse() as response:
        assert any(b"Half" in line for line in response)
        until(lambda: read_usage(team).in_flight == ["001-implementer"])
    assert closed.wait(30)
    assert (recorded()[0].error, recorded()[0].input_tokens) == ("the agent hung up", 1000)
    until(lambda: not read_usage(team).in_flight)


@pytest.mark.slow(forked=True)
def test_an_upstream_that_dies_mid_stream_cuts_the_reply_off(team, url, upstream, recorded):
    upstream.script = lambda handler: handler.reply(message_events("Half a thought")[:3], ends=False)
    with pytest.raises(http.client.IncompleteRead):
        send(url)
    assert "the upstream broke off" in recorded()[0].error
    assert find_requests(team, search="half a thought")


@pytest.mark.slow(forked=True)
def test_a_reply_that_cannot_be_read_is_still_passed_on(url, upstream):
    reply = b'data: {"error":{"message":%s}}\n\n' % (b"[" * 900 + b"]" * 900)
    upstream.script = lambda handler: handler.reply([reply])
    assert send(url).body == reply


def test_an_upstream_that_is_down_gives_a_502_that_says_so(team, proxy, recorded):
    with Upstream() as gone:
        url = route_to(team, gone.url)
    assert b"the upstream did not answer" in send(url).body
    assert (recorded()[0].status, recorded()[0].cost_usd) == (502, 0)


@pytest.mark.parametrize(("name", "compress"), [("gzip", gzip.compress), ("zstd", zstandard.compress)])
@pytest.mark.slow(forked=True)
def test_compressed_bodies_pass_as_they_are_and_are_still_read(team, url, upstream, recorded, name, compress):
    reply, body = compress(b"".join(message_events("Packed"))), compress(conversation("Hello"))
    upstream.script = lambda handler: handler.reply([reply[:20], reply[20:]], 200, {"Content-Encoding": name})
    assert (
        send(url, body, headers={"Content-Encoding": name, "Accept-Encoding": "gzip, br, zstd"}).body == reply
    )
    assert (upstream.seen[0][2]["Accept-Encoding"], upstream.seen[0][3]) == ("gzip, zstd", body)
    assert recorded()[0].output_tokens == 100
    assert fetch_request(team, 1)[1].request == conversation("Hello")


@pytest.mark.slow(forked=True)
def test_keys_never_reach_the_disk_and_only_the_user_reads_the_store(team, url, upstream, recorded):
    refusal = b'{"error":{"message":"bad key sk-dummy-secret"}}'
    upstream.script = lambda handler: handler.reply([refusal], 401, {"Set-Cookie": "a=sk-dummy-secret"})
    headers = dict.fromkeys(["Authorization", "X-Api-Key", "Cookie", "X-Gateway"], "sk-dummy-secret")
    assert send(url, headers=headers, path="/v1/messages?key=sk-dummy-secret").body == refusal
    assert recorded()[0].error == "error: bad key [redacted]"
    files = [path for path in team.folder.rglob("[!.]*") if path.is_file()]
    assert b"dummy-secret" not in b"".join([*fetch_request(team, 1)[1], *map(Path.read_bytes, files)])
    for path in (team.traces, *team.traces.iterdir(), team.run / "routes.json"):
        assert path.stat().st_mode & 0o077 == 0


@pytest.mark.slow(forked=True)
def test_a_killed_proxy_returns_on_its_port_with_its_totals(team, url, proxy, upstream, recorded):
    send(url)
    recorded()
    proxy.kill()
    proxy.wait()
    assert not proxy_is_up(team)
    (team.run / "meter.json").unlink(missing_ok=True)
    with running_proxy(team):
        assert route_to(team, upstream.url) == url
        assert send(url).status == 200
        until(lambda: read_usage(team).task("001").requests == read_usage(team).today().requests == 2)


@pytest.mark.slow(forked=True)
def test_a_taken_port_is_given_up(team, upstream):
    old = route_to(team, upstream.url)
    with socket.create_server(("127.0.0.1", urlsplit(old).port)), running_proxy(team):
        assert send(route_to(team, upstream.url)).status == 200


def test_a_second_proxy_leaves_and_a_stopped_one_flushes(team, url, proxy, upstream):
    assert subprocess.run(proxy_command(team)).returncode == 0
    upstream.script = lambda handler: (handler.reply(message_events()[:1], ends=False), handler.rfile.read(1))
    with sending(url, conversation("Hello")) as connection, connection.getresponse():
        proxy.terminate()
        assert proxy.wait() == 0
    assert list(team.traces.iterdir()) == [database_file(team)]
    assert [request.error for request in find_requests(team)] == ["the proxy stopped"]


@pytest.mark.slow(forked=True)
def test_a_locked_database_delays_only_the_record(team, url, recorded):
    send(url)
    recorded()
    with closing(sqlite3.connect(database_file(team))) as db:
        db.execute("BEGIN EXCLUSIVE")
        send(url)
        until(lambda: "locked" in "".join(log_tail(team, 5)))
        assert send(url).status == 200
    assert len(recorded(3)) == 3


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
@pytest.mark.slow(forked=True)
def test_a_disk_that_takes_no_more_delays_only_the_record(team, url, proxy, recorded):
    process = psutil.Process(proxy.pid)
    soft, hard = process.rlimit(psutil.RLIMIT_FSIZE)
    process.rlimit(psutil.RLIMIT_FSIZE, (2000, hard))
    send(url)
    until(lambda: "traces_waiting" in "".join(log_tail(team, 5)))
    process.rlimit(psutil.RLIMIT_FSIZE, (0, hard))
    assert send(url).status == 200
    process.rlimit(psutil.RLIMIT_FSIZE, (soft, hard))
    assert len(recorded(2)) == 2


@pytest.mark.slow(forked=True)
def test_https_proxy_and_a_ca_bundle_are_honoured(team, upstream, home, monkeypatch):
    key, certificate = home / "key.pem", home / "ca.pem"
    options = "req -x509 -newkey rsa:2048 -nodes -subj /CN=mock -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(["openssl", *options.split(), "-keyout", key, "-out", certificate], check=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)

    def tunnel(handler):
        handler.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        handler.close_connection = True
        with tls.wrap_socket(handler.connection.dup(), server_side=True) as inner:
            type(handler)(inner, handler.client_address, secure)

    upstream.script = tunnel
    with Upstream(tls) as secure:
        with running_proxy(team):
            assert b"CERTIFICATE_VERIFY_FAILED" in send(route_to(team, secure.url)).body
        (home / ".claude").mkdir()
        settings = {"env": {"NODE_EXTRA_CA_CERTS": str(certificate)}}
        (home / ".claude/settings.json").write_text(json.dumps(settings))
        monkeypatch.setenv("HTTPS_PROXY", upstream.url)
        for exempt in ("", "localhost, 127.0.0.1"):
            monkeypatch.setenv("NO_PROXY", exempt)
            with running_proxy(team):
                assert send(route_to(team, secure.url)).status == 200
            assert [seen[0] for seen in upstream.seen] == ["CONNECT"]


def test_the_companys_proxy_gets_its_login_but_not_the_routes_secret(team, upstream, monkeypatch):
    monkeypatch.setenv("http_proxy", upstream.url.replace("//", "//me:dummy@"))
    monkeypatch.setenv("no_proxy", "")
    with Upstream() as api, running_proxy(team):
        assert send(route_to(team, api.url)).status == 200
    ((_, path, headers, _),) = upstream.seen
    assert (path, headers["Proxy-Authorization"]) == (
        f"{api.url}/v1/messages?beta=true",
        "Basic bWU6ZHVtbXk=",
    )


@pytest.mark.parametrize(
    ("entry", "host", "is_exempt"),
    [
        (".corp.example", "llm.corp.example", True),
        ("corp.example", "notcorp.example", False),
        ("192.0.2.0/24", "192.0.2.7", True),
        ("192.0.2.0/24", "api.example", False),
        ("::1", "[::1]", True),
    ],
)
def test_no_proxy_takes_domains_and_networks(team, monkeypatch, entry, host, is_exempt):
    monkeypatch.setenv("https_proxy", "proxy.example:3128")
    monkeypatch.setenv("no_proxy", f"localhost,{entry}")
    chosen = Network(team).proxy_for(URL(f"https://{host}/v1"))
    assert chosen == (None if is_exempt else "http://proxy.example:3128")


def test_the_systems_trust_store_is_used(team):
    context = Network(team).tls_for(URL("https://api.example"))
    assert type(context) is truststore.SSLContext
    assert (context.verify_mode, context.check_hostname) == (ssl.CERT_REQUIRED, True)


def test_only_model_requests_go_to_a_workspaces_own_server(team, url, upstream):
    with Upstream() as own:
        set_workspace_routing(team, "001-implementer", WorkspaceRouting(own.url, {"X-Region": "us"}))
        send(url, path="/codex/responses")
        send(url, b"", method="GET", path="/codex/models")
    seen = [[(path, headers["X-Region"]) for _, path, headers, _ in it.seen] for it in (own, upstream)]
    assert seen == [[("/codex/responses", "us")], [("/codex/models", None)]]


@needs_codex
@pytest.mark.slow(forked=True)
def test_the_real_codex_gives_up_its_websocket_and_is_traced(team, url, upstream, recorded):
    item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "All well"}]}
    usage = {"input_tokens": 50, "input_tokens_details": {"cached_tokens": 20}, "output_tokens": 5}
    response = {"id": "r", "model": "gpt-5", "usage": usage | {"total_tokens": 55}}
    events = sse(
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": response},
    )
    upstream.script = lambda handler: handler.reply(events)
    command = [CODEX, "exec", "--skip-git-repo-check", "-c", f'openai_base_url="{url}/v1"', "認証を直す"]
    env = os.environ | {"CODEX_API_KEY": "dummy"}
    done = subprocess.run(
        command, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=60
    )
    assert "All well" in done.stdout
    assert "Reconnecting" not in done.stderr
    (request,) = recorded()
    assert (request.error, request.input_tokens, request.cache_read_tokens) == (None, 30, 20)
    assert request.cost_usd == pytest.approx((30 * 1.25 + 20 * 0.125 + 5 * 10) / 1e6)
    assert [find_requests(team, search=text)[0].found_in for text in ("認証", "all well")] == [
        "user",
        "assistant",
    ]
