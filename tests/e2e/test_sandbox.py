"""The sandbox container of a real Pod: its image, its user and its limits."""

import hashlib
import random

import pytest

from tests.e2e.harness.install import MIRROR_PORT
from tests.e2e.harness.release import unique
from tests.support.package_mirror import PackageMirror
from tests.support.waiting import wait_for

MIB = 1024 * 1024
# The development cluster allows a Pod 1,024 processes and threads.
THREADS = """
import threading, time
threading.stack_size(64 * 1024)
while threading.active_count() < 1500:
    try:
        threading.Thread(target=time.sleep, args=[120], daemon=True).start()
    except RuntimeError:
        time.sleep(0.01)
"""
PROCESS_FLOODS = {
    "sleepers": "for n in $(seq 1500); do sleep 120 & done; wait",
    "new sessions": "for n in $(seq 1500); do (setsid sleep 120 &); done; sleep 120",
    "threads": f"python -c '{THREADS}'",
    # Each process leaves its session and retries its forks. The depth bounds them where no limit is set.
    "forks": "perl -MPOSIX -e 'while ($d < 11) { defined($p = fork) or next; $p or setsid; $d++ } sleep 120'",
}


@pytest.fixture(scope="module")
def box(module_release, host_ip):
    profile = module_release.profile(
        env={"PLATFORM_API_KEY": "platform-value", "PLAIN": "kept"},
        resources={"limits": {"memory": "256Mi"}},
        userSecrets=True,  # As in the profile `default`, installs pass through the http-broker.
        egress={"allow": [{"cidr": f"{host_ip}/32", "ports": [MIRROR_PORT]}]},
    )
    return module_release.sandbox(profile=profile)


@pytest.fixture(scope="module")
def mirror(host_ip, authority):
    with PackageMirror(host_ip, MIRROR_PORT, authority) as server:
        yield server


def restarts(box):
    statuses = box.release.get("Pod", box.pod)["status"]["containerStatuses"]
    return {status["name"]: status["restartCount"] for status in statuses}


def test_the_image_has_the_tools_and_fonts_that_skills_expect(box):
    box.out("set -e; for tool in python pip uv node npm git curl jq rg; do $tool --version; done")
    # A derived image's build installs there.
    assert box.out("env -u npm_config_prefix npm root -g") in box.out("echo $NODE_PATH").split(":")
    assert box.out("python -c 'import yaml, requests'; whoami") == "sandbox"
    for language in ("zh-cn", "ja", "ko"):
        assert box.out(f"fc-list :lang={language}")


def test_home_tmp_and_user_data_are_writable_and_the_rest_is_not(box):
    box.out("touch ~/a /tmp/a /mnt/user-data/{workspace,uploads,outputs}/a")
    for folder in ("/usr", "/opt/skillberth", "/mnt/skills/public", "/run/skillberth/keeper"):
        reply = box.post("/v1/file/write", file=f"{folder}/a", content="")
        assert (reply.status_code, "Read-only" in reply.json()["message"]) == (403, True)


def test_a_dropped_variable_cannot_be_read_from_the_runner_either(box):
    assert box.out("echo ${PLATFORM_API_KEY-none} $PLAIN") == "none kept"
    assert box.run("cat /proc/1/environ").exit_code == 1
    assert box.post("/v1/file/read", file="/proc/self/environ").status_code == 403


@pytest.mark.parametrize(("name", "install"), [("tidepip", "pip install"), ("tideuv", "uv pip install")])
def test_a_python_package_installs_without_root_from_a_mirror_with_a_private_ca(box, mirror, name, install):
    mirror.add_python(name)
    box.out(f"{install} {name}")
    assert box.out(f"{name}; python3 -c 'import {name}; {name}.main()'").count(f"hello from {name}") == 2


def test_an_npm_package_installs_without_root_from_a_mirror_with_a_private_ca(box, mirror):
    mirror.add_npm("tidenpm")
    box.out("npm install -g tidenpm")
    assert box.out("tidenpm; node -p 'require(\"tidenpm\").version'") == "hello from tidenpm\n1.0.0"


def test_a_projects_own_environment_is_preferred_to_the_homes(box, mirror):
    mirror.add_python("tideown")
    assert (
        box.out("mkdir own; cd own; uv venv && uv pip install tideown && .venv/bin/tideown")
        == "hello from tideown"
    )


def test_orphans_are_reaped_and_the_runner_survives_pkill(box):
    before = restarts(box)
    box.out("for n in 1 2 3; do (sleep 0.1 &); done; pkill python; kill -INT 1; kill -TERM 1")
    wait_for(lambda: box.out("ps -eo comm= | grep -c sleep; true") == "0")
    assert box.out("ps -o comm= 1").startswith("python")
    assert restarts(box) == before


