import asyncio
from contextlib import asynccontextmanager

from skillberth.errors import SkillberthError
from skillberth_operator.workqueue import WorkQueue


@asynccontextmanager
async def running(reconcile, workers=4):
    queue = WorkQueue("test", reconcile, workers=workers, longest_backoff=0.01)
    task = asyncio.create_task(queue.run())
    try:
        async with asyncio.timeout(10):
            yield queue
    finally:
        task.cancel()


async def test_changes_during_a_pass_cause_one_more_and_never_a_parallel_one():
    started, finish = asyncio.Queue(), asyncio.Semaphore(0)

    async def reconcile(key):
        started.put_nowait(key)
        if key == "busy":
            await finish.acquire()

    async with running(reconcile) as queue:
        queue.add("busy")
        assert await started.get() == "busy"
        for key in ("busy", "busy", "busy", "other"):
            queue.add(key)
        assert await started.get() == "other"
        finish.release()
        assert await started.get() == "busy"
        finish.release()
        queue.add_after("last", 0.02)
        assert await started.get() == "last"


async def test_a_failure_is_retried_until_it_passes():
    failures, passed = [SkillberthError("not yet"), KeyError("a bug")], asyncio.Event()

    async def reconcile(_):
        if failures:
            raise failures.pop()
        passed.set()

    async with running(reconcile) as queue:
        queue.add("key")
        await passed.wait()
    assert failures == []


async def test_of_several_delays_the_earliest_counts():
    ran = asyncio.Queue()
    async with running(ran.put) as queue:
        for delay in (1000, 0.01, 1000):
            queue.add_after("key", delay)
        assert await ran.get() == "key"
