"""Who is in the groups that a resource names, and which groups a user has been seen to leave.

The gateway keeps one ConfigMap for each user, in the users' namespace. Gateway, operator and audit all
take the groups that it lists as left out of what a credential or a session says.

So one write revokes a group in every sandbox, and a run that began with an older token cannot restore it.
"""

import json
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from skillberth.naming import user_key
from skillberth.skills import user_state

FORMAT_VERSION = 1
NO_GROUPS: frozenset[str] = frozenset()
RECORD_PREFIX = "groups-"
_ENTRY = "groups.json"
_MOST_SERIES = 8


def is_open_to(audience: Collection[str] | None, groups: frozenset[str]) -> bool:
    """`audience` is the field `groups` of a Skill or an Integration. Without it, everyone is meant."""
    return audience is None or not groups.isdisjoint(audience)


@dataclass(frozen=True, slots=True)
class Statement:
    """The groups that one credential names, and when it was issued."""

    groups: frozenset[str]
    issued: float


@dataclass(frozen=True, slots=True)
class GroupRecord:
    """What one user's credentials have said.

    Only credentials of one series are compared: the user's API keys, or one client's tokens. An issuer may
    put groups into the tokens of one client and not of another, and that does not mean that the user left.
    """

    newest: Mapping[str, Statement] = field(default_factory=dict)  # by series
    left: Mapping[str, float] = field(default_factory=dict)  # by group: when a credential lacked it

    def after(self, series: str, seen: Statement) -> Self:
        known = self.newest.get(series, seen)
        if seen.issued == known.issued == 0:  # Keys of earlier releases have no time, so none is the newer.
            seen = Statement(seen.groups | known.groups, 0)
        # Times are whole seconds. In a tie the credential that is seen later counts, but brings nothing back.
        earlier, later = (known, seen) if seen.issued >= known.issued else (seen, known)
        newest = {**self.newest, series: later}
        left = {**self.left}
        for group in earlier.groups - later.groups:
            left.setdefault(group, later.issued)
        for statement in newest.values():
            for group in statement.groups & left.keys():
                if statement.issued > left[group]:
                    del left[group]
        recent = sorted(newest.items(), key=lambda item: item[1].issued)[-_MOST_SERIES:]
        return type(self)(dict(recent), left)

    def to_config_map(self, user: str) -> dict[str, Any]:
        newest = {
            series: {"groups": sorted(each.groups), "issued": each.issued}
            for series, each in self.newest.items()
        }
        return {
            "metadata": user_state.metadata(config_map_name(user), user),
            "data": {_ENTRY: json.dumps({"version": FORMAT_VERSION, "newest": newest, "left": self.left})},
        }

    @classmethod
    def from_config_map(cls, config_map: Mapping[str, Any] | None) -> Self | None:
        """Returns None if the record cannot be read."""
        if config_map is None:
            return cls()
        try:
            stored = json.loads(config_map["data"][_ENTRY])
            newest = {
                series: Statement(frozenset(each["groups"]), float(each["issued"]))
                for series, each in stored["newest"].items()
            }
            left = {group: float(time) for group, time in stored["left"].items()}
            return cls(newest, left) if stored["version"] == FORMAT_VERSION else None
        except (AttributeError, KeyError, TypeError, ValueError):
            return None


def config_map_name(user: str) -> str:
    return RECORD_PREFIX + user_key(user)


def still_held(groups: Iterable[str], record: GroupRecord | None) -> frozenset[str]:
    """Those of the groups that the user has not left. With a record that cannot be read, there are none."""
    return NO_GROUPS if record is None else frozenset(groups).difference(record.left)


def of_session(spec: Mapping[str, Any], config_map: Mapping[str, Any] | None) -> frozenset[str]:
    """The groups that count for a session. `config_map` is its user's record."""
    return (
        still_held(spec["groups"], GroupRecord.from_config_map(config_map)) if "groups" in spec else NO_GROUPS
    )
