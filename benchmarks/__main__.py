"""`make bench`: each measure beside its baseline, on a release of its own. Prints a Markdown table.

Groups can be named to run only those: `make bench ARGS="start commands"`.
The groups for published skills run only if `--skills` names a folder of them.
"""

import argparse
import asyncio
import os
import sys
import time
from functools import partial
from pathlib import Path

from benchmarks import (
    audit,
    audit_store,
    chats,
    commands,
    http_integration,
    idle,
    offline,
    preparing,
    projection,
    scale,
    start,
    threads,
)
from benchmarks.published import cases, checking, resolve
from benchmarks.published.library import Library
from benchmarks.rig import Rig

GROUPS = {
    "idle": idle.measure,
    "start": start.measure,
    "commands": commands.measure,
    "preparing": preparing.measure,
    "http": http_integration.measure,
    "projection": projection.measure,
    "audit": audit.measure,
    "trail": audit_store.measure,
    "chats": chats.measure,
    "offline": offline.measure,
    "threads": threads.measure,
    "scale": scale.measure,
}
PUBLISHED_GROUPS = {
    "cases": cases.measure,
    "documents": cases.measure_documents,
    "resolve": resolve.measure,
    "check": checking.measure,
}


def available_groups(arguments: argparse.Namespace) -> dict:
    if not arguments.skills:
        return GROUPS
    library = Library(arguments.skills.resolve(), arguments.only, arguments.cases)
    return GROUPS | {name: partial(measure, library=library) for name, measure in PUBLISHED_GROUPS.items()}


async def main(arguments: argparse.Namespace) -> None:
    groups = available_groups(arguments)
    async with Rig(quick=arguments.quick, keep=arguments.keep) as rig:
        print(
            f"{os.cpu_count()} cores\n\n| Measure | Result | Baseline | Target | Met |\n|---|---|---|---|---|"
        )
        for name in arguments.groups or groups:
            print(f"{time.strftime('%X')} measuring {name}", file=sys.stderr)
            async for row in groups[name](rig):
                print(row, flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", help=", ".join(GROUPS | PUBLISHED_GROUPS))
    parser.add_argument(
        "--skills", type=Path, help="a folder with a checkout of each repository, as OWNER+NAME"
    )
    parser.add_argument("--cases", type=Path, help="a JSON file of other commands for the group `cases`")
    parser.add_argument(
        "--only", action="append", default=[], help="a pattern on OWNER+NAME/PATH; repeatable"
    )
    parser.add_argument("--quick", action="store_true", help="fewer samples and no slow baseline, for tuning")
    parser.add_argument("--keep", action="store_true", help="leave the release installed")
    given = parser.parse_args()
    if unknown := set(given.groups) - set(GROUPS | PUBLISHED_GROUPS):
        parser.error(f"no such group: {', '.join(unknown)}")
    if given.skills and not given.skills.is_dir():
        parser.error(f"--skills: {given.skills} is not a folder")
    if given.cases and not given.cases.is_file():
        parser.error(f"--cases: {given.cases} is not a file")
    if lacking := set(given.groups) - set(available_groups(given)):
        parser.error(f"{', '.join(sorted(lacking))}: name a folder of published skills with --skills")
    asyncio.run(main(given))
