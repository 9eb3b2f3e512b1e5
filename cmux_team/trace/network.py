"""The proxy's way out: the HTTP proxy and the certificates that the agent would have used."""

import os
import ssl
from collections.abc import Mapping
from functools import cached_property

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
        schemes = ("https", "http", "all") if url.scheme == "https" else ("http", "all")
        addresses = (self._variable(f"{scheme}_proxy") for scheme in schemes)
        address = next(filter(None, addresses), None)
        if not address or any(
            _covers(entry, url) for entry in self._variable("no_proxy").replace(",", " ").split()
        ):
            return None
        return address if "://" in address else f"http://{address}"

    def tls_for(self, url: URL) -> ssl.SSLContext | bool:
        is_needed = url.scheme == "https" or (self.proxy_for(url) or "").startswith("https:")
        return self._tls if is_needed else True

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        env = self._env
        context = ssl.create_default_context()
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # agents accept the CAs of corporate proxies
        if env.get("NODE_TLS_REJECT_UNAUTHORIZED") == "0":
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        for name in env.keys() & {*CA_BUNDLES, "SSL_CERT_DIR", "CLAUDE_CODE_CLIENT_CERT"}:
            try:
                self._load(context, name)
            except OSError as error:
                log(self._team, "certificate_unreadable", variable=name, reason=error)
        return context

    def _load(self, context: ssl.SSLContext, name: str) -> None:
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


def _covers(entry: str, url: URL) -> bool:
    """Whether one entry of `NO_PROXY` names this host, or a domain above it."""
    name = entry.lower().lstrip("*.")
    hosts = (url.host or "", f"{url.host}:{url.port}")
    return entry == "*" or any(host == name or host.endswith(f".{name}") for host in hosts)