def test_a_large_file_goes_up_and_down_through_the_provisioner(box):
    block = random.Random(1).randbytes(MIB)
    digest = hashlib.sha256(block * 60).hexdigest()
    http, place = box.release.provisioner, {"path": "/mnt/user-data/uploads/big.bin"}
    http.put(f"{box.url}/v1/file/upload", params=place, content=(block for _ in range(60))).raise_for_status()
    assert box.out(f"sha256sum {place['path']}").startswith(digest)
    assert hashlib.sha256(http.get(f"{box.url}/v1/file/download", params=place).content).hexdigest() == digest


def test_a_command_that_fills_the_memory_is_told_so_and_the_sandbox_goes_on(box):
    before = restarts(box)
    assert box.run("head -c 400M /dev/zero >cached; cat cached >/dev/null; rm cached").stderr == ""
    grow = "import time\nheld = []\nwhile True: held.append(b'x' * 2**22); time.sleep(0.01)"
    result = box.run(f'python -c "{grow}"')
    assert result.exit_code == 137
    assert "ran out of memory (its limit is 256.0 MiB), so it killed `python`" in result.stderr
    assert (box.out("echo alive"), restarts(box)) == ("alive", before)


def test_a_full_file_system_is_named_and_a_failed_upload_leaves_the_old_file(box):
    box.out("echo old >/dev/shm/file")
    place = {"path": "/dev/shm/file"}  # 64 MiB, and the one folder whose limit the kernel enforces
    reply = box.release.provisioner.put(f"{box.url}/v1/file/upload", params=place, content=bytes(70 * MIB))
    assert (reply.status_code, "disk is full" in reply.json()["message"]) == (507, True)
    assert box.out("ls -A /dev/shm; cat /dev/shm/file") == "file\nold"
    assert "disk is full" in box.run("head -c 70M /dev/zero >/dev/shm/file").stderr
    box.out("rm /dev/shm/file")


@pytest.mark.alone  # A thousand busy processes would starve the other tests' services.
@pytest.mark.parametrize(
    ("route", "flood"), [*(("bash", flood) for flood in PROCESS_FLOODS), ("shell", "sleepers")]
)
def test_too_many_processes_cost_only_the_command_that_started_them(box, route, flood):
    def run(command):
        data = box.post(f"/v1/{route}/exec", command=command, hard_timeout=60).json()["data"]
        return data["exit_code"], data.get("output") or data.get("stdout", "") + data.get("stderr", "")

    before = restarts(box)
    _, bystander = run("tail -f /dev/null & echo $!")
    exit_code, output = run(PROCESS_FLOODS[flood])
    assert (exit_code, "limit of processes, so it killed this command" in output) == (137, True), output
    wait_for(lambda: run("pgrep -c 'sleep|perl'")[1] == "0\n", 30, "the killed processes to end")
    assert run(f"kill {bystander}") == (0, "")
    assert restarts(box) == before


def test_background_processes_leave_room_for_the_sidecars_and_stop_no_revocation(box, release):
    name = unique("crowded")
    release.skill(name)
    wait_for(lambda: box.has(f"/mnt/skills/public/{name}"))
    skill_md = f"/mnt/skills/public/{name}/SKILL.md"
    box.out(f"(sleep 0.5; timeout 100 python -c '{THREADS}') &")
    release.patch("Skill", name, {"spec": {"enabled": False}})
    wait_for(lambda: box.post("/v1/file/read", file=skill_md).status_code == 404)
    wait_for(lambda: "killed the background processes" in box.run("true").stderr, 30, interval=1)
    assert box.out("pgrep -c timeout; true") == "0"


def test_writing_too_much_costs_that_command_and_no_other_file(release):
    box = release.sandbox(profile=release.profile(workspace={"size": "64Mi"}))
    pod = box.pod
    assert "nearly full" in box.run("echo kept >note; head -c 54M /dev/zero >big").stderr
    upload = release.provisioner.put(f"{box.url}/v1/file/upload?path=more", content=bytes(20 * MIB))
    assert (upload.status_code, "disk is full" in upload.json()["message"]) == (507, True)
    for writer in ("dd if=/dev/zero of=more bs=1M count=2000", "fallocate -l 1G more"):
        assert "disk is full" in box.run(writer).stderr
        assert int(box.out("du -sk /mnt/user-data | cut -f1")) <= 64 * 1024
        box.out("rm more")
    assert (box.out("cat note; stat -c %s big"), box.pod) == (f"kept\n{54 * MIB}", pod)


def test_a_sandbox_that_is_evicted_all_the_same_is_replaced_and_the_caller_is_told_why(release):
    box = release.sandbox(profile=release.profile(workspace={"size": "8Mi"}))
    # The runner cannot measure a folder that it may not read. The kubelet can.
    box.out("mkdir -m 300 hidden; head -c 32M /dev/zero >hidden/big")
    notice = wait_for(lambda: box.run("true").notice, 240, "the kubelet to measure the volume", 1)
    assert "evicted" in notice
    assert "8Mi" in notice
    assert not box.has("hidden")
