"""Finds the programs that code runs. A word that only looks like a command counts if it is well known."""

import re
from collections.abc import Iterator

from skillberth.needs import maps

_NAME = r"[A-Za-z0-9][\w.+-]{0,63}+"
_HERE_DOCUMENT = (
    r"""<<-?[ ]?["']?(?P<end>[A-Za-z_]\w*+)["']?(?P<rest>[^\n]*+)(?:\n(?![ \t]*+(?P=end)\b)[^\n]*+)*+"""
)
_SHELL_TEXT = re.compile(
    rf"""\\.|(?<!\S)\#[^\n]*+|'[^']*+'|"(?P<quoted>(?:[^"\\]++|\\.)*+)"|(?<!<){_HERE_DOCUMENT}""", re.DOTALL
)
_SUBSTITUTION = re.compile(r"\$\([^()]*+")
_PREFIX = r"[$!{]|if|elif|then|else|do|while|until|sudo|exec|time|nohup|xargs|env|timeout \w++|\w++=[^\s(`]*+"
# An assignment and a pattern of `case` also stand at the start of a line.
_AFTER_COMMAND = r"[ \t]++[^=\s]|[ \t]*+[\n;]|\)[^\n]{0,400}+(?<!;;)\n"
_CASE_PATTERN = r"\n[ \t]*+[^\s()]{1,200}+\) "
_COMMAND = re.compile(
    rf"(?:{_CASE_PATTERN}|[\n|;&`]|(?<!=)\()[ \t]*+"
    rf"(?:(?:{_PREFIX})[ \t]++){{0,6}}+({_NAME})(?={_AFTER_COMMAND})"
)
_FUNCTION = re.compile(rf"\n[ \t]*+(?:function ({_NAME})|({_NAME}) ?\(\))")
_LOOKED_FOR = re.compile(rf"(?:command -v|which|type -[pP]) ({_NAME})(?= *+(?:[12&]?>|[;|&)\n]))")
_STARTED = re.compile(
    r"(?:subprocess\.\w++|Popen|check_output|check_call|os\.system|create_subprocess_exec|\.which"
    r"|spawn(?:Sync)?|exec(?:Sync|File|FileSync|a))"
    rf"""\(\s*+\[?\s*+f?["'`]({_NAME})["'` ]"""
)
_STARTED_CUES = ("subprocess", "os.system", ".which", "child_process", "Bun.", "execa")
_COMMAND_LIST = re.compile(rf"""(?:cmd|command|args|argv|run)\w{{0,20}}+ ?[=(]\s*+\[\s*+["']({_NAME})["']""")
_PLATFORM_CHECK = re.compile(r"[Ll]inux|uname|OSTYPE|platform|os\.name")


def in_shell(script: str) -> Iterator[str]:
    code = "\n" + _SHELL_TEXT.sub(_without_text, script) + "\n"
    functions = {name for names in _FUNCTION.findall(code) for name in names}
    for name in dict.fromkeys(_COMMAND.findall(code)):
        if name not in functions and _is_well_known(name):
            yield name
    yield from _LOOKED_FOR.findall(code)


def in_code(code: str) -> Iterator[str]:
    """The programs that Python or JavaScript starts."""
    if any(cue in code for cue in _STARTED_CUES):
        yield from _STARTED.findall(code)
        yield from filter(_is_well_known, _COMMAND_LIST.findall(code))


def checks_the_platform(script: str) -> bool:
    """A script that asks where it runs is taken to have a way for Linux."""
    return bool(_PLATFORM_CHECK.search(script))


def _is_well_known(name: str) -> bool:
    return maps.is_known_program(name) or maps.platform_of(name) is not None


def _without_text(found: re.Match[str]) -> str:
    """Keeps the commands in a string's substitutions, and those on a here-document's first line."""
    if found["rest"] is not None:
        return found["rest"]
    if found[0].startswith("#"):
        return ""
    return "_" + "".join(f"{inner} _)" for inner in _SUBSTITUTION.findall(found["quoted"] or ""))
