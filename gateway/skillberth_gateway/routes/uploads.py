"""Receives multipart uploads. Routes call it themselves, so that nothing is spooled for a stranger."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import Any
from weakref import WeakValueDictionary

from fastapi import Request
from starlette.datastructures import UploadFile

from skillberth_gateway.errors import TooManyError, UnprocessableError
from skillberth_gateway.middleware import raise_body_limit

_MOST_FILES = 100
_WAIT_SECONDS = 10
_FRAMING_BYTES = 64 * 1024  # so that a file of exactly the limit fits


def multipart_schema(field: str, *, many: bool) -> dict[str, Any]:
    """For OpenAPI, which cannot see a body that the route reads itself."""
    file = {"type": "string", "format": "binary"}
    properties = {field: {"type": "array", "items": file} if many else file}
    return {
        "multipart/form-data": {"schema": {"type": "object", "properties": properties, "required": [field]}}
    }


class UploadSlots:
    """Uploads share the Pod's temporary space. A user gets half of the slots, and so blocks nobody."""

    def __init__(self, count: int) -> None:
        self._all = asyncio.Semaphore(count)
        self._share = max(1, count // 2)
        self._by_user: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()

    @contextlib.asynccontextmanager
    async def taken_by(self, user: str, wait: float = _WAIT_SECONDS) -> AsyncIterator[None]:
        own = self._by_user.setdefault(user, asyncio.Semaphore(self._share))
        async with contextlib.AsyncExitStack() as held:
            try:
                async with asyncio.timeout(wait):
                    await held.enter_async_context(own)
                    await held.enter_async_context(self._all)
            except TimeoutError:
                raise TooManyError("too many uploads are in progress; try again when one has ended") from None
            yield


def upload_slot(request: Request, user: str) -> contextlib.AbstractAsyncContextManager[None]:
    slots: UploadSlots = request.app.state.upload_slots
    return slots.taken_by(user)


@contextlib.asynccontextmanager
async def receiving(request: Request, most_bytes: int) -> AsyncIterator[list[UploadFile]]:
    raise_body_limit(request.scope, most_bytes + _FRAMING_BYTES)
    async with request.form(max_files=_MOST_FILES, max_fields=_MOST_FILES) as form:
        files = [part for _, part in form.multi_items() if isinstance(part, UploadFile)]
        if not files:
            raise UnprocessableError("no file came; send multipart/form-data, as `curl -F file=@NAME` does")
        yield files
