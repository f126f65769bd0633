"""The HTTP application: its routers, and how errors become replies."""

from importlib.metadata import version

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import JSONResponse

from skillberth.client import ProvisionerError, SandboxGoneError
from skillberth.credentials.oauth.account import UnreadableAccountError
from skillberth.credentials.oauth.calls import ProviderRefusedError, ProviderUnavailableError
from skillberth.errors import SkillberthError
from skillberth.kube import ApiError
from skillberth_gateway.errors import OverBudgetError, RequestError
from skillberth_gateway.integrations.lark import ManagedLark
from skillberth_gateway.middleware import BodyLimit, RequestLog
from skillberth_gateway.routes import (
    approvals,
    assistants,
    audit,
    connections,
    console,
    files,
    health,
    integrations,
    lark,
    runs,
    secrets,
    sign_in,
    skills,
    threads,
    usage,
    user_skills,
    users,
)
from skillberth_gateway.routes.fair_share import FairShare
from skillberth_gateway.routes.uploads import upload_slots
from skillberth_gateway.services import Services

_API_MODULES = (
    connections,
    sign_in,
    users,
    assistants,
    threads,
    runs,
    approvals,
    files,
    skills,
    lark,
    integrations,
    audit,
    secrets,
    user_skills,
    usage,
)
_MOST_PROBLEMS = 10
_HEADERS = {
    401: {"WWW-Authenticate": "Bearer"},
    429: {"Retry-After": "5"},
    503: {"Retry-After": "5", "Connection": "close"},  # A new connection may reach another replica.
}
_READ_BY_CLIENTS = ("Content-Location", "Location", "Content-Disposition", "Retry-After", "X-Pagination-Next")
# These statuses of the provisioner concern the user's request. Any other means a broken installation.
_PASSED_ON = frozenset({400, 404, 409, 413, 429, 503, 504, 507})


def create_app(services: Services) -> FastAPI:
    # The pages at /docs and /redoc would load scripts from a CDN.
    app = FastAPI(title="Skillberth gateway", version=version("skillberth"), docs_url=None, redoc_url=None)
    app.state.services = services
    app.state.lark = ManagedLark(services)
    app.state.upload_slots = upload_slots(services.settings.limits.concurrent_uploads)
    app.add_middleware(BodyLimit, most_bytes=services.settings.limits.body_bytes)
    app.add_middleware(FairShare, services=services, refuse=_refusal)
    app.add_middleware(RequestLog)
    if origins := services.settings.cors_origins:  # It is the outermost, so a page can read refusals too.
        app.add_middleware(
            CORSMiddleware,
            allow_origins=origins,
            allow_methods=["*"],
            allow_headers=["*"],
            allow_private_network=True,
            expose_headers=_READ_BY_CLIENTS,
        )
    app.exception_handler(SkillberthError)(_refusal)
    app.exception_handler(RequestValidationError)(_invalid)

    app.include_router(health.router)
    app.include_router(console.router)
    app.include_router(connections.callback_router)
    for module in _API_MODULES:
        app.include_router(module.router, prefix="/api")
    return app


async def _refusal(_: Request, error: SkillberthError) -> JSONResponse:
    detail: object = str(error)
    match error:
        case OverBudgetError():
            return JSONResponse({"detail": detail}, error.status, {"Retry-After": str(error.retry_after)})
        case RequestError():
            status, detail = error.status, error.detail
        case SandboxGoneError():
            status = 404
        case ProvisionerError() if error.status in _PASSED_ON:
            status = error.status
        case ProvisionerError() | ApiError():
            status = 502 if error.status else 503
        case ProviderRefusedError():
            status = 400
        case UnreadableAccountError():
            status = 409
        case ProviderUnavailableError():
            status = 502
        case _:
            status = 500
    return JSONResponse({"detail": detail}, status, _HEADERS.get(status))


async def _invalid(_: Request, error: RequestValidationError) -> JSONResponse:
    """Answers with one sentence, which the SDK shows.

    Pydantic's own form would repeat the input's secrets.
    """
    problems = [
        ".".join(str(step)[:64] for step in problem["loc"])
        + (": not supported; leave it out" if problem["type"] == "extra_forbidden" else f": {problem['msg']}")
        for problem in error.errors()[:_MOST_PROBLEMS]
    ]
    return JSONResponse({"detail": "; ".join(problems).encode("utf-8", "replace").decode()}, 422)
