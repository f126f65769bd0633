"""Which of a plugin's files a skill uses. They lie beside the plugin's folder `skills`.

They go into the skill's own bundle, so that they are scanned, pinned and revoked with it.
"""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from skillberth.package.problems import SKILL_MD
from skillberth.package.references import is_markdown
from skillberth.skills.bundle import File

_MARKERS = (".claude-plugin", ".codex-plugin", ".cursor-plugin", "plugin.json", "openclaw.plugin.json")
_MARKETPLACE = ".claude-plugin/marketplace.json"  # A plugin that is listed here needs no marker.
# No name may start with a dot, so a skill cannot ask for `..` or for a host's hidden settings.
_PATH = rb"/(\w[\w.-]{0,254}+(?:/\w[\w.-]{0,254}+){0,16}+)"
# A skill may keep the host's variable in one of its own, such as REVIEW_PLUGIN_ROOT.
_VARIABLE = rb'\$\{?\w{0,64}PLUGIN_ROOT\}?"?'
_BY_VARIABLE = re.compile(_VARIABLE + _PATH)
_FROM_SKILL = re.compile(rb"(?<!\.\./)\.\./\.\." + _PATH)
_SCRIPT_AS_OWN = re.compile(
    rb'(?:\{baseDir\}/|SKILL_DIR\}?"?/|\b(?:python3?|run|bash|sh|node) (?:\./)?)'
    rb"((?:\w[\w.-]{0,254}+/){1,16}\w[\w-]{0,254}+\.(?:py|sh|[cm]?js|ts))\b"
)
# A shared script reaches its neighbours by `../lib`, by `parent / "lib"`, or by joining "..", "lib".
_FROM_SHARED_SCRIPT = re.compile(
    rb"""(?:\.\./|parent(?:s\[\d\])? ?/ ?["']|["']\.\.["'], ?["'])(\w[\w.-]{0,254}+)"""
)


def uses_plugin_variable(data: bytes) -> bool:
    return b"PLUGIN_ROOT" in data and re.search(_VARIABLE, data) is not None


def may_use_plugin(skill_md: bytes) -> bool:
    return uses_plugin_variable(skill_md) or _FROM_SKILL.search(skill_md) is not None


def plugin_root(skill: Path, boundary: Path) -> Path | None:
    """The folder above the nearest `skills`, if it lies inside the boundary and says that it is a plugin.

    Any other folder above `skills` may be a host's home, whose files a skill must not get by naming them.
    """
    root = next((folder.parent for folder in skill.parents if folder.name == "skills"), None)
    if root is None or not root.is_relative_to(boundary):
        return None
    markers = [root / name for name in _MARKERS]
    markers += [folder / _MARKETPLACE for folder in root.parents if folder.is_relative_to(boundary)]
    return root if any(map(os.path.exists, markers)) else None


def named_by_skill(files: Iterable[File]) -> Iterator[str]:
    """The plugin's entries that the skill's own files name."""
    for file in files:
        if b"PLUGIN_ROOT" in file.data:
            yield from _entries(_BY_VARIABLE.findall(file.data))
        if file.path == SKILL_MD:
            yield from _entries(_FROM_SKILL.findall(file.data))


def scripts_named_as_own(files: Sequence[File]) -> list[str]:
    """The scripts that SKILL.md runs from a folder which the skill lacks. Its plugin may have them."""
    own = {file.path.partition("/")[0] for file in files}
    texts = (file.data for file in files if file.path == SKILL_MD)
    paths = (path.decode() for text in texts for path in _SCRIPT_AS_OWN.findall(text))
    return [path for path in paths if path.partition("/")[0] not in (*own, "skills")]


def named_by_shared(files: Iterable[File]) -> Iterator[str]:
    """The further entries that the plugin's own files name."""
    for file in files:
        yield from _entries(_BY_VARIABLE.findall(file.data))
        if not is_markdown(file.path):
            yield from _entries(_FROM_SHARED_SCRIPT.findall(file.data))


def _entries(paths: Iterable[bytes]) -> Iterator[str]:
    """A page is taken alone. A script needs its neighbours, so its whole top folder is taken."""
    for path in (path.decode().rstrip(".") for path in paths):
        if (top := path.partition("/")[0]) != "skills":
            yield path if is_markdown(path) else top
