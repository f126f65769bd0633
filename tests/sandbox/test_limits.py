"""A real runner under limits that the tests state. The process limit itself needs the cluster."""

import contextlib
import json
import os
import subprocess
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from skillberth_sandbox.runner import (
    disk_limit,
    disk_usage,
    files,
    memory_limit,
    process_limit,
    process_table,
)
from skillberth_sandbox.runner.disk_usage import File, Usage
from skillberth_sandbox.runner.notes import Notes
from skillberth_sandbox.runner.process_table import Process
from skillberth_sandbox.runner.processes import Processes
from skillberth_sandbox.runner.request import CallError
from tests.support.keeper_pod import KeeperPod, descendants
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow

MIB = 2**20
WORKSPACE, TOTAL = 16 * MIB, 32 * MIB
HOLD = "python3 -IS -c 'import time; held = b\"x\" * {} * 2**20; time.sleep(60)'"


@pytest.fixture(scope="module")
def limited_pod():
    with KeeperPod() as pod:
        data, home = str(pod.workspace.parent), str(pod.home)
        disk = [{"folders": [data], "bytes": WORKSPACE}, {"folders": [data, home], "bytes": TOTAL}]
        yield pod.serve(SKILLBERTH_LIMITS=json.dumps({"memory": 128 * MIB, "disk": disk}))


@pytest.fixture
def box(limited_pod):
    """Has a file and a background process, which no accident may cost."""
    limited_pod.bash("head -c 2M /dev/zero >kept")
    start = "tail -f /dev/null >>log & echo $!"
    bystander = int(limited_pod.shell(start)["output"].split()[0])
    yield limited_pod
    assert (limited_pod.workspace / "kept").stat().st_size == 2 * MIB
    wait_for(lambda: ") S " in Path(f"/proc/{bystander}/stat").read_text(), 10)
    assert limited_pod.bash(f"kill {bystander}; rm -rf ./* ~/more")["exit_code"] == 0


def used(*folders):
    return sum(path.lstat().st_blocks * 512 for folder in folders for path in [folder, *folder.rglob("*")])


def errors(result):
    return result.get("output") or result.get("stderr", "")


def test_a_command_is_warned_once_as_the_disk_fills(box):
    assert box.bash("head -c 8M /dev/zero >a")["stderr"] == ""
    assert "nearly full: 14.0 MiB of 16.0 MiB" in box.bash("head -c 4M /dev/zero >b")["stderr"]
    assert box.bash("echo more >c")["stderr"] == ""


@pytest.mark.parametrize(
    ("route", "writer"),
    [
        ("bash/exec", "dd if=/dev/zero of=more bs=1M count=500; sleep 60"),
        ("shell/exec", "dd if=/dev/zero of=more bs=1M count=500; sleep 60"),
        ("bash/exec", "for n in $(seq 500); do head -c 300K /dev/zero >$n; done; sleep 60"),
        ("bash/exec", "for n in $(seq 500); do fallocate -l 1M $n; done; sleep 60"),
        ("bash/exec", "setsid -w dd if=/dev/zero of=~/more bs=1M count=500; sleep 60"),
    ],
)
def test_a_writer_is_killed_and_the_sandbox_ends_below_its_limits(box, route, writer):
    result = box.call(route, command=writer, hard_timeout=30)
    assert (result["exit_code"], "killed this command" in errors(result)) == (137, True), result
    assert used(box.workspace.parent) <= WORKSPACE
    assert used(box.workspace.parent, box.home) <= TOTAL


@pytest.mark.parametrize("options", ["", "--keep-size"])
def test_space_that_is_taken_in_an_instant_is_given_back(box, options):
    result = box.bash(f"touch more; fallocate {options} -l 200M more")
    assert f"cut the end off {box.workspace}/more" in result["stderr"]
    assert used(box.workspace.parent) <= WORKSPACE


def test_a_background_writer_is_killed_without_a_call_and_its_shell_survives(box, tmp_path):
    os.mkfifo(tmp_path / "go")
    writer = f"read _ <{tmp_path}/go; dd if=/dev/zero of=more bs=1M count=500; sleep 60"
    pid = int(box.shell(f"KEPT=yes; sh -c '{writer}' & echo $!")["output"])
    (tmp_path / "go").write_text("\n")
    wait_for(lambda: pid not in descendants(box.runner.pid) and used(box.workspace.parent) <= WORKSPACE, 30)
    assert "killed the background processes" in wait_for(lambda: box.bash("true")["stderr"])
    assert "yes\n" in box.shell("echo $KEPT")["output"]


