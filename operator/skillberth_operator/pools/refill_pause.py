"""Pure rules for how long pools wait before they replace claimed Pods, because starting Pods slows claims."""

_SHORTEST_SECONDS = 0.25
# Claims that come together take longer to finish, so each adds this much.
_SECONDS_PER_CLAIM = 0.05
_LONGEST_SECONDS = 2.0


class RefillPause:
    """It lasts until claims have stopped for a moment. A steady flow of claims cannot prolong it."""

    def __init__(self) -> None:
        self._first_claim = self._quiet_at = -float("inf")
        self._claims = 0

    def claimed(self, now: float) -> None:
        if now >= self._quiet_at:
            self._first_claim, self._claims = now, 0
        self._claims += 1
        self._quiet_at = now + min(_SHORTEST_SECONDS + self._claims * _SECONDS_PER_CLAIM, _LONGEST_SECONDS)

    def seconds_left(self, now: float) -> float:
        return max(min(self._quiet_at, self._first_claim + _LONGEST_SECONDS) - now, 0)
