"""What a backup holds and what it leaves out, in words for the person who makes or restores it."""

from collections import Counter
from collections.abc import Sequence

import typer

from skillberth.kube import Obj
from skillberth_cli.backups.archive import Entry, SavedObject
from skillberth_cli.outside_stores import outside_stores
from skillberth_cli.terminal import one_line

_SCOPES = {"release": "In the release's namespace", "users": "In the users' namespace"}
_VOLUMES = {"gateway": "Threads, usage and files", "audit": "The audit trail"}


class Tally:
    def __init__(self) -> None:
        self._objects: dict[str, Counter[str]] = {}
        self.volume_bytes: Counter[str] = Counter()

    def add(self, entry: Entry) -> None:
        if isinstance(entry, SavedObject):
            self._objects.setdefault(entry.scope, Counter())[entry.kind.name] += 1
        else:
            self.volume_bytes[entry.service] += len(entry.data)

    def lines(self) -> list[str]:
        counts = [
            f"{_SCOPES[scope]}: {', '.join(_counted(count, kind) for kind, count in by_kind.items())}"
            for scope, by_kind in self._objects.items()
        ]
        return counts + [f"{_VOLUMES[name]}: {size:,} bytes" for name, size in self.volume_bytes.items()]


def left_out(config: Obj, sessions: Sequence[Obj], unused_claims: Sequence[tuple[str, str]]) -> list[str]:
    """`config` is the release's values with their defaults, though `audit` may lack them."""
    found = [f"{store[0].upper()}{store[1:]}." for store in outside_stores(config)]
    found += [
        f"The folder of sources.volumes.{name} is on its own volume."
        for name, source in config["sources"]["volumes"].items()
        if not source.keys() & {"configMap", "secret"}
    ]
    found += [
        f"{_VOLUMES[service]} on the volume claim {name}, which no service uses now."
        for service, name in unused_claims
    ]
    if sessions:
        workspaces = sum("volumeClaim" in session.get("status", {}) for session in sessions)
        found.append(
            f"{_counted(len(sessions), 'session')} and {_counted(workspaces, 'persistent workspace')}."
        )
    return found


def show(heading: str, lines: Sequence[str]) -> None:
    if lines:
        typer.echo("\n  ".join([heading, *map(one_line, lines)]))


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
