"""How a user's stored keys lie in one Secret, which lets a single conditional write enforce their count.

A key NAME has up to three entries: `NAME` is its value, `NAME.about` says where it may go, and
`NAME.answer` is what a host last said to it. The gateway writes the first two, and the operator the third.
"""

import base64
import json
from dataclasses import asdict, dataclass, field
from typing import Any, Literal, Protocol

from skillberth.credentials.default_hosts import HOSTS_THAT_REFUSE_WITH_200
from skillberth.kube import Obj
from skillberth.naming import CONTENT_LABEL, FORMAT_ANNOTATION, GROUP, USER_ANNOTATION, USER_LABEL, user_key

FORMAT_VERSION = "1"
LABEL = f"{GROUP}/stored-keys"

State = Literal["stored", "verified", "broken"]


class NamedSkill(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def uid(self) -> str: ...


@dataclass(frozen=True, slots=True)
class Answer:
    """A host's reply to a call that carried a key."""

    key_id: str
    host: str
    status: int
    time: str

    @property
    def state(self) -> State:
        """Any other status, 403 included, can have many causes and says nothing of the key."""
        if self.status == 401:
            return "broken"
        accepted = 200 <= self.status < 300 and self.host not in HOSTS_THAT_REFUSE_WITH_200
        return "verified" if accepted else "stored"


@dataclass(frozen=True, slots=True)
class StoredKey:
    """It has either `hosts`, at which the http-broker adds it, or `skills`, whose commands can read it."""

    name: str
    value: str = field(repr=False)
    id: str  # Each write gets a new one, so that an answer to an earlier value is not taken for this one's.
    updated: str
    hosts: tuple[str, ...] = ()
    skills: dict[str, str] = field(default_factory=dict)  # Each name maps to the uid of its Skill.
    answer: Answer | None = None

    def is_for(self, skill: NamedSkill | None) -> bool:
        """Whether the user chose this very Skill, and not just one of its name.

        The uid tells, because another skill can take the name, and the digest changes with every edit.
        """
        return skill is not None and self.skills.get(skill.name) == skill.uid


def secret_name(user: str) -> str:
    return f"stored-keys-{user_key(user)}"


def metadata(user: str) -> Obj:
    return {
        "name": secret_name(user),
        "labels": {CONTENT_LABEL: "credential", USER_LABEL: user_key(user), LABEL: "true"},
        "annotations": {USER_ANNOTATION: user, FORMAT_ANNOTATION: FORMAT_VERSION},
    }


def is_readable(secret: Obj) -> bool:
    """A later release's format may restrict a key in a way that this one would miss."""
    return bool(secret["metadata"].get("annotations", {}).get(FORMAT_ANNOTATION) == FORMAT_VERSION)


def from_secret(secret: Obj | None) -> dict[str, StoredKey]:
    """The keys by name. One whose entries are damaged is left out."""
    data: dict[str, str] = (secret.get("data") or {}) if secret and is_readable(secret) else {}
    keys = (_read(name, data) for name in sorted(data) if "." not in name)
    return {key.name: key for key in keys if key}


def entries(key: StoredKey) -> dict[str, str]:
    about = {"id": key.id, "updated": key.updated, "hosts": key.hosts, "skills": key.skills}
    return {key.name: _encoded(key.value), f"{key.name}.about": _encoded(json.dumps(about))}


def answer_entry(name: str, answer: Answer) -> dict[str, str]:
    return {f"{name}.answer": _encoded(json.dumps(asdict(answer)))}


def removal(name: str) -> dict[str, None]:
    """The `data` of a merge patch that deletes a key."""
    return dict.fromkeys((name, f"{name}.about", f"{name}.answer"))


def _read(name: str, data: dict[str, str]) -> StoredKey | None:
    try:
        about = _json(data[f"{name}.about"])
        answer = Answer(**_json(data[f"{name}.answer"])) if f"{name}.answer" in data else None
        return StoredKey(
            name,
            base64.b64decode(data[name]).decode(),
            str(about["id"]),
            str(about["updated"]),
            tuple(map(str, about["hosts"])),
            dict(about["skills"]),
            answer if answer and answer.key_id == about["id"] else None,
        )
    except (KeyError, TypeError, ValueError):
        return None


def _json(encoded: str) -> Any:
    return json.loads(base64.b64decode(encoded))


def _encoded(text: str) -> str:
    return base64.b64encode(text.encode()).decode()
