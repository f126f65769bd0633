import ast
import errno
import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from skillberth_sandbox import runner
from skillberth_sandbox.install import install
from skillberth_sandbox.runner import environment, limit_errors, shells
from skillberth_sandbox.runner.output import CappedOutput
from skillberth_sandbox.runner.preparing import failures
from tests.support.skill_packages import node_folder


@pytest.mark.parametrize(
    "name", ["AWS_SECRET", "api_key", "GH_TOKEN", "PGPASSWORD", "SENTRY_DSN", "Conn_Str"]
)
def test_names_that_look_like_secrets_are_dropped(name):
    assert environment.scrub({name: "x", "LANG": "C", "PWD": "/"}) == {"LANG": "C", "PWD": "/"}


def test_pip_is_told_to_trust_a_plain_http_mirror_only():
    def trusted(url):
        return environment.for_commands({"PIP_INDEX_URL": url}).get("PIP_TRUSTED_HOST")

    assert trusted("http://me:word@mirror.test:81/simple") == "mirror.test:81"
    assert trusted("https://mirror.test/simple") is None


def test_the_installs_authorities_are_added_to_the_images(tmp_path):
    (tmp_path / "extra.pem").write_text("EXTRA")
    (tmp_path / "pod.pem").write_text("POD")
    (tmp_path / "image.pem").write_text("IMAGE")
    given = {"HOME": str(tmp_path), "NODE_EXTRA_CA_CERTS": f"{tmp_path}/image.pem"}
    assert environment.trust_certificates(given) == {}
    given |= {"SKILLBERTH_CA_BUNDLE": f"{tmp_path}/extra.pem", "SKILLBERTH_POD_CA": f"{tmp_path}/pod.pem"}
    env = environment.trust_certificates(given)
    bundle = Path(env["SSL_CERT_FILE"])
    assert "BEGIN CERTIFICATE" in bundle.read_text()
    assert bundle.read_text().endswith("IMAGE\nEXTRA\nPOD\n")
    assert env["NODE_EXTRA_CA_CERTS"] == env["PIP_CERT"] == env["DENO_CERT"] == str(bundle)
    os.utime(bundle, (0, 0))
    assert (environment.trust_certificates(given), bundle.stat().st_mtime) == (env, 0)


def test_a_python_environment_that_was_left_half_made_is_finished(tmp_path):
    environment.make_virtual_environment(str(tmp_path))
    (tmp_path / ".venv/pyvenv.cfg").unlink()
    environment.make_virtual_environment(str(tmp_path))
    command = [tmp_path / ".venv/bin/python", "-c", "import sys; print(sys.prefix)"]
    assert subprocess.check_output(command, text=True, timeout=60).strip() == str(tmp_path / ".venv")


@pytest.mark.parametrize(("code", "cause"), [(errno.EDQUOT, "NO_DISK"), (errno.EACCES, "OTHER")])
def test_an_install_blames_the_disk_for_its_error_and_not_for_a_packages_name(code, cause):
    error = OSError(code, os.strerror(code), "/packages/diskcache-5.6.dist-info")
    assert failures.from_system_error(error).cause.name == cause


@pytest.mark.slow
@pytest.mark.parametrize(
    "preload", ["", "delete module.constructor.registerHooks"], ids=["current", "before-22.15"]
)
def test_node_imports_the_package_of_the_skill_that_holds_the_script(tmp_path, preload):
    for skill in "ab":
        (package := tmp_path / f"{skill}-packages/node_modules/pin").mkdir(parents=True)
        (package / "index.js").write_text(f"module.exports = 'of {skill}'")
        (tmp_path / skill).mkdir()
    (tmp_path / "b/run.mjs").write_text("import pin from 'pin'; console.log(pin)")
    (tmp_path / "preload.cjs").write_text(preload)
    skills = "\n".join(f"{tmp_path}/{skill}\t{tmp_path}/{skill}-packages/node_modules" for skill in "ab")
    hook = Path(runner.__file__).with_name("preparing") / "node_hook.cjs"
    command = [node_folder() / "node", "-r", "./preload.cjs", "-r", hook, "b/run.mjs"]
    env = {"SKILLBERTH_NODE_PACKAGES": skills}
    assert subprocess.check_output(command, cwd=tmp_path, env=env, timeout=60) == b"of b\n"


