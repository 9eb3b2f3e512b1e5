"""How the proxy connects to an upstream: with the HTTP proxy and certificates that the agent would use."""

import ipaddress
import os
import ssl
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property

import truststore
from yarl import URL

from cmux_team.store.log import log
from cmux_team.store.team import Team
from cmux_team.trace.upstream import CA_BUNDLES, network_environment


class Network:
    """aiohttp's own `trust_env` would miss Claude Code's settings, and add logins from ~/.netrc."""

    def __init__(self, team: Team) -> None:
        self._team = team
        self._env: Mapping[str, str] = network_environment(team, os.environ)

    def proxy_for(self, url: URL) -> str | None:
        exemptions = self._variable("no_proxy").replace(",", " ").split()
        if any(_exempts(entry, url) for entry in exemptions):
            return None
        schemes = ("https", "http", "all") if url.scheme == "https" else ("http", "all")
        for scheme in schemes:
            if address := self._variable(f"{scheme}_proxy"):
                return address if "://" in address else f"http://{address}"
        return None

    def tls_for(self, url: URL) -> ssl.SSLContext | bool:
        """aiohttp's `ssl` argument. Certificates are slow to load, so plain HTTP does without them."""
        is_needed = url.scheme == "https" or (self.proxy_for(url) or "").startswith("https:")
        return self._tls if is_needed else True

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # the system's roots: on macOS, the keychain
        if self._env.get("NODE_TLS_REJECT_UNAUTHORIZED") == "0":
            context.check_hostname = False
            context.verify_mode = ssl.CERT_NONE
        for name in self._env.keys() & {*CA_BUNDLES, "SSL_CERT_DIR", "CLAUDE_CODE_CLIENT_CERT"}:
            try:
                self._load_certificates(context, name)
            except OSError as error:
                log(self._team, "certificate_unreadable", variable=name, reason=error)
        return context

    def _load_certificates(self, context: ssl.SSLContext, name: str) -> None:
        env = self._env
        if name == "CLAUDE_CODE_CLIENT_CERT":
            passphrase = env.get("CLAUDE_CODE_CLIENT_KEY_PASSPHRASE", "")
            context.load_cert_chain(env[name], env.get("CLAUDE_CODE_CLIENT_KEY"), passphrase)
        elif name == "SSL_CERT_DIR":
            context.load_verify_locations(capath=env[name])
        else:
            context.load_verify_locations(cafile=env[name])

    def _variable(self, name: str) -> str:
        return self._env.get(name) or self._env.get(name.upper(), "")


def _exempts(entry: str, url: URL) -> bool:
    """Whether one entry of `NO_PROXY` names this host, a domain above it, or a network that it is in."""
    if entry == "*":
        return True
    with suppress(ValueError):
        return ipaddress.ip_address(url.host or "") in ipaddress.ip_network(entry.strip("[]"), strict=False)
    name = entry.lower().lstrip("*.")
    hosts = (url.host or "", f"{url.host}:{url.port}")
    return any(host == name or host.endswith(f".{name}") for host in hosts)
