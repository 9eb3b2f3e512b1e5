"""Who may use the page. It can start agents that run as the user, so every request passes through here."""

import secrets
from contextlib import suppress
from ipaddress import ip_address

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware
from yarl import URL

from cmux_team.ui.web.rendering import render_error

COOKIE_DAYS = 30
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
    def __init__(self, url: URL, port: int, *, is_loopback_only: bool, is_read_only: bool) -> None:
        self.token, self._session = secrets.token_urlsafe(18), secrets.token_urlsafe(32)
        self.is_read_only = is_read_only
        self._url, self._is_loopback_only = url, is_loopback_only
        self._cookie = f"cmux-team-{port}"  # a browser shares its cookies between ports

    def middleware(self) -> Middleware:
        @web.middleware
        async def check(request: web.Request, handler: Handler) -> web.StreamResponse:
            if cause := self._foreign_request(request):
                return _refusal(403, cause)
            if request.method == "GET" and _matches(request.query.get("token"), self.token):
                return self._log_in(request)
            is_static = isinstance(request.match_info.route.resource, web.StaticResource)
            if not (is_static or _matches(request.cookies.get(self._cookie), self._session)):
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

    def _log_in(self, request: web.Request) -> web.Response:
        """The redirect takes the token out of the address bar."""
        target = request.rel_url.without_query_params("token").path_qs
        response = web.Response(status=303, headers={"Location": "/" + target.lstrip("/\\")})
        response.set_cookie(
            self._cookie,
            self._session,
            max_age=COOKIE_DAYS * 86400,
            httponly=True,
            samesite="Lax",  # with Strict, a link in a notification would arrive without it
            secure=self._url.scheme == "https" and not is_loopback(request.url.host or ""),
        )
        return response


def _matches(given: str | None, secret: str) -> bool:
    return secrets.compare_digest((given or "").encode(errors="replace"), secret.encode())


def _refusal(status: int, reason: str) -> web.Response:
    return web.Response(status=status, text=render_error(reason), content_type="text/html")
