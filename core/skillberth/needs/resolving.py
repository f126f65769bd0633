"""Weighs the evidence, and gives each import and program its package or reports it as unknown."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from skillberth.needs import imports, maps
from skillberth.needs.evidence import Basis, Evidence, Import
from skillberth.needs.model import MAX_ENTRIES, MAX_LENGTH, Kind, Needs, mark
from skillberth.needs.requirements import PROGRAM_PATTERN, Language, extras_of, is_safe, name_of, with_extras

_PROGRAM = re.compile(PROGRAM_PATTERN)
_SHOWABLE = re.compile(r"[\w@][\w@/.+-]{0,99}", re.ASCII)


@dataclass(slots=True)
class _Wanted:
    entry: str
    basis: Basis


def resolve(evidence: Evidence) -> tuple[Needs, bool]:
    """The needs, and whether a list had to be cut at its limit."""
    return _Resolver(evidence).needs()


def unresolved_imports(evidence: Evidence) -> bool:
    """Whether a script imports something that neither the maps nor the skill's words so far explain."""
    return bool(_Resolver(evidence).unknown)


class _Resolver:
    def __init__(self, evidence: Evidence) -> None:
        self._evidence = evidence
        self._packages: dict[Language, dict[str, _Wanted]] = {"python": {}, "npm": {}}
        self.unknown: dict[str, None] = {}
        for language, requirement, basis in sorted(evidence.named, key=lambda named: -named.basis):
            self._add(language, requirement, basis)
        for found in evidence.imports:
            if found.language == "npm" or not imports.is_standard(found.module):
                self._import(found)

    def needs(self) -> tuple[Needs, bool]:
        evidence = self._evidence
        for (language, name), basis in evidence.elsewhere.items():
            if basis >= Basis.USED and (language, name) not in evidence.own and not self._has(language, name):
                self._report(language, name)
        kinds: dict[Kind, list[_Wanted]] = {
            "python": _firmest_first(self._packages["python"].values()),
            "npm": _firmest_first(self._packages["npm"].values()),
            "programs": _firmest_first(self._programs()),
        }
        kept = {kind: wanted[:MAX_ENTRIES] for kind, wanted in kinds.items()}
        marked = [(kind, wanted) for kind, entries in kept.items() for wanted in entries]
        hosts = [host for host in {**evidence.hosts, **self._implied("hosts")} if len(host) <= MAX_LENGTH]
        needs = Needs(
            python=_listed(wanted.entry for wanted in kept["python"]),
            npm=_listed(wanted.entry for wanted in kept["npm"]),
            programs=_listed(wanted.entry for wanted in kept["programs"]),
            # A skill that names a key may pass that one to its client, in place of the client's default.
            keys=_listed(evidence.keys or self._implied("keys")),
            hosts=_listed(hosts),
            writable=evidence.writable,
            platforms=_listed(evidence.platforms),
            inferred=tuple(sorted(mark(kind, w.entry) for kind, w in marked if w.basis < Basis.DECLARED)),
            optional=tuple(sorted(mark(kind, w.entry) for kind, w in marked if _is_optional(kind, w))),
            unknown=_listed(self.unknown),
        )
        return needs, max(map(len, (*kinds.values(), evidence.keys, hosts))) > MAX_ENTRIES

    def _has(self, language: Language, name: str) -> bool:
        return name in self._packages[language] and self._packages[language][name].basis > Basis.MENTIONED

    def _report(self, kind: Kind, name: str) -> None:
        if _SHOWABLE.fullmatch(name):
            self.unknown[mark(kind, name)] = None

    def _add(self, language: Language, requirement: str, basis: Basis) -> None:
        """Firmer words come first, and keep their versions. Equally firm ones add their extras."""
        name = name_of(language, requirement)
        elsewhere = self._evidence.elsewhere.get((language, name))
        is_elsewhere = elsewhere is not None and elsewhere >= basis and name not in maps.curated(language)
        if is_elsewhere or (language, name) in self._evidence.own or not is_safe(language, requirement):
            return
        # Authors list modules such as sqlite3 too. A project of that name is a stranger's, or obsolete.
        if language == "python" and (imports.is_standard(name) or maps.is_for_another_system(name)):
            return
        extras = extras_of(requirement)
        if extras and basis < Basis.DECLARED:
            extras = [extra for extra in extras if not maps.is_large_extra(extra)]
            requirement = with_extras(requirement, extras)
        wanted = self._packages[language].setdefault(name, _Wanted(requirement, basis))
        if extras and wanted.basis == basis > Basis.MENTIONED:
            merged = with_extras(wanted.entry, [*extras_of(wanted.entry), *extras])
            wanted.entry = merged if len(merged) <= MAX_LENGTH else wanted.entry

    def _import(self, found: Import) -> None:
        language, module, basis = found
        suppliers = maps.suppliers(language, module)
        top = module.partition(".")[0] if language == "python" else module
        names = [name_of(language, supplier) for supplier in suppliers] or _spellings(language, module)
        if named := [self._packages[language][name] for name in names if name in self._packages[language]]:
            wanted = max(named, key=lambda each: each.basis)
            wanted.basis = max(wanted.basis, basis)
        elif suppliers:
            self._add(language, suppliers[0], basis)
        elif basis >= Basis.USED and (language, name_of(language, top)) not in self._evidence.own:
            self._report(language, module if top in ("google", "azure") else top)

    def _implied(self, what: maps.Implied) -> dict[str, Basis]:
        return {
            found: min(wanted.basis, Basis.USED)
            for language, packages in self._packages.items()
            for name, wanted in packages.items()
            if wanted.basis >= Basis.USED and (found := maps.implied(language, name, what))
        }

    def _programs(self) -> Iterator[_Wanted]:
        programs = self._implied("programs")
        for program, basis in self._evidence.programs.items():
            programs[program] = max(basis, programs.get(program, basis))
        for program, basis in programs.items():
            if len(program) > MAX_LENGTH or not _PROGRAM.fullmatch(program) or maps.is_never_listed(program):
                continue
            package = maps.program_package(program)
            if package and package.installer != "conda" and self._has(package.installer, package.requirement):
                continue  # The skill's own requirement brings it, and two would clash over its version.
            if maps.is_known_program(program) or self._is_supplied(program):
                yield _Wanted(program, basis)
            elif basis >= Basis.USED:
                self._report("programs", program)
                yield _Wanted(program, basis)

    def _is_supplied(self, program: str) -> bool:
        """A package that the skill names is taken to bring the program of the same name."""
        if program in self._evidence.supplied:
            return True
        return self._has("python", name_of("python", program)) or any(
            name.rpartition("/")[2] == program and self._has("npm", name) for name in self._packages["npm"]
        )


def _spellings(language: Language, module: str) -> list[str]:
    """The names under which the skill may have stated the package of an import that the maps lack."""
    if language == "npm":
        return [module]
    parts = [name_of("python", part) for part in module.split(".")[:4]]
    top = parts[0]
    dotted = ["-".join(parts[:length]) for length in range(len(parts), 0, -1)]
    return [*dotted, f"python-{top}", f"py{top}", f"{top}-py", f"{top}-python", f"{top}-sdk"]


def _is_optional(kind: Kind, wanted: _Wanted) -> bool:
    if kind != "programs":
        return maps.is_large(kind, wanted.entry)
    if not (package := maps.program_package(wanted.entry)):
        return False
    is_example = wanted.basis < Basis.USED and package.requirement in maps.words("large", "toolchains")
    return is_example or maps.is_large(package.installer, package.requirement)


def _firmest_first(wanted: Iterable[_Wanted]) -> list[_Wanted]:
    return sorted((each for each in wanted if each.basis > Basis.MENTIONED), key=lambda each: -each.basis)


def _listed(entries: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(list(entries)[:MAX_ENTRIES], key=str.lower))
