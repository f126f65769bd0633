"""Gives a skill that writes in its own folder a copy to write in, when it is first used.

The runner makes the copy in the sandbox's home folder, so that it belongs to the sandbox's user and counts
against its disk. The keeper then puts a link to it in the skill's place. The link is the keeper's alone, so
a revocation does not depend on the runner, and the keeper never follows it.

The skills' volume stays read-only, because a writable mount would let sandbox code rename every skill.
"""

import asyncio
import json
from collections.abc import Awaitable, Callable, Iterable
from typing import Any

from skillberth_sandbox.keeper.projection import ProjectionState
from skillberth_sandbox.keeper.runner_link import RunnerLink, RunnerLostError
from skillberth_sandbox.runner import wire

_COPY_SECONDS = 60.0
_RUNNER_WAIT_SECONDS = 3.0
_RETRY_SECONDS = 1.0
_LONGEST_TEXT = 1000


class _CopyError(Exception):
    """The message is a sentence that gives the cause."""


class SkillCopies:
    """`link` is given a skill's path, the digest that was copied, and the folder of the copy."""

    def __init__(
        self,
        runner: RunnerLink,
        state: Callable[[], ProjectionState],
        link: Callable[[str, str, str], Awaitable[None]],
    ) -> None:
        self._runner = runner
        self._state = state
        self._link = link
        self._turn = asyncio.Lock()
        self._in_sandbox = set(state().copied)  # The sandbox may have a copy of these.
        self._has_unused = asyncio.Event()

    def awaited(self, paths: Iterable[str]) -> list[str]:
        """Those of the skills that may be written to, and have no copy yet."""
        state = self._state()
        return [p for p in paths if p in state.writable and p in state.held and p not in state.copied]

    async def make(self, paths: Iterable[str]) -> list[str]:
        """Returns a note for each skill that has to stay read-only."""
        notes = []
        for path in self.awaited(paths):
            # A caller that leaves must not separate a link from the record of it.
            if cause := await asyncio.shield(self._make(path)):
                notes.append(f"The skill {path} is read-only, because it could not be copied. {cause}")
        return notes

    def follow(self) -> None:
        """Call this after each change of the skills."""
        if self._in_sandbox - self._state().copied:
            self._has_unused.set()

    async def delete_unused(self) -> None:
        """Has the runner delete each copy whose link is gone."""
        while True:
            await self._has_unused.wait()
            try:
                async with self._turn:
                    if self._in_sandbox - self._state().copied:
                        await self._ask(None)
                    self._has_unused.clear()
                    self.follow()
            except _CopyError:
                await asyncio.sleep(_RETRY_SECONDS)

    async def _make(self, path: str) -> str | None:
        async with self._turn:
            if not self.awaited([path]):
                return None
            digest = self._state().held[path]
            try:
                folder = (await self._ask(path)).get("folder")
                if not isinstance(folder, str) or not folder.startswith("/") or not folder.isprintable():
                    return "The sandbox named no folder."
                await self._link(path, digest, folder)
            except _CopyError as error:
                return str(error)
            except OSError as error:
                return f"{error.strerror}."
            finally:
                self.follow()
            return None

    async def _ask(self, path: str | None) -> dict[str, Any]:
        """The runner keeps only the copies that have a link, and makes a new one of `path`."""
        kept = self._state().copied
        body = json.dumps({"keep": sorted(kept), "make": path}).encode()
        head = wire.head_frame("PUT", wire.SKILL_COPIES)
        try:
            async with asyncio.timeout(_COPY_SECONDS), self._runner.channel(_RUNNER_WAIT_SECONDS) as channel:
                await channel.send(head + wire.frames(body) + wire.END, None)
                status = (await channel.document(None)).get("status")
                reply = await channel.document(None)
        except (RunnerLostError, TimeoutError):
            self._in_sandbox.update([path] if path else [])
            raise _CopyError("The sandbox did not answer.") from None
        if status == 404:
            raise _CopyError("This sandbox was started by an older release; start a new session.")
        if status != 200:
            raise _CopyError(str(reply.get("message"))[:_LONGEST_TEXT])
        self._in_sandbox = {*kept, path} if path else set(kept)
        return reply
