import threading

import pytest

from skillberth_broker.execution import threads


def test_no_job_waits_for_another_also_after_a_thread_could_not_be_started(monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    ran = []
    with monkeypatch.context() as patch:
        patch.setattr(threads, "_idle", [])
        patch.setattr(threading.Thread, "start", refuse)
        with pytest.raises(RuntimeError):
            threads.start(lambda: ran.append("refused"))
    for count in (1, 12, 12):
        together = threading.Barrier(count, action=lambda: ran.append("all"), timeout=30)
        for job in [threads.start(together.wait) for _ in range(count)]:
            job.result(30)
    assert ran == ["all"] * 3


def test_a_jobs_error_reaches_whoever_waits_for_it():
    with pytest.raises(ValueError, match="not a number"):
        threads.start(lambda: int("not a number")).result(30)
