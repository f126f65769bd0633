"""How fast the audit store takes and finds events, on SQLite and PostgreSQL. It needs no cluster.

Alone: `python -m benchmarks.audit_store [EVENTS]`.
"""

import asyncio
import json
import os
import random
import re
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from statistics import median

from benchmarks.figures import Row, duration
from skillberth.audit import AuditEvent
from skillberth.audit_store import AuditStore, EventFilter
from skillberth.logs import timestamp
from tests.support.audit_server import AuditServer
from tests.support.postgres_server import PostgresServer

EVENTS, USERS, DAYS, BATCH, SAMPLES = 1_000_000, 100, 10, 500, 5
START = datetime(2026, 1, 1, tzinfo=UTC)


async def measure(rig: object = None, count: int = EVENTS) -> AsyncIterator[Row]:
    count = count // 20 if getattr(rig, "quick", False) else count
    with PostgresServer(durable=True) as postgres:
        for name, url in (("SQLite", ""), ("PostgreSQL", postgres.new_database())):
            with tempfile.TemporaryDirectory() as folder, AuditServer(Path(folder), url) as server:
                idle = _resident_mib(server)
                async with server.client() as client:
                    async for row in _rows(name, client, Path(folder) / "lines", count):
                        yield row
                if not url:
                    size = sum(file.stat().st_size for file in Path(folder).glob("audit.sqlite*")) / count
                    yield Row(
                        f"An event on disk, with its indexes, {name}", f"{size:.0f} bytes", "", "", None
                    )
                after = _resident_mib(server)
                result = f"{idle:.0f} MiB, and {after:.0f} MiB after that work"
                yield Row(
                    f"Memory of the idle audit store, {name}", result, "", "100 MiB", max(idle, after) < 100
                )


async def _rows(name: str, client: AuditStore, lines: Path, count: int) -> AsyncIterator[Row]:
    """One sender waits for each batch. The baseline writes the same batches to a file, and syncs each."""
    ours, plain = [], []
    with lines.open("w") as file:
        for batch in _batches(count):
            started = time.perf_counter()
            await client.append(batch)
            stored = time.perf_counter()
            file.writelines(json.dumps(event.to_json()) + "\n" for event in batch)
            file.flush()
            os.fsync(file.fileno())
            ours.append(stored - started)
            plain.append(time.perf_counter() - stored)
    # The last tenth is the slowest, because the indexes are then at their largest.
    rate, plain_rate = (
        BATCH * len(last) / sum(last) for last in (ours[-len(ours) // 10 :], plain[-len(ours) // 10 :])
    )
    yield Row(
        f"Events stored a second, the last tenth of {count:,}, {name}",
        f"{rate:,.0f}",
        f"lines in a file, {plain_rate:,.0f}",
        "2,000",
        rate >= 2000,
    )

    day = START + timedelta(days=DAYS // 2)
    samples = []
    for number in range(SAMPLES):
        wanted = EventFilter(user=f"user-{number}", since=day, until=day + timedelta(days=1))
        started = time.perf_counter()
        found = [event.id async for page in client.pages(wanted) for event in page]
        samples.append(time.perf_counter() - started)
    started = time.perf_counter()
    with lines.open() as file:
        own = (json.loads(line) for line in file if f'"user": "{wanted.user}"' in line)
        scanned = [event["id"] for event in own if event["time"].startswith(day.date().isoformat())]
    baseline = time.perf_counter() - started
    assert found == scanned
    yield Row(
        f"One user's day ({len(found):,} events) out of {count:,}, {name}",
        duration(median(samples)),
        f"searching that file, {duration(baseline)}",
        "1 s",
        median(samples) < 1,
    )

    started = time.perf_counter()
    checked = await client.verify()
    assert (checked.events, checked.problems) == (count, [])
    yield Row(f"Verifying {count:,} events, {name}", duration(time.perf_counter() - started), "", "", None)


def _batches(count: int) -> Iterator[list[AuditEvent]]:
    """Three events in four are of HTTP calls, which have the most to index. The others are commands."""
    chance = random.Random(1)

    def event(number: int) -> AuditEvent:
        day, user = number * DAYS / count, f"user-{chance.randrange(USERS)}"
        if number % 4:
            action = chance.choice(["broker.allowed", "broker.ended"])
            details = {"integration": "tickets", "call": f"{chance.getrandbits(48):x}", "method": "GET"}
            details |= {"host": "tickets.example.com", "port": 443, "path": f"/tickets/{number}"}
        else:
            action, details = "command.run", {"command": f"python /mnt/skills/tide/run.py --day {number}"}
        session, moment = f"{user}-{int(day)}", timestamp(START.timestamp() + day * 86400)
        return AuditEvent(
            action, user, session, f"run-{number // 50}", details, moment, actor=user, uid=session
        )

    for start in range(0, count, BATCH):
        yield [event(number) for number in range(start, min(start + BATCH, count))]


def _resident_mib(server: AuditServer) -> float:
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.search(r"VmRSS:\s+(\d+)", status)[1]) / 1024


async def _main() -> None:
    async for row in measure(None, int(sys.argv[1]) if sys.argv[1:] else EVENTS):
        print(row, flush=True)


if __name__ == "__main__":
    asyncio.run(_main())