def test_far_below_its_limit_a_command_or_write_reads_no_folder(tmp_path, monkeypatch):
    read = []
    monkeypatch.setattr(disk_limit, "statuses", lambda folder: read.append(folder) or ())
    disk = disk_limit.DiskLimit(Processes(), Notes(), [disk_limit.Quota([str(tmp_path)], 2**50)])
    assert read == [str(tmp_path)]
    disk.begin_call()
    disk.admit(f"{tmp_path}/file", MIB)
    disk.end_command("any")
    assert len(read) == 1


def test_what_other_pods_delete_does_not_hide_a_commands_writing(monkeypatch):
    monkeypatch.setattr(disk_limit, "_free_bytes", lambda _: 2**40)
    processes = SimpleNamespace(by_command=dict, paused=contextlib.nullcontext)
    # The kernel counts only what goes to a disk, and /tmp may be in memory.
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        disk = disk_limit.DiskLimit(processes, Notes(), [disk_limit.Quota([folder], MIB)])
        subprocess.run(["sh", "-c", "head -c 2M /dev/zero >more"], cwd=folder, check=True, timeout=30)
        disk.end_command("writer")
        assert used(Path(folder)) <= MIB


def test_what_other_pods_delete_does_not_hide_an_upload(monkeypatch):
    monkeypatch.setattr(disk_limit, "_free_bytes", lambda _: 2**40)
    processes = SimpleNamespace(by_command=dict, paused=contextlib.nullcontext)
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        disk = disk_limit.DiskLimit(processes, Notes(), [disk_limit.Quota([folder], 4 * MIB)])
        Path(folder, "upload").write_bytes(bytes(3 * MIB))
        with pytest.raises(CallError, match="disk is full"):
            disk.admit(f"{folder}/upload", MIB)


def test_a_file_that_is_cut_while_it_is_written_does_not_replace_the_old_one(tmp_path):
    def chunks():
        yield bytes(MIB)
        (partial,) = tmp_path.glob(".skillberth-*")
        assert disk_usage.shorten(str(partial), 1000)
        yield bytes(MIB)

    (kept := tmp_path / "kept").write_text("old")
    with pytest.raises(OSError, match="No space left"):
        files._replace(str(kept), chunks())
    assert (os.listdir(tmp_path), kept.read_text()) == (["kept"], "old")


def test_a_job_that_writes_to_another_volume_is_not_blamed(tmp_path, monkeypatch):
    job, written, killed = Process(os.getpid(), "download", 1, 1, 1, True, 1, 0, 0), [0], []
    processes = SimpleNamespace(
        by_command=lambda: {"download": [job]}, paused=contextlib.nullcontext, kill_commands=killed.append
    )
    monkeypatch.setattr(disk_limit, "bytes_written", lambda _: written[0])
    monkeypatch.setattr(disk_limit, "_free_bytes", lambda _: 2**40 - used(tmp_path))
    (limited := tmp_path / "limited").mkdir()
    disk = disk_limit.DiskLimit(processes, Notes(), [disk_limit.Quota([str(limited)], MIB)])
    with (tmp_path / "elsewhere").open("wb", buffering=0) as download:
        written[0] = download.write(bytes(4 * MIB))
        (limited / "more").write_bytes(bytes(2 * MIB))
        disk.end_command("writer")
    assert (killed, used(limited) <= MIB) == ([], True)


def test_sparse_files_and_hard_links_count_as_the_kubelet_counts_them(box):
    links = "for n in $(seq 20); do ln kept $n; done"
    assert box.bash(f"truncate -s 1G sparse; {links}")["stderr"] == ""
    assert box.api.put("/v1/file/upload?path=fits", content=bytes(8 * MIB)).status_code == 200


def test_the_file_api_refuses_what_does_not_fit_and_keeps_the_old_file(box):
    upload = box.api.put("/v1/file/upload?path=kept", content=bytes(20 * MIB))
    assert (upload.status_code, "of 16.0 MiB" in upload.json()["message"]) == (507, True)
    for append in (False, True):
        assert box.refusal("file/write", file="kept", content="x" * 14 * MIB, append=append)[0] == 507
    assert sorted(os.listdir(box.workspace)) == ["kept", "log"]
    assert box.call("file/write", file="small", content="fits")["bytes_written"] == 4


