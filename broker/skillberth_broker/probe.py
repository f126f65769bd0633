"""Tries this image's CLI, and leaves its version and the broker's features where the operator reads them."""

import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from skillberth import features
from skillberth.errors import SkillberthError
from skillberth_broker.execution.call_folders import CallFolders
from skillberth_broker.execution.folders import make_folder
from skillberth_broker.execution.launcher import Launcher
from skillberth_broker.install import find_command

_SECONDS = 30
_TERMINATION_LOG = "/dev/termination-log"


def probe(command: str, arguments: Sequence[str]) -> None:
    launcher = Launcher(find_command(command))
    line = " ".join([command, *arguments])
    with tempfile.TemporaryDirectory() as root, CallFolders(Path(root)) as folders:
        try:
            with launcher.run(arguments, folders.folder, make_folder(Path(root)), {}, {}) as process:
                output = b"\n".join(process.communicate(timeout=_SECONDS)).decode(errors="replace").strip()
        except subprocess.TimeoutExpired:
            raise SkillberthError(f"`{line}` did not end within {_SECONDS} s") from None
        except OSError as error:
            raise SkillberthError(f"`{line}` could not be started: {error}") from None
    if process.returncode:
        cause = f"`{line}` exited with {process.returncode} (spec.versionArgs sets the arguments)"
        raise SkillberthError(f"{cause}: {output[:500]}")
    version = output.partition("\n")[0][:200]
    sys.stdout.write(f"{version}\n")
    with suppress(OSError), open(_TERMINATION_LOG, "r+", encoding="utf-8") as log:  # It exists only in a Pod.
        log.write(version + features.PROBE_SEPARATOR + " ".join(features.KNOWN))
