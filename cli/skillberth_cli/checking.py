"""Judges the skills at the paths that a user names, and then how they fit together."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from skillberth.package import SKILL_MD, Location, PackageError, Problem, locate, open_archive, read_skill
from skillberth.package.candidate import is_skill_md
from skillberth.package.hints import outward_links, sibling_of
from skillberth.package.problems import quoted
from skillberth.package.references import FileReference
from skillberth.skills.verdict import Verdict, judge
from skillberth_cli.terminal import progress

SHADOWED = "shadowed"

Amend = Callable[[Verdict], Verdict]  # It changes each verdict before the skills are compared.


@dataclass(frozen=True, slots=True)
class FoundSkill:
    """Where a skill was found, before it is read."""

    path: str  # as it is shown in messages
    location: Location
    folder_name: str | None = None
    archive: Path | None = None


@dataclass(frozen=True, slots=True)
class Checked:
    """A skill with its verdict, and with its references to files outside its own folder."""

    found: FoundSkill
    verdict: Verdict
    links: tuple[FileReference, ...] = ()

    @property
    def path(self) -> str:
        return self.found.path

    def with_problems(self, *problems: Problem) -> "Checked":
        return replace(self, verdict=self.verdict.with_problems(problems))


def check_paths(
    paths: Sequence[Path], *, scan: bool = True, keep_content: bool = False, amend: Amend | None = None
) -> list[Checked]:
    with ExitStack() as unpacked:
        by_place: dict[Path, FoundSkill] = {}
        for path in paths:
            for found in _find(path, unpacked):
                by_place.setdefault(found.location.path, found)
        return check_found(list(by_place.values()), scan=scan, keep_content=keep_content, amend=amend)


def check_found(
    skills: Sequence[FoundSkill], *, scan: bool, keep_content: bool, amend: Amend | None = None
) -> list[Checked]:
    checked = [_check(found, scan, keep_content) for found in progress(skills, "Checking", len(skills))]
    if amend:
        checked = [replace(skill, verdict=amend(skill.verdict)) for skill in checked]
    return _note_duplicates(list(_note_missing_siblings(checked)))


def find_in_folder(folder: Path, *, within: Path | None = None) -> list[FoundSkill]:
    return [
        FoundSkill(
            str(folder / location.folder), location, Path(os.path.abspath(folder / location.folder)).name
        )
        for location in locate(folder, within=within)
    ]


def _find(path: Path, unpacked: ExitStack) -> list[FoundSkill]:
    try:
        if os.path.isdir(path):
            found = find_in_folder(path)
        elif not os.path.isfile(path):
            raise PackageError("not-found", "there is no such folder or archive. Check the path.")
        elif is_skill_md(path.name):
            found = find_in_folder(path.parent)
        else:
            found = _find_in_archive(path, unpacked.enter_context(open_archive(path)))
        if not found:
            raise PackageError(
                "missing-skill-md", f"there is no {SKILL_MD} in it. Check the path, or add one."
            )
    except PackageError as error:
        return [FoundSkill(str(path), Location(".", path.absolute(), error.problem))]
    return found


def _find_in_archive(archive: Path, folder: Path) -> list[FoundSkill]:
    locations = locate(folder)
    # The folder around a lone skill often has a generated name, so it is not compared with the skill's.
    if len(locations) == 1:
        return [FoundSkill(str(archive), locations[0], None, archive)]
    return [FoundSkill(str(archive / place.folder), place, place.path.name, archive) for place in locations]


def _check(found: FoundSkill, scan: bool, keep_content: bool) -> Checked:
    candidate = replace(read_skill(found.location), folder_name=found.folder_name)
    archive_name = found.archive.name.partition(".")[0] if found.archive else None
    verdict = judge(candidate.or_named(found.folder_name or archive_name), scan=scan)
    if verdict.reason != "InvalidPackage":
        verdict = verdict.with_problems(verdict.hints)
    links = tuple(outward_links(verdict.files))
    if not keep_content:
        verdict = replace(verdict, files=tuple(replace(file, data=b"") for file in verdict.files))
    return Checked(found, verdict, links)


def _note_missing_siblings(checked: Sequence[Checked]) -> Iterator[Checked]:
    admitted = {name for c in checked if c.verdict.ok for name in (c.verdict.name, c.found.folder_name)}
    seen = {c.found.location.path for c in checked}
    for skill in checked:
        problems = []
        for link in skill.links:
            if sibling := sibling_of(link):
                beside = skill.found.location.path.parent / sibling
                if sibling in admitted or (beside not in seen and os.path.isfile(beside / SKILL_MD)):
                    continue
                message = (
                    f"it refers to {quoted(sibling)}, which is not present as a skill. Install that too."
                )
            else:
                message = (
                    f"it refers to {quoted(link.target)}, which no sandbox will hold. Copy it into the skill."
                )
            problems.append(Problem("missing-sibling", message, link.file, link.line))
        yield skill.with_problems(*problems)


def _note_duplicates(checked: list[Checked]) -> list[Checked]:
    """A duplicate name is only a warning, as the skills may be meant for different installs or owners."""
    by_name = defaultdict(list)
    for index, skill in enumerate(checked):
        if skill.verdict.ok:
            by_name[skill.verdict.name].append(index)
    for name, (first, *others) in by_name.items():
        for other in others:
            message = (
                f"duplicate name {name!r}: {checked[other].path} is shadowed by {checked[first].path}, "
                "which comes first. Rename or exclude one."
            )
            checked[other] = checked[other].with_problems(Problem(SHADOWED, message, SKILL_MD))
            if other == others[0]:
                checked[first] = checked[first].with_problems(Problem("duplicate-name", message, SKILL_MD))
    return checked
