"""Keeps a job to the person who started it: any user of the machine can reach its port."""

import contextlib
import os
import re
import secrets
import sys

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from metaprompter_jax.labelling.store import hidden_beside
from metaprompter_jax.storage.outputs import PathLike

_NO_TOKEN = (
    "This address is incomplete, or belongs to an earlier job. "
    "Open the whole address that the command printed, with its token."
)
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'"
    ),
    "X-Frame-Options": "DENY",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def job_token(output: PathLike) -> str:
    """Gives the job's secret. It is kept beside the labels, so an open page outlives a restart."""
    path = hidden_beside(output, "token")
    with contextlib.suppress(OSError, UnicodeError):
        if _is_private(path.lstat()) and re.fullmatch("[0-9a-f]{48}", token := path.read_text()):
            return token
    token = secrets.token_hex(24)
    path.unlink(missing_ok=True)
    path.touch(0o600, exist_ok=False)
    path.write_text(token)
    return token


def protected(app: ASGIApp, token: str) -> ASGIApp:
    """Refuses `/api/` without the token, and adds the browser's safeguards to every answer.

    The page's own files hold nothing of the job. The token comes in a header, since a browser
    would send a cookie to every other port of the machine too.
    """
    expected = f"Bearer {token}".encode()

    async def protect(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        responder = app
        if scope["type"] == "http" and "/api/" in scope["path"]:
            given = Headers(scope=scope).get("authorization", "").encode()
            if not secrets.compare_digest(given, expected):
                responder = JSONResponse({"detail": _NO_TOKEN}, 403)
        await responder(scope, receive, send_with_headers)

    return protect


def _is_private(status: os.stat_result) -> bool:
    """Tells whether nobody else can have read or written a file. Windows has no such modes."""
    return sys.platform == "win32" or (status.st_uid == os.getuid() and not status.st_mode & 0o077)
