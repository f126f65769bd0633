"""Whether a skill is admitted. Operator, gateway and command line all ask here, so they never disagree."""

import hashlib
import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Literal

from skillberth.needs import NO_NEEDS, Needs
from skillberth.needs.overriding import overridden
from skillberth.needs.reader import read_needs
from skillberth.package import SKILL_MD, Candidate, Manifest, PackageError, Problem, Secret, read_manifest
from skillberth.package.candidate import MAX_SKILL_MD_BYTES
from skillberth.package.encoding import decode
from skillberth.package.other_hosts import inline_command_warnings, repair_warnings
from skillberth.package.problems import quoted
from skillberth.package.variables import secret_name_problem
from skillberth.scan import Finding, scan_files
from skillberth.scan.findings import ordered
from skillberth.skills import bundle
from skillberth.skills.blocks import file_hashes
from skillberth.skills.bundle import File

if TYPE_CHECKING:
    from skillberth.resources.skill import FindingStatus, Overrides, Waiver

Reason = Literal["Admitted", "InvalidPackage", "ScanBlocked"]
SCANNER_FAILED = "scanner-failed"

_log = logging.getLogger(__name__)
# Files up to this size fit a bundle even if they do not compress.
_SURELY_PACKS = bundle.MAX_PACKED_BYTES * 63 // 64


@dataclass(frozen=True)
class JudgedFinding(Finding):
    """A finding of the scanner, and whether a waiver covers it."""

    sha256: str | None = None  # of the file, as a waiver needs it
    waived: bool = False

    @property
    def blocks(self) -> bool:
        return super().blocks and not self.waived

    def as_problem(self) -> Problem:
        message = f"{self.message} {self.remediation} ({self.rule_id})"
        return Problem(self.rule_id, message, self.file, self.line, is_error=self.blocks)

    def to_status(self) -> "FindingStatus":
        from skillberth.resources.skill import FindingStatus  # `check` starts faster without pydantic

        return FindingStatus(
            rule=self.rule_id,
            severity=self.severity,
            file=self.file,
            line=self.line,
            sha256=self.sha256,
            message=self.message,
            remediation=self.remediation,
            waived=self.waived,
        )


@dataclass(frozen=True, slots=True)
class Verdict:
    """The result of judging a skill. For a refused skill it holds as much as could be read."""

    name: str | None = None
    description: str | None = None
    license: str | None = None
    allowed_tools: tuple[str, ...] | None = None
    required_secrets: tuple[Secret, ...] = ()
    secrets_autonomous: bool = True
    files: tuple[File, ...] = field(default=(), repr=False)  # what is served; store these
    digest: str | None = None
    problems: tuple[Problem, ...] = ()
    findings: tuple[JudgedFinding, ...] = ()
    needs: Needs = NO_NEEDS
    hints: tuple[Problem, ...] = ()  # advice for the author, which a status does not show
    file_hashes: str = field(default="", repr=False)

    @property
    def reason(self) -> Reason:
        errors = {problem.code for problem in self.problems if problem.is_error}
        if errors - {SCANNER_FAILED}:
            return "InvalidPackage"
        return "ScanBlocked" if errors or any(finding.blocks for finding in self.findings) else "Admitted"

    @property
    def ok(self) -> bool:
        return self.reason == "Admitted"

    @property
    def errors(self) -> tuple[str, ...]:
        """Every cause of refusal, blocking findings included."""
        blocking = (finding.as_problem() for finding in self.findings if finding.blocks)
        return tuple(str(problem) for problem in (*self.problems, *blocking) if problem.is_error)

    @property
    def warnings(self) -> tuple[str, ...]:
        return tuple(str(problem) for problem in self.problems if not problem.is_error)

    def with_findings(self, findings: Iterable[Finding], waivers: Sequence["Waiver"] = ()) -> "Verdict":
        """Adds findings, such as those of the model review."""
        contents = {file.path: file.data for file in self.files}
        covered = {waiver.finding for waiver in waivers}
        judged: list[Finding] = list(self.findings)
        for found in findings:
            sha256 = hashlib.sha256(contents[found.file]).hexdigest() if found.file in contents else None
            waived = (found.rule_id, found.file, sha256) in covered
            judged.append(JudgedFinding(**vars(found), sha256=sha256, waived=waived))
        return replace(self, findings=tuple(f for f in ordered(judged) if isinstance(f, JudgedFinding)))

    def with_problems(self, problems: Iterable[Problem]) -> "Verdict":
        return replace(self, problems=(*self.problems, *problems))


def judge(
    candidate: Candidate,
    *,
    scan: bool = True,
    waivers: Sequence["Waiver"] = (),
    overrides: "Overrides | None" = None,
) -> Verdict:
    files, manifest = read_package(candidate)
    verdict = _verdict_on_format(files, manifest)
    if not files:
        return verdict
    verdict = _with_needs(verdict, manifest)
    if overrides:
        verdict = _overridden(verdict, overrides)
    return _scanned(verdict, waivers) if scan else verdict


