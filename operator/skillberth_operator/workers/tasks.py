"""What the worker processes do: all the work on untrusted content."""

import base64
import binascii
import tempfile
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from hashlib import sha256
from pathlib import Path, PurePosixPath

from skillberth.chat_model import ModelSettings, chat_model
from skillberth.package import SKILL_MD, Candidate, Location, PackageError, from_files, locate, read_skill
from skillberth.package.problems import quoted
from skillberth.resources.pack import SkillPackSpec
from skillberth.resources.skill import Overrides, Waiver
from skillberth.resources.sources import InlineSource
from skillberth.scan import Finding, model_review
from skillberth.skills import bundle
from skillberth.skills.bundle import File
from skillberth.skills.verdict import Verdict, judge, judge_format
from skillberth_operator.sources.base import Commit, Request, Version
from skillberth_operator.sources.fetch import Source, SourceAccess, fetch
from skillberth_operator.workers import lark_guidance

MAX_PACK_SKILLS = 5000


@dataclass(frozen=True)
class Package:
    """A skill that has been read, and not yet scanned."""

    digest: str
    blob: bytes = field(repr=False)
    warnings: tuple[str, ...] = ()  # They are kept here because some repairs leave no trace in the bundle.
    name: str | None = None  # The bundle has no folder to name the skill after, if SKILL.md has no `name`.
    commit: Commit | None = None  # It last changed the skill's folder.


@dataclass(frozen=True)
class FetchRequest:
    """A source, with everything that a worker process needs to fetch it."""

    source: Source
    access: SourceAccess
    known: Version = field(default_factory=Version)
    credential: Mapping[str, str] = field(default_factory=dict, repr=False)

    @property
    def folder_name(self) -> str:
        """The last part of the source's `path`, or nothing."""
        return PurePosixPath(self.source.path or "").name

    def in_folder(self, scratch: str) -> Request:
        return Request(Path(scratch), self.known, self.credential)


@dataclass(frozen=True)
class AdmissionRules:
    """What decides a package's verdict, apart from its content."""

    scan: bool = True
    waivers: Sequence[Waiver] = ()
    overrides: Overrides | None = None
    reviewed: Sequence[Finding] = ()  # what the model found


@dataclass(frozen=True)
class PackMember:
    """One skill of a pack. It has either a package or an error."""

    folder: str
    name: str | None = None
    folder_name: str | None = None  # None if the author did not choose it
    package: Package | None = None
    error: str | None = None
    waivers: tuple[Waiver, ...] = ()  # those of the pack that name one of its files


@dataclass(frozen=True)
class PackListing:
    """The first item that `read_pack` yields: the source's version, and whether that is new."""

    version: Version
    changed: bool
    warnings: tuple[str, ...] = ()


def read_inline(source: InlineSource, name: str | None = None) -> Package:
    executable = {path.removeprefix("./") for path in source.executable}
    contents = [(path, text.encode(errors="replace")) for path, text in source.files.items()]
    for path, text in source.binary_files.items():
        try:
            contents.append((path, base64.b64decode("".join(text.split()), validate=True)))
        except (binascii.Error, ValueError):
            message = f"binaryFiles: {quoted(path)} is not base64. Encode it, or move it to files."
            raise PackageError("invalid-inline", message) from None
    paths = [path.removeprefix("./") for path, _ in contents]
    if unknown := executable.difference(paths):
        message = f"executable lists {quoted(min(unknown))}, which is not among the files. Correct the path."
        raise PackageError("invalid-inline", message)
    files = (File(path, data, path in executable) for path, (_, data) in zip(paths, contents, strict=True))
    return _package(judge_format(from_files(files).or_named(name)))


async def read_remote(
    request: FetchRequest, name: str | None = None
) -> tuple[Version, Package | PackageError | None]:
    """The source's version, and its package or error. The second is None if the version is the known one."""
    with tempfile.TemporaryDirectory() as scratch:
        async with fetch(request.source, request.in_folder(scratch), request.access) as fetched:
            if fetched.folder is None:
                return fetched.version, None
            try:
                location = _exactly_one(locate(fetched.folder, within=fetched.root))
                candidate = _read(location, alone=True).or_named(request.folder_name or name)
                commit = fetched.commits.get(location.path)
                return fetched.version, _package(judge_format(candidate), commit)
            except PackageError as error:
                return fetched.version, error