@pytest.mark.parametrize(
    ("files", "cuts"),
    [
        pytest.param({"done": (70, 5), "new": (50, 9)}, {"new": 25}, id="the newest goes first"),
        pytest.param({"old": (60, 9), "new": (60, 8)}, {"new": 35}, id="a renamed file is whole"),
        pytest.param({"old": (130, 9)}, {"old": 95}, id="only what was appended goes"),
        pytest.param({"note": (1, 9), "new": (150, 8)}, {"new": 94}, id="a small file is spared"),
        pytest.param({"old": (99, 1), "a": (1, 8), "b": (1, 9)}, {"b": 0}, id="small files if need be"),
        pytest.param({"note": (1, 9), "new": (150, 1)}, {"new": 94}, id="growth that was seen late"),
        pytest.param({"old": (60, 9), "new": (39, 9)}, {"new": 35}, id="down to the target"),
        pytest.param({"log": (8, 9), "new": (150, 8)}, {"new": 87}, id="another job's log is spared"),
        pytest.param({"log": (8, 9), "new": (150, 1)}, {"new": 87}, id="also if the growth was seen late"),
        pytest.param(
            {"done": (90, 1), "log": (8, 9), "new": (50, 8)}, {"new": 2}, id="also above the target"
        ),
    ],
)
def test_only_the_latest_growth_is_cut(files, cuts):
    found = {name: File(name, size, changed) for name, (size, changed) in files.items()}
    now = Usage(sum(file.size for file in found.values()), found)
    before = Usage(60, {"old": File("old", 60, 0)})
    assert disk_usage.plan_cuts(now, before, limit=100, target=95, large=2, since=4) == cuts


def test_a_file_that_was_saved_by_a_rename_keeps_the_size_that_it_had():
    before = Usage(60, {1: File("model", 60, 0)})
    now = Usage(120, {2: File("model", 60, 9), 3: File("new", 60, 8)})
    assert disk_usage.plan_cuts(now, before, limit=100, target=95, large=2, since=4) == {"new": 35}


def test_without_cgroup_files_the_largest_process_is_killed_and_its_shell_goes_on(box):
    result = box.shell(f"KEPT=yes; {HOLD.format(150)}; echo $? $KEPT", hard_timeout=30)
    assert "137 yes\n" in result["output"]
    assert "ran out of memory (its limit is 128.0 MiB), so it killed `python3`" in result["output"]


def imitate_cgroup_v2(folder, *, current, cache):
    stat = f"anon 1\nfile {cache}\nactive_file {cache // 2}\ninactive_file {cache // 2}\nslab_reclaimable 0\n"
    folder.mkdir(exist_ok=True)
    for name, text in (("memory.stat", stat), ("memory.current", current), ("memory.max", 128 * MIB)):
        (folder / "new").write_text(f"{text}\n")
        (folder / "new").replace(folder / name)


def test_under_cgroup_v2_a_full_cache_kills_nothing_and_full_memory_the_largest_process(own_pod):
    imitate_cgroup_v2(own_pod.cgroup, current=128 * MIB, cache=100 * MIB)
    assert memory_limit.memory_use(str(own_pod.cgroup), None) == (28 * MIB, 128 * MIB)
    command = f"sleep 60 & {HOLD.format(40)}; echo $?; kill $! && echo spared"
    running = own_pod.serve().begin("/v1/bash/exec", {"command": command, "hard_timeout": 30})

    def resident(pid):
        return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    wait_for(lambda: any(resident(pid) > 40 * MIB for pid in descendants(own_pod.runner.pid)))
    imitate_cgroup_v2(own_pod.cgroup, current=126 * MIB, cache=0)
    result = json.load(running.getresponse())["data"]
    running.close()
    assert (result["stdout"], "so it killed `python3`" in result["stderr"]) == ("137\nspared\n", True)


def process(pid, *, threads=1, memory=0):
    return process_table.Process(pid, "name", 1, pid, pid, True, threads, memory * MIB, 0)


def test_many_small_processes_are_killed_as_one_command_and_a_tiny_command_never():
    full = memory_limit.MemoryUse(1024 * MIB, 1024 * MIB)
    commands = {"server": [process(2, memory=200)], "many": [process(n, memory=4) for n in range(3, 200)]}
    assert memory_limit.choose_to_kill(commands, full) == ("many", None)
    assert memory_limit.choose_to_kill({"rm": [process(2, memory=3)]}, full) is None


def test_the_fewest_commands_are_killed_for_the_reserve_and_of_equals_not_the_running_one():
    commands = {"server": [process(2, threads=20)], "flood": [process(3, threads=900)]}
    assert process_limit.commands_to_kill(commands, "flood".__eq__) == {"flood": 900}
    chosen = process_limit.commands_to_kill({str(n): [process(n)] for n in range(900)}, "0".__eq__)
    assert (len(chosen), "0" in chosen) == (process_limit.RESERVE, False)


def test_only_descendants_are_ever_candidates(pod):
    found = {process.pid for process in process_table.descendants()}
    assert {pod.runner.pid, pod.keeper.pid} <= found
    assert not found & {1, os.getpid(), os.getppid()}


def test_a_note_waits_for_the_running_command_that_it_is_about():
    notes = Notes()
    with notes.running("a"):
        notes.add("about a", "a")
        notes.add("about an ended command", "b")
        assert (notes.take("c"), notes.take("a"), notes.take("a")) == (
            ["about an ended command"],
            ["about a"],
            [],
        )
