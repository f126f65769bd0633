"""Pure rules for how long pools wait before they replace claimed Pods, because starting Pods slows claims."""

_QUIET_SECONDS = 0.3
_LONGEST_SECONDS = 1.5


class RefillPause:
    """It lasts until claims have stopped for a moment. A steady flow of claims cannot prolong it."""

    def __init__(self) -> None:
        self._first_claim = self._last_claim = -float("inf")

    def claimed(self, now: float) -> None:
        if now - self._last_claim > _QUIET_SECONDS:
            self._first_claim = now
        self._last_claim = now

    def seconds_left(self, now: float) -> float:
        return max(min(self._last_claim + _QUIET_SECONDS, self._first_claim + _LONGEST_SECONDS) - now, 0)
