"""Puts the packages of a command's skills on Python's path.

The home folder's virtual environment imports a copy of this at start. PYTHONPATH would not do: commands
replace it, and it has one order for all the scripts of a command.
"""

import os
import site
import sys

TYPE_CHECKING = False  # Importing `typing` would slow the start of every script.
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec

_VARIABLE = "SKILLBERTH_PYTHON_PACKAGES"


def _is_pip_changing_packages() -> bool:
    """pip installs for every later command, so it must not count one skill's packages as present."""
    words = getattr(sys, "orig_argv", [*sys.argv, "pip"] if sys.argv[0] == "-m" else sys.argv)
    is_pip = any(os.path.basename(word) in ("pip", "pip3") for word in (*words[:4], words[-1]))
    return is_pip and not {"install", "uninstall"}.isdisjoint(sys.argv)


def _owner(skills: "list[list[str]]") -> "list[str] | None":
    """The skill that holds the script, or else the folder on PYTHONPATH, or else the working folder."""
    script = "" if sys.argv[0].startswith("-") else sys.argv[0]
    for given in filter(None, (script, *os.environ.get("PYTHONPATH", "").split(":"), ".")):
        place = os.path.realpath(given) + "/"
        for skill in skills:
            if any(place.startswith(os.path.realpath(folder) + "/") for folder in skill if folder):
                return skill
    return None


def _activate() -> None:
    skills = [line.split("\t") for line in os.environ[_VARIABLE].split("\n")]
    owner = _owner(skills) if len(skills) > 1 else None
    first = [owner] if owner else skills
    os.environ[_VARIABLE] = "\n".join(map("\t".join, first + [each for each in skills if each not in first]))
    if _is_pip_changing_packages():
        return
    # A skill's own pins come before the home folder and the image. Those of other skills come after.
    position = sys.path.index(os.path.dirname(__file__))
    for packages in filter(None, (skill[-1] for skill in first)):
        length = len(sys.path)
        site.addsitedir(packages)
        added = sys.path[length:]
        sys.path[position:] = [*added, *sys.path[position:length]]
        position += len(added)
    if others := [skill[-1] for skill in skills if skill[-1] and skill not in first]:
        sys.meta_path.append(_OtherSkillsFinder(others))


class _OtherSkillsFinder:
    """Finds a module in other skills' packages. The image's folders are added to sys.path only later."""

    def __init__(self, folders: "list[str]") -> None:
        self._folders = folders

    def find_spec(self, name: str, path: object = None, target: object = None) -> "ModuleSpec | None":
        from importlib.machinery import PathFinder

        return None if path else PathFinder.find_spec(name, self._folders)


if os.environ.get(_VARIABLE) and __name__ == "_skillberth_packages":
    _activate()
