"""Keeps other sites' pages away from a server on loopback, which a browser would let them reach."""

import ipaddress
import urllib.parse
from collections.abc import Collection, Mapping
from typing import Any

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send


def guarded(app: ASGIApp, hosts: Collection[str] = ()) -> ASGIApp:
    """Answers 403 to another site. `hosts` are names that this server has besides localhost."""
    names = {"localhost", *map(str.lower, hosts)}

    async def guard(scope: Scope, receive: Receive, send: Send) -> None:
        reason = scope["type"] == "http" and _objection(Headers(scope=scope), names)
        await (JSONResponse({"detail": reason}, 403) if reason else app)(scope, receive, send)

    return guard


def with_headers(app: ASGIApp, headers: Mapping[str, str]) -> ASGIApp:
    """Adds them to every answer, errors included."""

    async def adding(scope: Scope, receive: Receive, send: Send) -> None:
        async def add(message: Message) -> Any:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(headers)
            await send(message)

        await app(scope, receive, add)

    return adding


def _objection(headers: Headers, names: Collection[str]) -> str | None:
    """A header that is missing is no objection: a browser sends them, and curl need not."""
    host, origin = headers.get("host", "localhost").lower(), headers.get("origin")
    # A site can point its own name at this machine, and then counts as the same origin.
    if not _is_ours(host, names):
        return "The Host header does not name this machine. Use 127.0.0.1 or localhost."
    is_foreign = origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}")
    if is_foreign or headers.get("sec-fetch-site", "none") not in ("same-origin", "none"):
        return "Requests from other sites are refused. Type the address into the browser yourself."
    return None


def _is_ours(host: str, names: Collection[str]) -> bool:
    """Any port will do, since a tunnel may have its own."""
    try:
        if (name := urllib.parse.urlsplit(f"//{host}").hostname or "") in names:
            return True
        address = ipaddress.ip_address(name)
    except ValueError:
        return False
    return address.is_loopback or address.is_unspecified
