"""Debian's gh and rclone behind the broker, with the shipped examples."""

import base64
import filecmp
import json
import random
import subprocess
import sys

import pytest

from skillberth.masking import MASK
from skillberth.resources.integration import IntegrationSpec
from skillberth_operator.integrations.credentials import from_secret
from tests.support.broker import BrokerRig, example, free_port, state
from tests.support.cli_servers import GitHub, webdav

pytestmark = pytest.mark.slow

TOKEN = "gh-test-7d1e4b9a0c5f2836"


def configure(rig, spec, **entries):
    secret = {"data": {key: base64.b64encode(value.encode()).decode() for key, value in entries.items()}}
    credentials = from_secret(IntegrationSpec.model_validate(spec).credentials, secret)
    rig.give(state(spec["policy"], env=spec.get("env", {}), credentials=credentials))


@pytest.fixture(scope="module")
def github():
    with GitHub("127.0.0.1") as server:
        server.logins[TOKEN] = "alice"
        yield server


@pytest.fixture
def gh(tmp_path_factory, github):
    rig = BrokerRig(tmp_path_factory.mktemp("b"), "gh")
    configure(rig, github.adapt(example("gh")["spec"]), token=TOKEN, ca=github.ca_pem)
    yield rig
    rig.close()


@pytest.fixture
def rclone(tmp_path_factory, tmp_path):
    rig = BrokerRig(tmp_path_factory.mktemp("b"), "rclone")
    with webdav(tmp_path, "127.0.0.1", free_port(), "dav-password-1") as config:
        configure(rig, example("rclone")["spec"], **{"rclone.conf": config})
        yield rig
    rig.close()


def test_gh_authenticates_and_a_token_that_the_server_echoes_is_masked(gh):
    result = gh.run("api", "user")
    assert (result.stderr, json.loads(result.stdout)) == (b"", {"login": "alice"})
    assert json.loads(gh.run("api", "echo").stdout) == {"header": f"token {MASK}"}


def test_only_the_policy_keeps_gh_from_printing_its_token(gh, github):
    line = ("api", "user", "--jq", "env.GH_ENTERPRISE_TOKEN | explode | reverse | implode")
    assert gh.run(*line).returncode == 126
    careless = {**github.adapt(example("gh")["spec"]), "policy": {"allow": ["api"]}}
    configure(gh, careless, token=TOKEN, ca=github.ca_pem)
    assert gh.run(*line).stdout.decode().strip() == TOKEN[::-1]


def test_rclone_moves_50_mb_both_ways_in_bounded_memory(rclone, tmp_path):
    (rclone.cwd / "big.bin").write_bytes(random.Random(1).randbytes(50_000_000))
    before = rclone.peak_memory()
    result = rclone.shell("rclone copy big.bin store:in && rclone copy store:in/big.bin back")
    assert (result.returncode, result.stderr) == (0, "")
    assert filecmp.cmp(rclone.cwd / "big.bin", tmp_path / "in/big.bin", shallow=False)
    assert filecmp.cmp(rclone.cwd / "big.bin", rclone.cwd / "back/big.bin", shallow=False)
    assert rclone.peak_memory() - before < 10_000_000


def test_rclone_streams_stdin_and_stdout_and_downloads_into_the_current_folder(rclone):
    script = (
        "echo hi | rclone rcat store:a && rclone cat store:a && touch b && rclone copy store:a . && cat a"
    )
    result = rclone.shell(script)
    assert (result.returncode, result.stdout, result.stderr) == (0, "hi\nhi\n", "")


def broker(*arguments):
    command = [sys.executable, "-m", "skillberth_broker", *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=60)


def test_the_probe_prints_the_version_or_says_why_not():
    assert broker("probe", "gh", "--version").stdout.startswith("gh version ")
    for arguments, cause in [(["gh", "--nonsense"], "spec.versionArgs"), (["absent"], "not on the PATH")]:
        result = broker("probe", *arguments)
        assert (result.returncode, cause in result.stderr) == (1, True)


def test_install_runtime_copies_a_cli_that_runs(tmp_path):
    assert broker("install-runtime", str(tmp_path), "gh").returncode == 0
    assert subprocess.check_output([tmp_path / "bin/gh", "--version"], timeout=60).startswith(b"gh version ")
