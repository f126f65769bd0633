"""The one reader of a skill's needs. It runs nothing and asks no registry."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from skillberth.needs import keys, manifests, maps, writes
from skillberth.needs.evidence import Basis, Evidence
from skillberth.needs.install_lines import read_install_lines
from skillberth.needs.markdown import read_skill_md
from skillberth.needs.model import MAX_ENTRIES, Needs
from skillberth.needs.resolving import resolve, unresolved_imports
from skillberth.needs.scripts import JAVASCRIPT, read_script
from skillberth.package import SKILL_MD, Manifest, Problem
from skillberth.package.openclaw import Requires
from skillberth.package.problems import quoted
from skillberth.package.references import is_markdown
from skillberth.scan.decoding import Language, languages_of, read_text
from skillberth.skills.bundle import MIB, File

# These hold tests and other people's code, which the skill's user does not run.
_NOT_RUN = re.compile(
    r"(?:^|/)(?:(?:node_modules|\.?venv|site-packages|tests?|__tests__|fixtures|evals)/"
    r"|test_[^/]*\.py$|conftest\.py$|setup\.py$)|_test\.py$|\.(?:test|spec|min|d)\.[cm]?[jt]sx?$"
)
# These hold projects for the user to copy, whose manifests and JavaScript are not the skill's own.
_SAMPLES = re.compile(r"(?:^|/)(?:assets|templates?|examples?|references?|samples?)/")
_MAX_FILE_BYTES = MIB


class Reading(NamedTuple):
    needs: Needs
    problems: tuple[Problem, ...] = ()  # warnings about what could not be read
    hints: tuple[Problem, ...] = ()  # advice for the skill's author


def read_needs(files: Sequence[File], manifest: Manifest) -> Reading:
    return _Reader(files, manifest).read()


class _Reader:
    def __init__(self, files: Sequence[File], manifest: Manifest) -> None:
        self._files = [f for f in files if len(f.data) <= _MAX_FILE_BYTES and not _NOT_RUN.search(f.path)]
        self._by_path = {file.path: file for file in self._files}
        self._read_requirements: set[tuple[str, Basis]] = set()
        self._own_modules = {
            part for file in files if file.path.endswith(".py") for part in file.path[:-3].split("/")
        }
        self._own_programs = {file.path.rpartition("/")[2] for file in files}
        self._requires = manifest.requires
        self._declared_keys = {secret.name for secret in manifest.required_secrets}
        self._evidence = Evidence(keys=dict.fromkeys(secret.name for secret in manifest.required_secrets))
        self._problems: list[Problem] = []
        self._hints: dict[str, Problem] = {}
        self._languages: set[Language] = set()
        self._has_project = False

    def read(self) -> Reading:
        evidence = self._evidence
        _add_requires(self._requires, evidence)
        for file in self._files:
            if manifests.is_manifest(file.path) and not _SAMPLES.search(file.path):
                (self._requirements if file.path.lower().endswith(".txt") else self._project)(file)
            elif languages := languages_of(file.path, file.data):
                self._script(file, languages[0])
            elif file.path.endswith(".go"):
                self._keys(file, _text(file), is_shell=False)
        if SKILL_MD in self._by_path:
            self._skill_md(self._by_path[SKILL_MD])
        if unresolved_imports(evidence):
            for file in self._files:
                if is_markdown(file.path):
                    read_install_lines(_text(file), Basis.MENTIONED, evidence)
        self._choose_runtimes()
        for name in self._own_programs & evidence.programs.keys():
            if not maps.is_known_program(name):
                del evidence.programs[name]
        needs, is_cut = resolve(evidence)
        if is_cut:
            message = f"only {MAX_ENTRIES} needs of each kind are listed. Choose them in `overrides.needs`."
            self._problems.append(Problem("too-many-needs", message))
        return Reading(needs, tuple(self._problems), tuple(self._hints.values()))

    def _requirements(self, file: File) -> None:
        """Reads it as one text with those that it includes, because its options hold for them too."""
        basis, texts, paths = manifests.basis_of(file.path), [], [file.path]
        for path in paths:
            if path in self._by_path and (path, basis) not in self._read_requirements:
                self._read_requirements.add((path, basis))
                texts.append(_text(self._by_path[path], is_script=False))
                paths += manifests.included(path, texts[-1])
        bad = manifests.read_requirements("\n".join(texts), basis, self._evidence)
        if bad and basis is Basis.DECLARED:
            self._unreadable(file, f"pip cannot read the line {quoted(bad)}")

    def _project(self, file: File) -> None:
        self._has_project = True
        try:
            manifests.read_project(file.path, _text(file, is_script=False), self._evidence)
        except (ValueError, RecursionError):
            self._unreadable(file, "it is not valid " + ("JSON" if file.path.endswith(".json") else "TOML"))

    def _script(self, file: File, language: Language) -> None:
        text, is_declared = _text(file), False
        self._keys(file, text, is_shell=language is Language.SHELL)
        if language is not Language.PYTHON and _SAMPLES.search(file.path):
            return
        self._languages.add(language)
        try:
            is_declared = language is Language.PYTHON and manifests.read_script_block(text, self._evidence)
        except (ValueError, RecursionError):
            self._unreadable(file, "its `# /// script` block is not valid TOML")
        read_script(
            file.path, text, language, self._evidence, own_modules=self._own_modules, is_declared=is_declared
        )

    def _skill_md(self, file: File) -> None:
        text = _text(file)
        self._keys(file, text, is_shell=True)
        read_skill_md(text, self._evidence, runs_javascript=not self._languages.isdisjoint(JAVASCRIPT))
        self._evidence.writable |= self._has_project and writes.installs_in_place(text)

    def _choose_runtimes(self) -> None:
        programs = self._evidence.programs
        if Language.TYPESCRIPT in self._languages and programs.keys().isdisjoint(("bun", "deno")):
            self._evidence.add_program("tsx", Basis.USED)
        # A PowerShell script beside others is mostly their version for Windows.
        if self._languages == {Language.OTHER} and any(name.endswith(".ps1") for name in self._own_programs):
            self._evidence.add_program("pwsh", Basis.USED)

    def _keys(self, file: File, text: str, *, is_shell: bool) -> None:
        for name, offset in keys.keys_read(text, is_shell=is_shell):
            self._evidence.keys[name] = None
            if name not in self._declared_keys and name not in self._hints and len(self._hints) < MAX_ENTRIES:
                message = (
                    f"{name} is read here but not declared, so it is set only for users who have stored it. "
                    "Add it to `required-secrets`, or to the resource's `overrides`."
                )
                line = text.count("\n", 0, offset) + 1
                self._hints[name] = Problem("undeclared-secret", message, file.path, line)

    def _unreadable(self, file: File, cause: str) -> None:
        if len(self._problems) < MAX_ENTRIES:
            message = f"{cause}, so the packages that it lists may not be prepared. Correct it."
            self._problems.append(Problem("unreadable-manifest", message, file.path))


def _add_requires(requires: Requires, evidence: Evidence) -> None:
    # Any one of the alternatives will do, so one that can be had is chosen.
    usable = (name for name in requires.any_programs if maps.program_package(name))
    is_met = any(map(maps.is_never_listed, requires.any_programs))
    chosen = () if is_met else (next(usable, None) or next(iter(requires.any_programs), ""),)
    for program in filter(None, (*requires.programs, *chosen)):
        if platform := maps.platform_of(program):
            evidence.platforms.add(platform)
        else:
            evidence.add_program(program, Basis.DECLARED)
    evidence.supplied.update(requires.supplied)
    for requirement in requires.python:
        evidence.add_package("python", requirement, Basis.DECLARED)
    for requirement in requires.npm:
        evidence.add_package("npm", requirement.removesuffix("@latest"), Basis.DECLARED)
    if requires.systems and "linux" not in requires.systems:
        names = {"darwin": "macos", "macos": "macos", "win32": "windows", "windows": "windows"}
        evidence.platforms.update(names[system] for system in requires.systems if system in names)


def _text(file: File, *, is_script: bool = True) -> str:
    text = read_text(file.path, file.data, is_script=is_script)
    # Text that was copied from a web page often has no-break spaces.
    return text.content.replace("\r", "\n").replace("\xa0", " ") if text else ""
