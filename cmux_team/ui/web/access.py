"""Who may use the page. It can start agents that run as the user, so every request passes through here.

There is no cookie, since a browser would send it to every port of the host, such as an agent's development
server. The script in `session.js` keeps the token where only this port can read it, and sends it in a header.
"""

import secrets
from contextlib import suppress
from ipaddress import ip_address

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware
from yarl import URL

from cmux_team.ui.web.rendering import render_error, render_loading

TOKEN_HEADER = "X-Team-Token"  # a reverse proxy may need `Authorization` for itself
SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_NO_TOKEN = "Open the link that `cmux-team web` printed. Each time that it starts, it prints a new one."


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host).is_loopback
    return host == "localhost"


class Access:
    def __init__(self, url: URL, *, is_loopback_only: bool, is_read_only: bool) -> None:
        self.token = secrets.token_urlsafe(18)
        self.is_read_only = is_read_only
        self._url, self._is_loopback_only = url, is_loopback_only

    def middleware(self) -> Middleware:
        @web.middleware
        async def check(request: web.Request, handler: Handler) -> web.StreamResponse:
            if cause := self._foreign_request(request):
                return _refusal(403, cause)
            is_static = isinstance(request.match_info.route.resource, web.StaticResource)
            if not (is_static or _matches(request.headers.get(TOKEN_HEADER), self.token)):
                if _is_navigation(request):
                    return web.Response(text=render_loading(), content_type="text/html")
                return _refusal(401, _NO_TOKEN)
            if request.method == "POST" and self.is_read_only:
                return _refusal(403, "This page is read-only. Start `cmux-team web` without --read-only.")
            return await handler(request)

        return check

    def _foreign_request(self, request: web.Request) -> str:
        host, origin = request.headers.get("Host", ""), request.headers.get("Origin")
        if not self._is_our_host(host):
            return "This page is not served under that name. Give the name with `cmux-team web --url`."
        is_own = origin in (f"http://{host}", str(self._url))
        if not is_own and (origin is not None or request.method not in ("GET", "HEAD")):
            return "The request did not come from this page."
        return ""

    def _is_our_host(self, header: str) -> bool:
        """Another site can point its own name at us, but not a number. Any port will do, for SSH tunnels."""
        with suppress(ValueError):
            host = URL(f"//{header}").host or ""
            if is_loopback(host) or host == self._url.host:
                return True
            return not self._is_loopback_only and bool(ip_address(host))
        return False


def _is_navigation(request: web.Request) -> bool:
    """A browser that follows a link sends no header of ours. It gets an empty page, which asks again."""
    return request.method == "GET" and "text/html" in request.headers.get("Accept", "")


def _matches(given: str | None, secret: str) -> bool:
    return secrets.compare_digest((given or "").encode(errors="replace"), secret.encode())


def _refusal(status: int, reason: str) -> web.Response:
    return web.Response(status=status, text=render_error(reason), content_type="text/html")