def judge_format(candidate: Candidate) -> Verdict:
    """Only whether the files form a package. It neither scans them nor reads their needs."""
    return _verdict_on_format(*read_package(candidate))


def _verdict_on_format(files: tuple[File, ...], manifest: Manifest) -> Verdict:
    if not files:
        return Verdict(problems=manifest.problems)
    return Verdict(
        name=manifest.name,
        description=manifest.description,
        license=manifest.license,
        allowed_tools=manifest.allowed_tools,
        required_secrets=manifest.required_secrets,
        secrets_autonomous=manifest.secrets_autonomous,
        files=files,
        digest=bundle.digest(files),
        file_hashes=file_hashes(files),
        problems=(*manifest.problems, *_packed_size(files)),
    )


def read_package(candidate: Candidate) -> tuple[tuple[File, ...], Manifest]:
    """The files as they would be served, and their manifest with all the candidate's problems."""
    files, problems = candidate.files, list(candidate.problems)
    skill_md = next((file for file in files if file.path == SKILL_MD), None)
    if skill_md is None:
        if not any(problem.is_error for problem in problems):
            problems.append(Problem("missing-skill-md", f"there is no {SKILL_MD}. Add one.", is_error=True))
        return (), Manifest(problems=tuple(problems))
    try:
        text, encoding = decode(skill_md.data)
    except PackageError as error:
        return files, Manifest(problems=(*problems, error.problem))
    if encoding != "UTF-8":
        # This is the only change to what is stored. It spares the agent and the scanner from guessing.
        recoded = replace(skill_md, data=text.encode())
        files = tuple(recoded if file is skill_md else file for file in files)
        too_large = len(recoded.data) > MAX_SKILL_MD_BYTES
        outcome = "is too large as UTF-8. Shorten it" if too_large else "is served as UTF-8. Save it so"
        problems.append(
            Problem("recoded", f"it was read as {encoding}, and {outcome}.", SKILL_MD, None, too_large)
        )
    manifest = read_manifest(text, candidate.default_name)
    problems += (*manifest.problems, *inline_command_warnings(text), *repair_warnings(files))
    is_named = not any(problem.code == "missing-name" for problem in manifest.problems)
    if is_named and manifest.name and candidate.folder_name not in (None, manifest.name):
        message = (
            f"the name {quoted(manifest.name)} differs from the folder {quoted(str(candidate.folder_name))}. "
            "The name counts; rename one of them."
        )
        problems.append(
            Problem("name-differs-from-folder", message, SKILL_MD, dict(manifest.keys).get("name"))
        )
    return files, replace(manifest, problems=tuple(problems))


def _packed_size(files: Sequence[File]) -> list[Problem]:
    try:
        if sum(len(file.data) + len(file.path.encode()) for file in files) > _SURELY_PACKS:
            bundle.pack(files)
    except bundle.BundleError as error:
        return [Problem("too-large", str(error), is_error=True)]
    return []


def _with_needs(verdict: Verdict, manifest: Manifest) -> Verdict:
    try:
        needs, problems, hints = read_needs(verdict.files, manifest)
    except Exception as error:  # Needs grant nothing, so a fault here is no reason to refuse the skill.
        _log.exception("reading a skill's needs failed")
        message = (
            f"its needs could not be read ({type(error).__name__}). Set `overrides.needs`, and report this."
        )
        return verdict.with_problems([Problem("needs-unread", message)])
    return replace(verdict, needs=needs, hints=hints).with_problems(problems)


def _overridden(verdict: Verdict, overrides: "Overrides") -> Verdict:
    if overrides.allowed_tools is not None:
        verdict = replace(verdict, allowed_tools=tuple(overrides.allowed_tools))
    if overrides.needs:
        verdict = replace(verdict, needs=overridden(verdict.needs, overrides.needs.to_json()))
    if overrides.required_secrets is None:
        return verdict
    causes = {name: secret_name_problem(name) for name in overrides.required_secrets}
    verdict = replace(verdict, required_secrets=tuple(Secret(name) for name in causes if not causes[name]))
    return verdict.with_problems(
        Problem("invalid-required-secrets", f"overrides: {quoted(name)} {cause} and was dropped. Remove it.")
        for name, cause in causes.items()
        if cause
    )


def _scanned(verdict: Verdict, waivers: Sequence["Waiver"]) -> Verdict:
    try:
        return verdict.with_findings(scan_files(verdict.files), waivers)
    except Exception as error:  # A fault in an analyzer must neither admit this skill nor stop other skills.
        _log.exception("the scanner failed")
        message = f"the scanner failed ({type(error).__name__}), so the skill is not admitted. Report this."
        return verdict.with_problems([Problem(SCANNER_FAILED, message, is_error=True)])
