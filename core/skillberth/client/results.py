"""What calls to a sandbox return."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, slots=True)
class CommandResult:
    stdout: str
    stderr: str
    exit_code: int | None
    status: str = "completed"  # or timed_out, or killed
    truncated: bool = False
    notice: str | None = None  # why the sandbox was restarted or replaced; given once


@dataclass(frozen=True, slots=True)
class Output:
    """A piece of a running command's output."""

    stream: Literal["stdout", "stderr"]
    text: str


@dataclass(frozen=True, slots=True)
class FileInfo:
    name: str
    path: str
    is_directory: bool
    size: int | None = None
    modified_time: str | None = None


@dataclass(frozen=True, slots=True)
class Match:
    file: str
    line_number: int
    line: str


@dataclass(frozen=True, slots=True)
class Matches:
    matches: tuple[Match, ...]
    truncated: bool
