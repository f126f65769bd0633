"""The option --secret of `chat` and `exec`. It takes names, so that no value is in a command line."""

import os
from collections.abc import Sequence

from skillberth.errors import SkillberthError


def from_environment(names: Sequence[str]) -> dict[str, str]:
    if missing := [name for name in names if name not in os.environ]:
        shown = ", ".join(name.partition("=")[0] for name in missing)  # NAME=VALUE must not show its value.
        raise SkillberthError(f"--secret takes the name of an exported variable; export {shown} first")
    return {name: os.environ[name] for name in names}
