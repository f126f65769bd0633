"""The build step of docker/lark-cli-broker, with /bin/true in the place of lark-cli."""

import hashlib
import runpy
import shutil
import tarfile
from pathlib import Path

import pytest

from tests.support.broker import ROOT, free_port


@pytest.fixture
def fetch(tmp_path):
    script = runpy.run_path(str(ROOT / "docker/lark-cli-broker/fetch.py"))
    architecture = script["ARCHITECTURES"][script["platform"].machine()]
    (tmp_path / "staged" / f"linux-{architecture}").mkdir(parents=True)

    def run():
        script["main"](f"http://127.0.0.1:{free_port()}", str(tmp_path / "staged"), str(tmp_path / "out"))
        return (tmp_path / "out").read_bytes()

    run.binary = tmp_path / f"staged/linux-{architecture}/lark-cli"
    run.archive = tmp_path / f"staged/lark-cli-{script['VERSION']}-linux-{architecture}.tar.gz"
    run.pin = lambda digest: script["CHECKSUMS"].update({architecture: digest})
    return run


def test_a_staged_binary_must_be_a_real_file_for_this_architecture(fetch):
    fetch.binary.symlink_to("/bin/true")
    with pytest.raises(SystemExit, match="symbolic link"):
        fetch()
    fetch.binary.unlink()
    fetch.binary.write_text("#!/bin/sh\n")
    with pytest.raises(SystemExit, match="no Linux binary"):
        fetch()
    shutil.copy("/bin/true", fetch.binary)
    assert fetch() == Path("/bin/true").read_bytes()


def test_an_archive_must_have_the_pinned_checksum(fetch):
    with tarfile.open(fetch.archive, "w:gz", dereference=True) as archive:
        archive.add("/bin/true", "lark-cli")
    with pytest.raises(SystemExit, match="pinned SHA-256"):
        fetch()
    fetch.pin(hashlib.sha256(fetch.archive.read_bytes()).hexdigest())
    assert fetch() == Path("/bin/true").read_bytes()


def test_a_failed_download_points_to_staging(fetch, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with pytest.raises(SystemExit, match="into staged/"):
        fetch()
