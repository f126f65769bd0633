"""Which of the node's programs a measure keeps busy. Processes that end meanwhile are not counted."""

import contextlib
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from benchmarks.figures import duration

# The first of these that is in a process's command line names it.
_PROGRAMS = {
    "skillberth.workers": "workers",
    "skillberth_operator": "operator",
    "skillberth_provisioner": "provisioner",
    "skillberth_gateway": "gateway",
    "skillberth_audit": "audit store",
    "skillberth_egress": "egress proxy",
    "skillberth_sandbox.keeper": "keepers",
    "skillberth_broker": "brokers",
    "/opt/skillberth": "runners",
    "kube-apiserver\0": "API server",
    "etcd\0": "etcd",
    "kubelet\0": "kubelet",
    "containerd": "containerd",
    "kube-": "other parts of Kubernetes",
    "benchmarks": "the benchmark",
}
_SHOWN = 8


@contextlib.contextmanager
def printed(title: str, divided_by: int = 1) -> Iterator[None]:
    """Prints the busiest programs, and the processor time that each took during the block."""
    spent: Counter[str] = Counter()
    with added_to(spent):
        yield
    show(title, spent, divided_by)


@contextlib.contextmanager
def added_to(spent: Counter[str]) -> Iterator[None]:
    before = _by_process()
    yield
    for (process, program), seconds in _by_process().items():
        spent[program] += seconds - before.get((process, program), 0)


def show(title: str, spent: Counter[str], divided_by: int) -> None:
    busiest = ", ".join(f"{name} {duration(each / divided_by)}" for name, each in spent.most_common(_SHOWN))
    print(f"processor time of {title}: {duration(spent.total() / divided_by)}; {busiest}", file=sys.stderr)


def _by_process() -> dict[tuple[str, str], float]:
    found = {}
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            command = (process / "cmdline").read_text(errors="replace")
            if program := next((name for mark, name in _PROGRAMS.items() if mark in command), None):
                threads = process.glob("task/*/schedstat")
                found[process.name, program] = sum(int(each.read_text().split()[0]) for each in threads) / 1e9
    return found
