"""Keeps other sites' pages away from a server that a browser would let them reach."""

import ipaddress
import urllib.parse
from collections.abc import Collection
from typing import NamedTuple

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from ..errors import InputError

_DEFAULT_PORTS = {"http": 80, "https": 443}
_WRONG_HOST = "The Host header does not name this server. Use 127.0.0.1 or localhost."
_CROSS_SITE = "Requests from other sites are refused. Paste the address into the browser."


class Site(NamedTuple):
    name: str
    port: int | None = None

    @classmethod
    def parse(cls, text: str) -> "Site":
        """Reads `name`, `name:port` or a URL. What is none of those gets an empty name."""
        try:
            parts = urllib.parse.urlsplit(text if "://" in text else f"//{text}")
            return cls(parts.hostname or "", parts.port or _DEFAULT_PORTS.get(parts.scheme))
        except ValueError:
            return cls("")


def allowed_site(text: str) -> Site:
    """Reads a value of `--allow_host`."""
    if not (site := Site.parse(text)).name or not set(" ,*").isdisjoint(site.name):
        raise InputError(f"--allow_host takes one NAME or NAME:PORT, not {text!r}.")
    return site


def guarded(app: ASGIApp, host: str, allowed: Collection[Site], is_loopback: bool) -> ASGIApp:
    """Answers 403 to other sites' pages.

    Args:
        host: The name or address that the server was told to listen on.
        allowed: The sites as which a proxy shows it.
        is_loopback: If not, a request may name any IP address as its host.
    """
    names = {"localhost", host.lower(), *(site.name for site in allowed)}

    async def guard(scope: Scope, receive: Receive, send: Send) -> None:
        responder = app
        if scope["type"] == "http":
            headers = Headers(scope=scope)
            # A site can point its own name at this machine, and then counts as the same origin.
            # Any port will do, since a tunnel may have its own.
            name = Site.parse(headers.get("host", "localhost")).name
            if name not in names and not _is_server_address(name, is_loopback):
                responder = JSONResponse({"detail": _WRONG_HOST}, 403)
            elif _is_cross_site(headers, allowed):
                responder = JSONResponse({"detail": _CROSS_SITE}, 403)
        await responder(scope, receive, send)

    return guard


def _is_cross_site(headers: Headers, allowed: Collection[Site]) -> bool:
    """Tells whether a browser sent this for another site. Other clients send neither header."""
    # The browser's own verdict holds whatever a proxy does to `Host`. It is only sent over HTTPS
    # and to localhost.
    if "sec-fetch-site" in headers:
        return headers["sec-fetch-site"] not in ("same-origin", "none")
    if "origin" not in headers:
        return False
    origin, host = headers["origin"].lower(), headers.get("host", "").lower()
    site = Site.parse(origin)
    is_allowed = site in allowed or Site(site.name) in allowed
    return not is_allowed and origin not in (f"http://{host}", f"https://{host}")


def _is_server_address(name: str, is_loopback: bool) -> bool:
    try:
        address = ipaddress.ip_address(name)
    except ValueError:
        return False
    return address.is_loopback or address.is_unspecified or not is_loopback
