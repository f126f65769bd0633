"""Reads one script for needs."""

from collections.abc import Iterable

from skillberth.needs import hosts, imports, maps, programs, writes
from skillberth.needs.evidence import Basis, Evidence
from skillberth.needs.install_lines import read_install_lines
from skillberth.scan.decoding import Language

JAVASCRIPT = (Language.JAVASCRIPT, Language.TYPESCRIPT, Language.TSX)
_INTERPRETERS = {"rb": "ruby", "php": "php", "r": "Rscript", "lua": "lua", "zsh": "zsh"}
_PLATFORM_MODULES = {
    "macos": {"AppKit", "Foundation", "Quartz", "objc", "mlx", "mlx_whisper", "mlx_lm"},
    "windows": {"winreg", "msvcrt", "win32api", "win32com", "win32con", "win32gui", "pythoncom", "pywinauto"},
}


def read_script(
    path: str, text: str, language: Language, evidence: Evidence, *, own_modules: set[str], is_declared: bool
) -> None:
    """`is_declared` says that the script lists its packages itself, so its imports add nothing."""
    read_install_lines(text, Basis.MENTIONED, evidence)
    if interpreter := _INTERPRETERS.get(path.rpartition(".")[2].lower()):
        evidence.add_program(interpreter, Basis.USED)
    if language is Language.PYTHON:
        code = imports.python_code(text)
        _add_python_imports(path, code, evidence, own_modules, is_declared)
        _add_programs(programs.in_code(code), code, evidence)
    elif language in JAVASCRIPT:
        code = imports.javascript_code(text)
        for package in imports.javascript_imports(code):
            evidence.add_import("npm", package, Basis.USED)
        _add_programs((*programs.in_code(code), *_runtimes(text, code)), code, evidence)
    elif language is Language.SHELL:
        code = "\n".join(line for line in text.split("\n") if not line.lstrip().startswith("#"))
        _add_programs(programs.in_shell(text), code, evidence)
        evidence.hosts |= dict.fromkeys(hosts.in_commands(code))
        # Shell scripts often hold Python, in a here-document too.
        in_document = imports.python_imports(code) if "python" in code else ()
        for module in (*in_document, *imports.python_imports_in_commands(code)):
            if module.partition(".")[0] not in own_modules:
                evidence.add_import("python", module, Basis.SHOWN)
    else:
        return
    evidence.hosts |= dict.fromkeys(hosts.in_code(code))
    family = "javascript" if language in JAVASCRIPT else language.value
    evidence.writable = evidence.writable or writes.in_script(code, family)


def _add_python_imports(
    path: str, code: str, evidence: Evidence, own_modules: set[str], is_declared: bool
) -> None:
    stem = path.rpartition("/")[2].removesuffix(".py")
    for module in imports.python_imports(code):
        top = module.partition(".")[0]
        if platform := next((name for name, known in _PLATFORM_MODULES.items() if top in known), None):
            if not programs.checks_the_platform(code):
                evidence.platforms.add(platform)
        # A script that is named after the package that it wraps does not import itself.
        elif not is_declared and (top not in own_modules or (top == stem and maps.suppliers("python", top))):
            evidence.add_import("python", module, Basis.USED)


def _add_programs(found: Iterable[str], code: str, evidence: Evidence) -> None:
    for program in dict.fromkeys(found):
        platform = maps.platform_of(program)
        if platform is None:
            evidence.add_program(program, Basis.USED)
        elif platform == "docker" or not programs.checks_the_platform(code):
            evidence.platforms.add(platform)


def _runtimes(text: str, code: str) -> Iterable[str]:
    shebang = text.partition("\n")[0][:200] if text.startswith("#!") else ""
    if " bun" in shebang or "/bun" in shebang or any(cue in code for cue in ("Bun.", '"bun:', "'bun:")):
        yield "bun"
    elif "deno" in shebang or "Deno." in code:
        yield "deno"
