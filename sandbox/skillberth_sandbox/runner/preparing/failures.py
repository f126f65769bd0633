"""Why an install failed, and the words that tell a user the cause and the fix."""

from __future__ import annotations

import enum
import re
from collections.abc import Sequence
from typing import NamedTuple

from ..limit_errors import DISK_ADVICE, DISK_ERRORS, MEMORY_ADVICE, explain

_LONGEST_QUOTE = 400
_LOGIN = re.compile(r"(?<=://)[^/\s]*@")
_ERROR_LINE = re.compile(r"^\W*(?:npm )?(?:error|critical)\b|^\s*\u00d7", re.IGNORECASE)
_PREFIX = re.compile(r"^\W*(?:npm error|(?:error|critical):?(?:\s+libmamba)?)?\W*")
_NOISE = re.compile(r"A complete log|^npm (?:http|warn|notice)")


class Cause(enum.Enum):
    """Each value says what happened and what to do. `{tool}` and `{mirror}` are the installer's."""

    NO_TOOL = "The sandbox's image has no {tool}. Ask an admin to add it, or to build the packages in."
    NO_ROUTE = (
        "The sandbox has no route to the package registry. Ask an admin to set packageMirrors.{mirror}, to "
        "open the SandboxProfile's egress, or to build an image with `skillberth check --format dockerfile`."
    )
    UNTRUSTED = "The package registry's certificate is not trusted. Ask an admin to add its CA to caBundle."
    REFUSED = "The package registry refused the request. Ask an admin to check packageMirrors.{mirror}."
    NO_VERSION = (
        "The registry has no such package or version, or none that fits the skill's other packages. "
        "Install another version, or ask an admin to correct the Skill's overrides.needs."
    )
    NO_DISK = f"The sandbox's disk has too little room. {DISK_ADVICE}"
    NO_MEMORY = f"The sandbox ran out of memory. {MEMORY_ADVICE}"
    INTERRUPTED = "The install was interrupted. The next command tries again."
    TOO_SLOW = "The install took too long. Install it with a command of its own, and a long timeout."
    OTHER = "{tool} failed. Install it by hand to see why, or ask an admin to correct overrides.needs."


# These concern every package, so it would not help to try again with fewer.
OF_ALL_PACKAGES = (Cause.NO_TOOL, Cause.NO_ROUTE, Cause.UNTRUSTED, Cause.INTERRUPTED, Cause.TOO_SLOW)
# Time or a change in the sandbox can cure these.
TEMPORARY = (Cause.NO_ROUTE, Cause.REFUSED, Cause.NO_DISK, Cause.NO_MEMORY, Cause.INTERRUPTED)

_SIGNS = (
    (Cause.NO_DISK, r"No space left on device|ENOSPC|quota exceeded"),
    # An install script that fails to download something says nothing about the registry.
    (Cause.OTHER, r"Failed to build|npm error command failed"),
    (Cause.UNTRUSTED, r"invalid peer certificate|unable to (?:get local|verify)|SSL certificate|self.signed"),
    (
        Cause.NO_ROUTE,
        r"dns error|error sending request|tunnel error|[Nn]etwork (?:connectivity is|was) disabled|timed out"
        r"|code (?:ECONN\w+|ENOTFOUND|EAI_AGAIN|E\w+UNREACH|\w*TIME\w*OUT|FETCH_ERROR|ENOTCACHED)"
        r"|Download error \((?:5|6|7|28|56)\)",
    ),
    (
        Cause.REFUSED,
        r"\b40[13] (?:Unauthorized|Forbidden)|code E(?:40[13]|5\d\d)|server error \(5|not loaded",
    ),
    (Cause.NO_VERSION, r"No solution found|code (?:E404|ETARGET|ERESOLVE)|Could not solve"),
)


class Failure(NamedTuple):
    cause: Cause
    quote: str = ""  # This is what the tool said.


def diagnose(output: Sequence[str]) -> Failure:
    """Reads the last lines of a tool that has failed."""
    text = "\n".join(output)
    cause = next((cause for cause, sign in _SIGNS if re.search(sign, text)), Cause.OTHER)
    lines = [line for line in output if not _NOISE.search(line)]
    first = next((index for index, line in enumerate(lines) if _ERROR_LINE.search(line)), -3)
    quote = " ".join(" ".join(_PREFIX.sub("", line) for line in lines[first:]).split())
    return Failure(cause, _LOGIN.sub("", quote)[:_LONGEST_QUOTE])


def from_system_error(error: OSError) -> Failure:
    """For an error that the runner met itself, while it readied or read an installer's folder."""
    return Failure(Cause.NO_DISK) if error.errno in DISK_ERRORS else Failure(Cause.OTHER, str(explain(error)))


def describe(failure: Failure, skill: str, requirements: Sequence[str], tool: str, mirror: str) -> str:
    advice = failure.cause.value.format(tool=tool, mirror=mirror)
    quote = f" {tool} said: {failure.quote}" if failure.quote else ""
    return f"Could not install {', '.join(requirements)} for the skill {skill}. {advice}{quote}"
