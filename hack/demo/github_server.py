"""Answers `gh api user` over HTTPS, but only to a caller with the right token. It runs in a Pod."""

import hmac
import ssl
from pathlib import Path

from aiohttp import web


async def user(request: web.Request) -> web.Response:
    offered = request.headers.get("Authorization", "").rpartition(" ")[2]
    if not hmac.compare_digest(offered.encode(), Path("/secret/token").read_bytes()):
        return web.json_response({"message": "Bad credentials"}, status=401)
    return web.json_response({"login": "demo-user"})


if __name__ == "__main__":
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("/secret/tls.crt", "/secret/tls.key")
    app = web.Application()
    app.router.add_get("/api/v3/user", user)
    web.run_app(app, port=8443, ssl_context=context)
