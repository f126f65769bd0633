"""How much of the container's disk the calls of a CLI may fill."""

from collections.abc import Iterable

from skillberth_broker.execution.call_folders import MOST_FILES, CallFolders
from skillberth_broker.limits import PARALLEL_CALLS

CALL_BYTES = 512 << 20
ALL_CALLS_BYTES = 768 << 20  # Past the volume's 1 GiB, the kubelet would evict the whole sandbox.


def disk_excess(own: CallFolders, running: Iterable[CallFolders]) -> str | None:
    """Says which limit a call exceeds, if any. The shared limit spares a call within its even share."""
    if own.file_count > MOST_FILES:
        return f"One call may write at most {MOST_FILES} files."
    if own.size > CALL_BYTES:
        return f"One call may move at most {CALL_BYTES >> 20} MiB of files."
    if own.size > ALL_CALLS_BYTES / PARALLEL_CALLS and sum(other.size for other in running) > ALL_CALLS_BYTES:
        return f"Parallel calls may move at most {ALL_CALLS_BYTES >> 20} MiB together. Run them in turn."
    return None
