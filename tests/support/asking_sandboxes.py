"""A provisioner in memory whose every command is one call that waits for approval.

The command's text is the call's summary. Its output is the decision.
"""

import asyncio
import uuid
from dataclasses import dataclass, field

from skillberth.client import Approval, CommandResult, FileInfo, Listing, Output, ProvisionerError


@dataclass
class _Sandbox:
    id: str
    user: str
    waiting: dict = field(default_factory=dict)  # the future decision of each Approval
    hints: list = field(default_factory=list)
    files: list = field(default_factory=list)
    session = None
    integration = "tickets"
    expires_at = "2030-01-01T00:00:00Z"

    def take_notice(self):
        return None

    async def upload(self, path, content):
        self.files.append(FileInfo(path.rpartition("/")[2], path, False, len(content)))

    async def list_dir(self, path, **_):
        return Listing((file for file in self.files if file.path == f"{path}/{file.name}"), truncated=False)

    async def stream(self, command, *, env=None, timeout=None, on_approvals=None, on_preparing=None, **_):
        self.tell_progress = on_preparing
        approval = Approval(uuid.uuid4().hex, self.id, self.integration, command, self.expires_at)
        self.waiting[approval] = decision = asyncio.get_running_loop().create_future()
        self.hints.append(on_approvals)
        try:
            self._hint()
            outcome = await decision
        finally:
            del self.waiting[approval]
            self._hint()
            self.hints.remove(on_approvals)
        yield Output("stdout", f"outcome: {outcome}\n")
        yield CommandResult("", "", 0)

    def _hint(self):
        for hint in self.hints:
            hint()


class AskingSandboxes:
    def __init__(self):
        self.sandboxes = {}
        self.decisions = []  # (summary, decision, by)

    async def create(self, sandbox_id, *, user, **_):
        return self.sandboxes.setdefault(sandbox_id, _Sandbox(sandbox_id, user))

    async def get(self, sandbox_id):
        return None

    async def delete(self, sandbox_id):
        self.sandboxes.pop(sandbox_id, None)

    async def approvals(self, sandbox_id):
        return list(self.sandboxes[sandbox_id].waiting) if sandbox_id in self.sandboxes else []

    async def user_approvals(self, user):
        return [each for box in self.sandboxes.values() if box.user == user for each in box.waiting]

    async def decide(self, sandbox_id, approval_id, decision, *, by=None):
        for approval, answer in self.sandboxes[sandbox_id].waiting.items():
            if approval.id == approval_id and not answer.done():
                self.decisions.append((approval.summary, decision, by))
                answer.set_result(decision)
                return
        raise ProvisionerError(404, "no such call waits")
