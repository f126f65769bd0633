"""A thread's files: uploading, listing and downloading."""

import posixpath
import re
from collections.abc import AsyncIterator
from typing import Any, Literal
from urllib.parse import quote

from fastapi import APIRouter, Request, Response
from fastapi.responses import StreamingResponse
from starlette.datastructures import UploadFile

from skillberth.protocol import USER_DATA_ROOT
from skillberth_gateway.agent.rules.paths import UPLOADS
from skillberth_gateway.errors import RequestError
from skillberth_gateway.files import rules
from skillberth_gateway.files.reading import FileReader, kept_fields
from skillberth_gateway.routes.dependencies import Gateway, OwnThread, User, agent_of_thread
from skillberth_gateway.routes.parameters import ANY_TEXT
from skillberth_gateway.routes.uploads import multipart_schema, receiving, upload_slot
from skillberth_gateway.services import Services
from skillberth_gateway.storage.threads import ThreadRecord

router = APIRouter(prefix="/threads/{thread_id}", tags=["files"])

_CHUNK_BYTES = 256 * 1024
_LONGEST_NAME_BYTES = 255
_CONTROL = re.compile("[\0-\x1f\x7f\ud800-\udfff]")


def sandbox_path(given: str) -> str:
    """Takes /mnt/user-data/outputs/a, mnt/user-data/outputs/a or outputs/a."""
    rooted = given.startswith("/") or f"/{given}/".startswith(f"{USER_DATA_ROOT}/")
    path = posixpath.normpath(f"/{given.lstrip('/')}" if rooted else f"{USER_DATA_ROOT}/{given}")
    if "\0" in path or not f"{path}/".startswith(f"{USER_DATA_ROOT}/"):
        raise RequestError(f"the path must lie below {USER_DATA_ROOT}, such as outputs/report.pdf")
    return path


def upload_name(given: str | None) -> str:
    name = re.split(r"[/\\]", given or "")[-1]  # Some browsers send the whole path.
    name = name.replace("%22", '"')  # This is how browsers, curl and httpx write a quote in a form.
    if name in ("", ".", "..") or _CONTROL.search(name) or len(name.encode()) > _LONGEST_NAME_BYTES:
        raise RequestError(
            f"a file name has 1 to {_LONGEST_NAME_BYTES} bytes and no control characters; rename the file"
        )
    return name


def file_reader(services: Services, user: str, thread: ThreadRecord) -> FileReader:
    return FileReader(services.files, services.agents.sandboxes, user, thread)


async def _chunks(file: UploadFile) -> AsyncIterator[bytes]:
    while chunk := await file.read(_CHUNK_BYTES):
        yield chunk


@router.post("/uploads", openapi_extra={"requestBody": {"content": multipart_schema("files", many=True)}})
async def upload_files(
    request: Request,
    thread: OwnThread,
    caller: User,
    services: Gateway,
    if_exists: Literal["replace", "rename"] = "replace",
) -> dict[str, Any]:
    """Puts files into /mnt/user-data/uploads. It starts the sandbox."""
    agent = agent_of_thread(caller, services, thread)
    most_bytes = services.settings.limits.upload_bytes
    async with upload_slot(request, caller.user), receiving(request, most_bytes) as files:
        names = [upload_name(file.filename) for file in files]
        if len(set(names)) < len(names):
            raise RequestError("two of the files have the same name; rename one")
        kept = services.files.of(caller.user, thread.storage_id)
        taken = await kept.paths() if if_exists == "rename" else ()
        paths = rules.free_paths((f"{UPLOADS}/{name}" for name in names), taken)
        uploads = dict(zip(paths, files, strict=True))
        await kept.check_room({path: file.size or 0 for path, file in uploads.items()})
        sandbox = await services.agents.sandboxes.find(caller.user, thread.thread_id)
        # Acquiring a running sandbox would replace its list of skills.
        if sandbox is None or sandbox.status != "Running":
            sandbox = await services.agents.sandboxes.acquire(
                caller.user, thread.thread_id, agent, caller.groups
            )
        await kept.put_back(sandbox)
        for path, file in uploads.items():
            await sandbox.upload(path, _chunks(file))
        await kept.keep(sandbox)
        problems = await kept.problems(uploads)
    return {
        "files": [
            {
                "name": posixpath.basename(path),
                "path": path,
                "size": file.size,
                **kept_fields(path not in problems, problems.get(path)),
            }
            for path, file in uploads.items()
        ]
    }


@router.get("/files")
async def list_files(
    thread: OwnThread, caller: User, services: Gateway, path: str = "outputs"
) -> dict[str, Any]:
    """The files below a folder, at any depth. It starts no sandbox."""
    return await file_reader(services, caller.user, thread).listing(sandbox_path(path))


@router.get(f"/files/{{path:{ANY_TEXT}}}")
@router.get(f"/artifacts/{{path:{ANY_TEXT}}}", include_in_schema=False)
async def download_file(thread: OwnThread, path: str, caller: User, services: Gateway) -> Response:
    """Always as an attachment of no particular type: what a sandbox made must never run in our origin."""
    path = sandbox_path(path)
    return StreamingResponse(
        await file_reader(services, caller.user, thread).download(path),
        media_type="application/octet-stream",
        headers={
            "Content-Disposition": f"attachment; filename*=UTF-8''{quote(posixpath.basename(path), safe='')}",
            "Content-Security-Policy": "sandbox; default-src 'none'",
        },
    )
