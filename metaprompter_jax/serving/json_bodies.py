"""JSON over HTTP: bodies read within limits, and short errors. It knows no classifier."""

import asyncio
import json
from typing import TypeVar

import pydantic
from fastapi import HTTPException, Request, Response
from starlette.requests import ClientDisconnect

from ..errors import listed
from ..escaping import as_json, printable

SECONDS_TO_SEND = 30  # A client that stalls must not hold its connection for ever.
_LONGEST_ERROR = 300  # In characters.

Body = TypeVar("Body", bound=pydantic.BaseModel)


def refusal(status: int, reason: object) -> HTTPException:
    """Makes the error to raise. Its reason may quote the request, so it is cut short."""
    detail = printable(str(reason)[:_LONGEST_ERROR])
    return HTTPException(status, detail, {"Retry-After": "1"} if status == 503 else None)


def respond(value: object) -> Response:
    return Response(as_json(value), media_type="application/json")


async def read_body(request: Request, model: type[Body], most_bytes: int) -> Body:
    """Reads and checks the body. FastAPI would set no limit, and repeat the input in errors."""
    # Another site's page cannot send this type unless the server agrees.
    media_type = request.headers.get("content-type", "").partition(";")[0]
    if media_type.strip().lower() != "application/json":
        raise refusal(415, "Send the header Content-Type: application/json.")
    try:
        fields = json.loads(await _body(request, most_bytes))
    except (ValueError, RecursionError) as error:
        raise refusal(422, f"The body is not JSON: {error}") from error
    keys = f"The keys are {listed(model.model_fields)}."
    if not isinstance(fields, dict):
        raise refusal(422, f"The body must be a JSON object. {keys}")
    for key in fields:
        if key not in model.model_fields:
            raise refusal(422, f"Unknown key {key[:40]!r}. {keys}")
    try:
        return model.model_validate(fields, strict=True)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        raise refusal(422, f"{'.'.join(map(str, first['loc']))}: {first['msg']}.") from error


async def _body(request: Request, most_bytes: int) -> bytearray:
    too_large = f"The body passes the limit of {most_bytes:,} bytes."
    if int(request.headers.get("content-length", 0)) > most_bytes:
        raise refusal(413, too_large)
    body = bytearray()
    try:
        async with asyncio.timeout(SECONDS_TO_SEND):
            async for chunk in request.stream():  # A chunked body declares no length.
                body += chunk
                if len(body) > most_bytes:
                    raise refusal(413, too_large)
    except (TimeoutError, ClientDisconnect) as error:
        raise refusal(408, f"The body did not arrive in {SECONDS_TO_SEND} seconds.") from error
    return body
