"""The asynchronous Python client of the provisioner. docs/provisioner.md is its manual."""

from skillberth.client._errors import ProvisionerError, SandboxGoneError
from skillberth.client._provisioner import Provisioner
from skillberth.client._results import CommandResult, FileInfo, Match, Matches, Output
from skillberth.client._sandbox import Sandbox

__all__ = [
    "CommandResult",
    "FileInfo",
    "Match",
    "Matches",
    "Output",
    "Provisioner",
    "ProvisionerError",
    "Sandbox",
    "SandboxGoneError",
]
