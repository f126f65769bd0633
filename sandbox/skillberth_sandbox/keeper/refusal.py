"""The keeper's errors, in the envelope of the sandbox API."""

from aiohttp import web

from skillberth.errors import SkillberthError


class RefusedError(SkillberthError):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status

    def response(self) -> web.Response:
        return web.json_response({"success": False, "message": str(self)}, status=self.status)
