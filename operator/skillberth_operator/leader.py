"""Leader election on a Lease. The official client's lock needs its typed API classes, which we leave out.

Expiry is judged on this process's own clock, from when the Lease was last seen to change, so skew between
nodes does not matter. The leader gives up after RENEW_DEADLINE, before anyone else may take over.
"""

import asyncio
import logging
import time
from datetime import UTC, datetime

from prometheus_client import Gauge

from skillberth.errors import SkillberthError
from skillberth.kube import ApiError, Kube, Obj, kinds
from skillberth.kube.store import version

_NAME = "skillberth-operator"
_DURATION = 15
_RENEW_DEADLINE = 10
_RENEW_EVERY = 2
_POLL_EVERY = 1

_log = logging.getLogger(__name__)
_leading = Gauge("skillberth_operator_leader", "1 on the operator that holds the Lease.")


class LeaseLostError(SkillberthError):
    pass


class Leadership:
    def __init__(self, kube: Kube, identity: str) -> None:
        self._leases = kube.api(kinds.LEASE)
        self._identity = identity
        self._held: Obj | None = None
        self._renewed = 0.0

    async def acquire(self) -> int:
        """Waits for the Lease. Returns a term, higher than that of any leader before."""
        seen, seen_at = None, 0.0
        while True:
            try:
                lease = await self._leases.get(_NAME)
                if lease and version(lease) != seen:
                    seen, seen_at = version(lease), time.monotonic()
                holder = lease["spec"].get("holderIdentity") if lease else None
                # Our own name means that this Pod's container restarted, so that leader is gone.
                if not holder or holder == self._identity or time.monotonic() - seen_at > _DURATION:
                    term = version(await self._take(lease))
                    _leading.set(1)
                    _log.info("holding the Lease")
                    return term
            except ApiError as error:
                if error.status != 409:
                    _log.warning("cannot take the Lease yet: %s", error)
            await asyncio.sleep(_POLL_EVERY)

    async def hold(self) -> None:
        """Renews until cancelled, or raises."""
        while True:
            await asyncio.sleep(_RENEW_EVERY)
            try:
                async with asyncio.timeout(self._renewed + _RENEW_DEADLINE - time.monotonic()):
                    await self._renew()
            except TimeoutError:
                raise LeaseLostError(f"the Lease could not be renewed for {_RENEW_DEADLINE} s") from None
            except ApiError as error:
                _log.warning("the Lease was not renewed: %s", error)

    async def release(self) -> None:
        """Lets a standby take over at once. Call it only after all work has stopped."""
        try:
            async with asyncio.timeout(3):
                if self._held and (lease := await self._ours()):
                    await self._write(lease, holderIdentity=None)
        except (ApiError, TimeoutError) as error:
            _log.warning("the Lease was not released, and will expire: %s", error)

    async def _ours(self) -> Obj | None:
        lease = await self._leases.get(_NAME)
        return lease if lease and lease["spec"].get("holderIdentity") == self._identity else None

    async def _renew(self) -> None:
        assert self._held is not None
        try:
            await self._write(self._held)
        except ApiError as error:
            if error.status not in (404, 409):
                raise
            if not (lease := await self._ours()):  # else an earlier renewal landed and its reply was lost
                raise LeaseLostError("the Lease was taken over or deleted") from None
            await self._write(lease)

    async def _take(self, lease: Obj | None) -> Obj:
        return await self._write(
            lease or {"metadata": {"name": _NAME}, "spec": {}},
            holderIdentity=self._identity,
            leaseDurationSeconds=_DURATION,
            acquireTime=_now(),
            leaseTransitions=lease["spec"].get("leaseTransitions", 0) + 1 if lease else 0,
        )

    async def _write(self, lease: Obj, **changes: object) -> Obj:
        started = time.monotonic()
        changed = {**lease, "spec": {**lease["spec"], "renewTime": _now(), **changes}}
        exists = "resourceVersion" in lease["metadata"]
        self._held = await (self._leases.replace(changed) if exists else self._leases.create(changed))
        self._renewed = started
        return self._held


def _now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
