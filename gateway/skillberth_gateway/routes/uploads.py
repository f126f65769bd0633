"""Receives multipart uploads. Routes call it themselves, so that nothing is spooled for a stranger."""

import contextlib
from collections.abc import AsyncIterator
from typing import Any

from fastapi import Request
from starlette.datastructures import UploadFile

from skillberth_gateway.errors import TooManyError, UnprocessableError
from skillberth_gateway.middleware import raise_body_limit
from skillberth_gateway.settings import Limits

_MOST_FILES = 100
_FRAMING_BYTES = 64 * 1024  # so that a file of exactly the limit fits


def multipart_schema(field: str, *, many: bool) -> dict[str, Any]:
    """For OpenAPI, which cannot see a body that the route reads itself."""
    file = {"type": "string", "format": "binary"}
    properties = {field: {"type": "array", "items": file} if many else file}
    return {
        "multipart/form-data": {"schema": {"type": "object", "properties": properties, "required": [field]}}
    }


@contextlib.asynccontextmanager
async def receiving(request: Request, limits: Limits, most_bytes: int) -> AsyncIterator[list[UploadFile]]:
    state = request.app.state
    if state.uploads >= limits.concurrent_uploads:  # they share the Pod's temporary space
        raise TooManyError(f"the gateway is taking {limits.concurrent_uploads} uploads; try again shortly")
    state.uploads += 1
    try:
        raise_body_limit(request.scope, min(most_bytes, limits.upload_bytes) + _FRAMING_BYTES)
        async with request.form(max_files=_MOST_FILES, max_fields=_MOST_FILES) as form:
            files = [part for _, part in form.multi_items() if isinstance(part, UploadFile)]
            if not files:
                raise UnprocessableError(
                    "no file came; send multipart/form-data, as `curl -F file=@NAME` does"
                )
            yield files
    finally:
        state.uploads -= 1