def test_node_is_told_to_use_a_proxy_only_if_there_is_one():
    assert environment.for_commands({"https_proxy": "http://proxy.test"})["NODE_USE_ENV_PROXY"] == "1"
    assert "NODE_USE_ENV_PROXY" not in environment.for_commands({"https_proxy": ""})


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(st.text("ab \n", max_size=20)), st.integers(1, 60))
def test_capped_output_is_whole_or_a_true_start_and_end(pieces, limit):
    capped, whole = CappedOutput(limit), "".join(pieces)
    for piece in pieces:
        capped.add(piece.encode())
    assert capped.truncated == (len(whole) > limit)
    if capped.truncated:
        head, _, rest = capped.text().partition("\n[skillberth: ")
        left_out, _, tail = rest.partition(" bytes left out]\n")
        assert (whole.startswith(head), whole.endswith(tail)) == (True, True)
        assert len(head + tail) == len(whole) - int(left_out) <= limit
    else:
        assert capped.text() == whole


@pytest.mark.parametrize(("printed", "secret"), [("AB CD EF", "AB CD EF"), ("QUJDREVG", "ABCDEF")])
def test_a_cut_never_leaves_part_of_a_secret(printed, secret):
    for limit in range(1, 100):
        capped = CappedOutput(limit, [secret])
        capped.add(f"x {printed} y\n".encode() * 20)
        assert not any(map(str.isupper, capped.text().replace(printed, "")))


@pytest.mark.parametrize(
    ("file", "counted", "note"),
    [
        ("memory.events", "oom 9\noom_kill {}\n", limit_errors.NO_MEMORY),
        ("memory/memory.oom_control", "oom_kill_disable 0\noom_kill {}\n", limit_errors.NO_MEMORY),
        ("pids.events", "max {}\n", limit_errors.NO_PROCESSES),
    ],
)
def test_only_a_limit_that_was_hit_during_the_command_is_named(tmp_path, file, counted, note):
    (tmp_path / file).parent.mkdir(exist_ok=True)
    (tmp_path / file).write_text(counted.format(1))
    limits = limit_errors.KernelCounters([], str(tmp_path))
    before = limits.counts()
    assert limits.notes(before, 1) == []
    (tmp_path / file).write_text(counted.format(2))
    assert limits.notes(before, 137) == [note]


@pytest.mark.parametrize(
    ("code", "status", "words"),
    [
        (errno.ENOSPC, 507, "disk is full"),
        (errno.EAGAIN, 507, "processes"),
        (errno.EROFS, 403, "can write to"),
    ],
)
def test_a_system_error_becomes_advice(code, status, words):
    refusal = limit_errors.explain(OSError(code, os.strerror(code), "/a"))
    assert (refusal.status, words in str(refusal)) == (status, True)


@pytest.mark.parametrize("shell", ["bash", "sh"])
def test_a_kept_shell_runs_nothing_when_it_cannot_enter_the_folder(shell, tmp_path):
    script = shells._script("touch wrong", "/absent", {}) + shells._script("touch right", str(tmp_path), {})
    result = subprocess.run([shell], input=script, cwd=tmp_path, capture_output=True, timeout=20)
    assert (os.listdir(tmp_path), b"/absent" in result.stderr) == (["right"], True)


def test_an_image_without_python_exits_127_and_says_so(tmp_path):
    install(tmp_path)
    install(tmp_path)
    launcher = tmp_path / "run"
    launcher.write_text(launcher.read_text().replace("/usr/", "/absent/"))
    result = subprocess.run(["/bin/sh", launcher], env={"PATH": "/absent"}, capture_output=True, timeout=20)
    assert (result.returncode, b"no Python 3.9" in result.stderr) == (127, True)


def test_the_runner_is_python_39_and_needs_only_the_standard_library():
    imported = set()
    for file in Path(runner.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text(), feature_version=(3, 9))):
            if isinstance(node, ast.Import):
                imported |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                imported.add(node.module)
    assert {"os"} <= {name.partition(".")[0] for name in imported} <= sys.stdlib_module_names
