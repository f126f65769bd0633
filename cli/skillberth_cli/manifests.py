"""Admitted skills as Kubernetes objects."""

import base64
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import yaml
from pydantic import ValidationError

from skillberth.errors import SkillberthError
from skillberth.naming import API_VERSION, USER_LABEL, user_key
from skillberth.resources.skill import Category, SkillSpec
from skillberth.skills import bundle
from skillberth.skills.bundle import File
from skillberth.skills.bundle_store import config_maps
from skillberth.skills.resource_names import resource_name
from skillberth.skills.verdict import Verdict
from skillberth.user_ids import user_id_problem

Obj = dict[str, Any]

_MAX_INLINE_BYTES = 200 * 1024  # `kubectl apply` copies an object into an annotation, which holds 256 KiB
_NOT_TEXT = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u2028\u2029\ufeff\ufffd-\uffff]")
_SAFE_UNQUOTED = re.compile(r"[A-Za-z][A-Za-z0-9./_:-]+")


@dataclass(frozen=True, slots=True)
class SkillScope:
    """Who gets a Skill and where it is placed: the fields of its spec other than the source."""

    category: Category = "public"
    owner: str | None = None
    provider: str | None = None
    directory: str | None = None
    enabled: bool | None = None  # None leaves an existing Skill as it is
    labels: Mapping[str, str] = field(default_factory=dict)
    groups: list[str] | None = None  # None leaves an existing Skill its groups.

    def __post_init__(self) -> None:
        if (self.owner is not None) != (self.category == "custom"):
            raise SkillberthError("give --owner for category custom, and only there")
        if self.owner is not None and (problem := user_id_problem(self.owner)):
            raise SkillberthError(f"the owner {self.owner!r} is not valid: {problem}")
        if (self.provider is not None) != (self.category == "integrations"):
            raise SkillberthError("give --provider for category integrations, and only there")
        if self.groups is not None and self.category == "custom":
            raise SkillberthError("a custom skill is for its owner alone; leave out --group or --owner")
        try:
            SkillSpec.model_validate({**self.spec, "source": {}})
        except ValidationError as error:
            first = error.errors()[0]
            raise SkillberthError(
                f"{first['input']!r} is not valid as the {first['loc'][0]} of a Skill: {first['msg']}"
            ) from None

    def in_directory(self, directory: str) -> "SkillScope":
        """A copy with that directory, or this scope unchanged if the directory is not valid for a Skill."""
        try:
            return replace(self, directory=directory)
        except SkillberthError:
            return self

    @property
    def spec(self) -> Obj:
        fields = ("category", "owner", "provider", "groups", "directory", "enabled")
        return {name: value for name in fields if (value := getattr(self, name)) is not None}


@dataclass(frozen=True, slots=True)
class Upload:
    """A checked skill that is ready to become a Skill resource."""

    path: str
    verdict: Verdict
    scope: SkillScope

    @property
    def name(self) -> str:
        place = self.scope
        return resource_name(str(self.verdict.name), place.category, place.owner, place.provider)

    @property
    def digest(self) -> str:
        return str(self.verdict.digest)

    def skill(self, source: Obj | None = None) -> Obj:
        owner = self.scope.owner
        # The operator names such a skill after its directory, because a bundle has no folder.
        unnamed = any(problem.code == "missing-name" for problem in self.verdict.problems)
        directory = {"directory": self.verdict.name} if unnamed else {}
        labels = {**self.scope.labels, **({USER_LABEL: user_key(owner)} if owner else {})}
        return {
            "apiVersion": API_VERSION,
            "kind": "Skill",
            "metadata": {"name": self.name, **({"labels": labels} if labels else {})},
            "spec": {**directory, **self.scope.spec, "source": source or {"bundle": {"digest": self.digest}}},
        }

    def manifests(self) -> list[Obj]:
        """A small skill is written inline, so that its changes can be read in a diff."""
        inline = _inline(self.verdict.files)
        written = json.dumps(inline)
        if len(written) + 5 * sum(map(written.count, "<>&")) <= _MAX_INLINE_BYTES:  # Go escapes these three
            return [self.skill({"inline": inline})]
        return [*config_maps(self.digest, bundle.pack(self.verdict.files)), self.skill()]


def _inline(files: Sequence[File]) -> Obj:
    texts, others = {}, {}
    for file in files:
        text = file.data.decode(errors="replace")
        # The resource requires SKILL.md among the text files, and the reader has made it UTF-8.
        if file.path == "SKILL.md" or not _NOT_TEXT.search(text):
            texts[file.path] = text
        else:
            others[file.path] = base64.b64encode(file.data).decode()
    source = {"files": texts, "binaryFiles": others, "executable": [f.path for f in files if f.executable]}
    return {key: value for key, value in source.items() if value}


def in_namespace(obj: Obj, namespace: str | None) -> Obj:
    return {**obj, "metadata": {**obj["metadata"], "namespace": namespace}} if namespace else obj


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        # kubectl's YAML takes more words for numbers and booleans than PyYAML does, such as `1e3` and `y`.
        is_block = "\n" in text and not _NOT_TEXT.search(text)
        style = "|" if is_block else None if _SAFE_UNQUOTED.fullmatch(text) else '"'
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _Dumper.represent_text)


def to_yaml(objects: Iterable[Obj]) -> str:
    return yaml.dump_all(
        objects, Dumper=_Dumper, explicit_start=True, sort_keys=False, allow_unicode=True, width=2**30
    )
