"""How results are summed up and printed."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Row:
    """One line of the table of results."""

    measure: str
    result: str
    baseline: str
    target: str
    met: bool | None  # It is None without a target.

    def __str__(self) -> str:
        met = {True: "yes", False: "**no**", None: ""}[self.met]
        cells = (self.measure, self.result, self.baseline, self.target, met)
        return f"| {' | '.join(cells)} |"


def percentile(samples: list[float], share: float) -> float:
    return sorted(samples)[math.ceil(share * len(samples)) - 1]


def duration(seconds: float) -> str:
    if seconds >= 1:
        return f"{seconds:.1f} s" if seconds >= 10 else f"{seconds:.2f} s"
    return f"{seconds * 1000:.0f} ms" if seconds >= 0.02 else f"{seconds * 1000:.1f} ms"
