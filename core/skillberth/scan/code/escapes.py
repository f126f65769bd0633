"""Backslash escapes, as JavaScript strings, `$'…'` and `printf` have them."""

import re

_ESCAPE = re.compile(
    r"\\(?:x([0-9a-fA-F]{1,2})|u([0-9a-fA-F]{4})|u\{([0-9a-fA-F]{1,5})\}|([0-7]{1,3})|(.))", re.DOTALL
)
_CONTROLS = {"n": "\n", "t": "\t", "r": "\r", "\n": ""}


def unescape(text: str) -> str:
    return _ESCAPE.sub(_character, text) if "\\" in text else text


def _character(match: re.Match[str]) -> str:
    if match[5] is not None:
        return _CONTROLS.get(match[5], match[5])
    return chr(int(match[4], 8) if match[4] else int(match[1] or match[2] or match[3], 16))