async def read_pack(
    request: FetchRequest, spec: SkillPackSpec, name: str | None = None
) -> AsyncIterator[PackListing | PackMember]:
    with tempfile.TemporaryDirectory() as scratch:
        async with fetch(request.source, request.in_folder(scratch), request.access) as fetched:
            locations = _at_least_one(locate(fetched.folder, within=fetched.root)) if fetched.folder else []
            if len(locations) > MAX_PACK_SKILLS:
                message = f"the source holds more than {MAX_PACK_SKILLS:,} skills. Narrow it with `path`."
                raise PackageError("too-many-skills", message)
            warnings = tuple(str(warning) for location in locations for warning in location.warnings)
            yield PackListing(fetched.version, fetched.folder is not None, warnings)
            for location in locations:
                candidate = _read(location, alone=len(locations) == 1)
                candidate = candidate.or_named(request.folder_name or name)
                yield _pack_member(candidate, spec, fetched.commits.get(location.path))


def read_stored(package: Package, spec: SkillPackSpec) -> PackMember:
    """Reads a bundle that a pack pins, for its name and for the waivers that concern it."""
    candidate = from_files(bundle.unpack(package.blob, package.digest)).or_named(package.name)
    member = _member_of(PackMember(package.name or "."), judge_format(candidate), spec)
    return replace(
        member, package=member.package and replace(member.package, digest=package.digest, blob=b"")
    )


def judge_package(package: Package, rules: AdmissionRules) -> Verdict:
    """Judges a package. The verdict holds no files, which the caller has already."""
    candidate = from_files(bundle.unpack(package.blob, package.digest)).or_named(package.name)
    verdict = judge(candidate, scan=rules.scan, waivers=rules.waivers, overrides=rules.overrides)
    if verdict.ok and verdict.digest != package.digest:
        message = f"the bundle needs a {SKILL_MD} under that name and in UTF-8. Use `skillberth push`."
        raise PackageError("invalid-bundle", message)
    return replace(verdict.with_findings(rules.reviewed, rules.waivers), files=())


async def review_package(
    package: Package, findings: Sequence[Finding], settings: ModelSettings, model_name: str
) -> list[Finding]:
    model = chat_model(settings, model_name)

    async def ask(system: str, user: str) -> str:
        return str((await model.ainvoke([("system", system), ("human", user)])).text)

    return await model_review.review(bundle.unpack(package.blob, package.digest), findings, ask)


def _read(location: Location, *, alone: bool) -> Candidate:
    """Ignores the folder name of a source's only skill, which is often one that a download site chose."""
    candidate = read_skill(location)
    return replace(candidate, folder_name=None) if alone else candidate


def _pack_member(candidate: Candidate, spec: SkillPackSpec, commit: Commit | None = None) -> PackMember:
    verdict = judge_format(candidate)
    if verdict.ok and (guided := lark_guidance.with_guidance(verdict.files, spec.provider, verdict.name)):
        verdict = judge_format(replace(candidate, files=guided))
    return _member_of(PackMember(candidate.folder, None, candidate.folder_name), verdict, spec, commit)


def _member_of(
    found: PackMember, verdict: Verdict, spec: SkillPackSpec, commit: Commit | None = None
) -> PackMember:
    found = replace(found, name=verdict.name)
    try:
        package = _package(verdict, commit)
    except PackageError as error:
        return replace(found, error=str(error))
    contents = {file.path: file.data for file in verdict.files}
    waivers = tuple(
        waiver
        for waiver in spec.waivers
        if waiver.file in contents and waiver.sha256.endswith(sha256(contents[waiver.file]).hexdigest())
    )
    return replace(found, package=package, waivers=waivers)


def _package(verdict: Verdict, commit: Commit | None = None) -> Package:
    if not verdict.ok or verdict.digest is None:
        raise PackageError("invalid-package", " ".join(verdict.errors[:3]))
    return Package(verdict.digest, bundle.pack(verdict.files), verdict.warnings, verdict.name, commit)


def _at_least_one(locations: list[Location]) -> list[Location]:
    if not locations:
        raise PackageError("missing-skill-md", f"the source holds no {SKILL_MD}. Check `path`.")
    return locations


def _exactly_one(locations: list[Location]) -> Location:
    if len(_at_least_one(locations)) > 1:
        message = (
            f"the source holds {len(locations)} skills, such as {quoted(locations[0].folder)}. "
            "Name one in `path`, or use a SkillPack."
        )
        raise PackageError("several-skills", message)
    return locations[0]
