"""Paths in the sandbox."""

import posixpath

from skillberth.protocol import SKILLS_ROOT, USER_DATA_ROOT

WORKSPACE = f"{USER_DATA_ROOT}/workspace"
UPLOADS = f"{USER_DATA_ROOT}/uploads"
OUTPUTS = f"{USER_DATA_ROOT}/outputs"


def absolute(path: str) -> str:
    return "/" + posixpath.normpath(posixpath.join(WORKSPACE, path)).lstrip("/")


def skill_folder(path: str) -> str | None:
    """The folder of a SKILL.md below the skills root. None for any other file."""
    folder, name = posixpath.split(absolute(path))
    return folder if name.lower() == "skill.md" and folder.startswith(f"{SKILLS_ROOT}/") else None
