"""Finds the commit that last changed each skill's folder, as far back as a bounded fetch reaches.

One `git log` serves all skills, because a call for each would start thousands of processes in a large pack.
Folders are compared by id, which tells a change that is served from one that a merge discarded.
"""

import asyncio
import os
from collections.abc import AsyncGenerator, Iterator, Mapping
from contextlib import aclosing, suppress
from pathlib import Path, PurePosixPath

from skillberth.package.candidate import is_skill_md
from skillberth_operator.sources.base import Commit, FetchError, Request
from skillberth_operator.sources.git_client import FETCH, NO_FILES, Git

DEPTHS = (50, 1000)  # The second fetch is made only if the first leaves a folder unexplained.

_SECONDS = 30
_LONGEST_TEXT = 200
_LAST_SECOND = 253_402_300_799  # This ends the year 9999. A commit can claim any time, and a status cannot.
_ROOT = "."
# With -t the log names each changed folder and its new id. With -c it does so for a merge only if the
# folder differs from all parents. Neither needs the content of a file.
_LOG = ("log", "--raw", "-t", "-c", "-z", "--no-abbrev", "--no-renames", "--date-order", "--format=%H %T")


async def last_commits(
    git: Git, head: str, checkout: Path, path: PurePosixPath, request: Request
) -> dict[Path, Commit]:
    """`checkout` holds the repository's folder `path`. A skill whose commit is not found is left out,
    because its content must be served even when its history cannot be read."""
    places = {str(path / folder.relative_to(checkout)): folder.resolve() for folder in _skills(checkout)}
    found: dict[Path, Commit] = {}
    known = (request.known.revision or "").rpartition("@")[2]
    with suppress(FetchError, TimeoutError):
        async with asyncio.timeout(_SECONDS):
            trees = await _tree_ids(git, head, list(places))
            for depth in DEPTHS if trees else ():
                await git.run(*FETCH, f"--depth={depth}", NO_FILES, "origin", head)
                shallow = request.scratch / "git/shallow"
                cut_off = set(shallow.read_text().split() if shallow.exists() else ())
                ids = await _commits_that_made(git, head, path, trees, cut_off)
                commits = await _described(git, set(ids.values()))
                found = {places[folder]: commits[commit] for folder, commit in ids.items()}
                if len(found) == len(trees) or not cut_off:
                    break
                # A folder that has not changed since the last fetch has its commit on record.
                if known in set((await git.run("rev-list", head)).split()) - cut_off:
                    break
    return found


def _skills(checkout: Path) -> Iterator[Path]:
    return (Path(parent) for parent, _, files in os.walk(checkout) if any(map(is_skill_md, files)))


async def _tree_ids(git: Git, head: str, folders: list[str]) -> dict[str, str]:
    folders = [folder for folder in folders if folder.isprintable()]  # git takes one name on each line.
    names = "".join(f"{head}:{'' if folder == _ROOT else folder}\n" for folder in folders)
    ids = await git.run("cat-file", "--batch-check=%(objectname)", stdin=names.encode())
    return dict(zip(folders, ids.splitlines(), strict=True))


async def _commits_that_made(
    git: Git, head: str, path: PurePosixPath, trees: Mapping[str, str], cut_off: set[str]
) -> dict[str, str]:
    """For each folder, the newest commit that gave it its present content."""
    made: dict[str, str] = {}
    commit = root = changed_to = ""
    within = [str(path)] if path.parts else []
    async with aclosing(_fields(git, "--literal-pathspecs", *_LOG, head, "--", *within)) as fields:
        async for field in fields:
            if changed_to:
                # A commit whose parents were not fetched seems to add everything.
                for folder, tree in ((field, changed_to), (_ROOT, root)) if commit not in cut_off else ():
                    if trees.get(folder) == tree:
                        made.setdefault(folder, commit)
                changed_to = ""
            elif field.lstrip().startswith(":"):
                changed_to = field.split()[-2]
            elif field:
                if len(made) == len(trees):
                    break
                commit, root = field.split()
    return made


async def _fields(git: Git, *arguments: str) -> AsyncGenerator[str, None]:
    rest = b""
    async with aclosing(git.stream(*arguments)) as chunks:
        async for chunk in chunks:
            *fields, rest = (rest + chunk).split(b"\0")
            for field in fields:
                yield os.fsdecode(field)


async def _described(git: Git, ids: set[str]) -> dict[str, Commit]:
    if not ids:
        return {}
    shown = ("log", "--no-walk", "--stdin", "--no-mailmap", "-z", "--format=%H%n%ct%n%an <%ae>%n%s")
    commits = {}
    for entry in filter(None, (await git.run(*shown, stdin="\n".join(ids).encode())).split("\0")):
        commit, seconds, author, subject = entry.split("\n", 3)
        time = int(seconds) if seconds.isdecimal() and int(seconds[:20]) <= _LAST_SECOND else None
        commits[commit] = Commit(commit, author[:_LONGEST_TEXT], time, subject[:_LONGEST_TEXT])
    return commits
