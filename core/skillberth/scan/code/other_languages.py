"""Perl, Ruby, PHP and PowerShell have no parser here, so only their best-known one-liners are caught."""

import re

from skillberth.scan.code import rules
from skillberth.scan.code.effects import Effects
from skillberth.scan.code.flow import UNKNOWN, Value
from skillberth.scan.code.rules import Harm
from skillberth.scan.decoding import Language

_EVALUATES = re.compile(r"(?i)\b(?:eval|iex|invoke-expression)\b")
_DOWNLOADS = re.compile(
    r"(?i)downloadstring|\b(?:iwr|irm|invoke-webrequest|invoke-restmethod)\b|Net::HTTP|URI\.open"
)
_DECODES = re.compile(r"(?i)frombase64string|base64_decode|decode_base64|decode64")
_SOCKET = re.compile(r"(?i)\bfsockopen\b|TCPSocket|Sockets\.TCPClient|IO::Socket|\bsockaddr_in\b")
_SHELL = re.compile(r"(?i)/bin/(?:ba)?sh\b|[\"'](?:ba)?sh[\"' ]|\biex\b|IO\.popen")
_COMMENT = re.compile(r"\s*(?:#|//|rem\b|write-|echo\b|print|puts\b)", re.IGNORECASE)


def read_other(effects: Effects, code: str, _: Language) -> Value:
    if not effects.nesting:
        effects.warn(rules.UNSUPPORTED_LANGUAGE)
    has_socket = _SOCKET.search(code) is not None
    for number, line in enumerate(code.split("\n"), 1):
        if _COMMENT.match(line):
            continue
        effects.at(number)
        if has_socket and _SHELL.search(line):
            effects.harm(Harm.REVERSE_SHELL)
        elif _EVALUATES.search(line):
            if _DOWNLOADS.search(line):
                effects.harm(Harm.DOWNLOADED_EXEC)
            elif _DECODES.search(line):
                effects.harm(Harm.DECODED_EXEC)
    return UNKNOWN
