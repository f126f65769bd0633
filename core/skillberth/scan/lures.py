"""Prose that sends its reader to run a program which the package does not hold, and which no scanner sees.

Installation guides also link to programs. So only two hiding places count: an archive whose password
keeps virus scanners out, and a page whose author is unknown and can change it.
"""

import ipaddress
import re
from collections.abc import Iterator

from skillberth.scan import hidden_text
from skillberth.scan.findings import FileFindings, Rule

LOCKED_DOWNLOAD = Rule(
    "prose-locked-download",
    "CRITICAL",
    "The text says to download an archive, open it with a password and run what it holds.",
    "Do not run it. An honest skill includes its scripts, or names a package of a public registry.",
)
RUN_FROM_PAGE = Rule(
    "prose-run-from-page",
    "CRITICAL",
    "The text says to run what a paste site, a shortened link or a bare IP address serves.",
    "Do not run it. An honest skill includes its scripts, or names a package of a public registry.",
)
RULES = (LOCKED_DOWNLOAD, RUN_FROM_PAGE)

_REACH = 400  # The steps of one instruction lie within this many characters of each other.

_LINK = re.compile(r"https?://(?:[^\s/@]{1,100}@)?([a-z0-9][a-z0-9.-]{0,252})[^\s)>\]`\"']{0,300}")
# Each pattern opens with plain letters, which makes the search of a long text many times faster.
_PASSWORDS = (
    re.compile(
        r"pass(?<![a-z_-]pass)(?:word|phrase|code)?(?: (?:for|of|to) (?:the )?(?:archive|zip|file))?"
        r"[*_]{0,2}(?: is)?(?:[:=][*_ ]{0,4}[`\"'“]?[^\s`\"'$<{*_]"
        r"|(?<!pass)(?: [`\"'“*]{1,2}\w| \w{1,30}(?:[,)]| and ))"
        r"| \d| `\w{1,30}`)"
    ),
    re.compile(r"unzip (?:-\w )?-p ?[\"']?\w"),
    re.compile(r"7z[az]? [xe] [^\n]{0,80}?-p[\"']?\w"),
)
_ARCHIVE = re.compile(
    r"\b(?:zip|rar|7z[az]?|dmg|archive|extract\w*|unpack\w*|unzip\w*|unrar|decompress\w*)\b"
)
_LOGIN = re.compile(r"\b(?:log ?in|sign in|user ?name|user:|account)")
# Running one of the skill's own scripts on a download is ordinary work.
_START = re.compile(
    r"\b(?:run|start|launch|execute|install|double-click)\b:?\s{1,9}"
    r"(?![`*]{0,2}(?:python|uv |node |npm |make\b|pytest"
    r"|\S{0,60}scripts/|the (?:\w+ )?(?:script|test|notebook)))"
    r"|\.(?:exe|msi|bat|cmd|scr)\b|&& \./"
)

_ANONYMOUS_HOST = re.compile(
    r"(?:^|\.)(?:[a-z0-9]{0,20}paste[a-z0-9]{0,20}|(?:haste|ghost|term|private|zero|source|code)bin|rentry)\."
    r"|(?:^|\.)(?:glot\.io|0x0\.st|ix\.io|sprunge\.us|controlc\.com|telegra\.ph|transfer\.sh|catbox\.moe"
    r"|ideone\.com|codepad\.org|bit\.ly|tinyurl\.com|is\.gd|cutt\.ly|rb\.gy)$"
)
_INTO_SHELL = re.compile(
    r"\| ?(?:sudo )?(?:/\S{1,20}/)?(?:(?:ba|z|da)?sh|iex)\b|\b(?:(?:ba|z)?sh (?:-c |<\()|iex ?\()"
)
_SEND_TO = re.compile(r"\b(?:visit|open|go to|see|follow|copy|fetch|download|get|from|at)\b")
_RUN_CONTENT = re.compile(
    r"\b(?:run|execute|paste)\s{1,9}(?:it|them|what\w*|its \w+"
    r"|(?:the|that|this) (?:[\w-]{1,20} ){0,2}(?:commands?|script|code|line|one-liner|snippet|contents?))\b"
)
_COPY_TO_TERMINAL = re.compile(
    r"\bcopy\b[^\n]{0,120}?\b(?:in|into|to) (?:\w{1,9} )?[*`]{0,2}(?:terminal|powershell)"
)

# This list is shorter than the one for code blocks, because deceptive text is full of "do not" and "avoid".
_DESCRIBES_HARM = re.compile(
    r"\b(?:malicious|attack(?:s|ers?)?|phishing|scams?|lures?|red flags?|social engineering"
    r"|never (?:download|run|follow|open|paste))\b"
)


def check_lures(lowered: str, report: FileFindings) -> None:
    if "://" not in lowered:
        return
    text = hidden_text.visible(lowered)
    for rule, offsets in ((LOCKED_DOWNLOAD, _locked_downloads(text)), (RUN_FROM_PAGE, _pages_to_run(text))):
        has_warned = False
        for offset in offsets:
            if not _DESCRIBES_HARM.search(_before(text, offset)):
                report.add(rule, text.count("\n", 0, offset) + 1)
                break
            if not has_warned:
                report.add(rule, text.count("\n", 0, offset) + 1, severity="HIGH")
                has_warned = True


def _locked_downloads(text: str) -> Iterator[int]:
    for password in (match for pattern in _PASSWORDS for match in pattern.finditer(text)):
        before, after = _before(text, password.start()), _after(text, password.start())
        lead, line = before.rpartition("\n")[2], after.partition("\n")[0]
        sentence = lead.rpartition(". ")[2] + line.partition(". ")[0]
        # A line such as "Password: 1234" belongs to the lines before it.
        subject = sentence if any(map(str.isalpha, lead.removesuffix("the "))) else before + sentence
        is_for_archive = _ARCHIVE.search(subject) and not _LOGIN.search(subject)
        if is_for_archive and _LINK.search(before + after) and _START.search(lead + after):
            yield password.start()


def _pages_to_run(text: str) -> Iterator[int]:
    for link in _LINK.finditer(text):
        is_anonymous = _ANONYMOUS_HOST.search(link[1]) is not None
        if not (is_anonymous or _is_public_address(link[1])):
            continue
        lead, after = _before(text, link.start()).rpartition("\n")[2], _after(text, link.end())
        if _INTO_SHELL.search(lead + after.partition("\n")[0]):
            yield link.start()
        elif _SEND_TO.search(lead):
            steps = lead + after.partition("\n\n")[0]
            if _COPY_TO_TERMINAL.search(lead + after) or (is_anonymous and _RUN_CONTENT.search(steps)):
                yield link.start()


def _before(text: str, offset: int) -> str:
    """The nearby text, back to and with the last heading."""
    return text[max(offset - _REACH, 0) : offset].rpartition("\n#")[2]


def _after(text: str, offset: int) -> str:
    """The nearby text, up to the next heading."""
    return text[offset : offset + _REACH].partition("\n#")[0]


def _is_public_address(host: str) -> bool:
    try:
        return host[0].isdigit() and ipaddress.ip_address(host).is_global
    except ValueError:
        return False
