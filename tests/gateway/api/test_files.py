"""A thread's uploads and outputs, through the end of its sandbox."""

import asyncio
import contextlib
import random
import shutil
import socket
import uuid
from dataclasses import replace
from urllib.parse import quote

import pytest
from prometheus_client import REGISTRY

from skillberth.client import FileInfo, Listing, ProvisionerError, SandboxGoneError
from skillberth.errors import SkillberthError
from skillberth_gateway.files import rules
from skillberth_gateway.files.objects import Objects
from skillberth_gateway.runs import supervisor
from tests.support.agent_world import FolderSandbox
from tests.support.chats import AGENT, said
from tests.support.folder_sandboxes import FolderSandboxes
from tests.support.gateway_server import gateway, gateway_process
from tests.support.keeper_pod import KeeperPod
from tests.support.model_server import call, hang, say
from tests.support.provisioner_site import provisioner_site
from tests.support.s3_server import BUCKET, S3Server
from tests.support.stub_api import AdmittingKube, MovedClock
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow
on_both = pytest.mark.parametrize("storage", ["sqlite", "postgres"], indirect=True)

MIB = 2**20


class Chat:
    """One user's thread on one gateway."""

    def __init__(self, served, model, user="alice", thread="t"):
        self.served, self.http, self.sdk = served, served.http(user), served.sdk(user)
        self.model, self.thread, self.root = model, thread, f"/threads/{thread}"

    async def made(self):
        await self.sdk.threads.create(thread_id=self.thread)
        return self

    def start(self, *steps):
        key = uuid.uuid4().hex
        steps = [call("bash", command=step) if isinstance(step, str) else step for step in steps]
        return key, self.model.script(key, *steps, say("Done."))

    async def run(self, *steps):
        """Returns what the model read as the result of each step. A string is a command."""
        key, script = self.start(*steps)
        self.values = await self.sdk.runs.wait(self.thread, AGENT, input=said(key))
        return [result.strip() for result in script.requests[-1].tool_results[-len(steps) :]]

    async def upload(self, name, content):
        return await self.http.post(f"{self.root}/uploads", files={"files": (name, content)})

    async def listing(self, folder="outputs"):
        return (await self.http.get(f"{self.root}/files", params={"path": folder})).raise_for_status().json()

    async def get(self, path):
        return await self.http.get(f"{self.root}/files/{quote(path)}")

    async def contents(self, folder="outputs"):
        files = (await self.listing(folder))["files"]
        return {file["name"]: (await self.get(file["path"][1:])).raise_for_status().content for file in files}


@pytest.fixture
def sandboxes(tmp_path):
    return FolderSandboxes(tmp_path / "sandboxes")


@pytest.fixture
def objects(tmp_path):
    """Lists the stored objects."""
    return lambda: [path for path in (tmp_path / "files").rglob("*") if path.is_file()]


@pytest.fixture
def chatting(storage, model, sandboxes, tmp_path):
    @contextlib.asynccontextmanager
    async def opened(provisioner=sandboxes, kube=None, **settings):
        if "://" in str(storage):
            settings.setdefault("files", {"url": f"file://{tmp_path}/files"})
        options = {"values": {"gateway": settings}, "provisioner": provisioner, "kube": kube}
        async with gateway(storage, model.url, **options) as served:
            yield await Chat(served, model).made()

    return opened


@on_both
async def test_files_are_served_without_a_sandbox_and_are_back_before_the_next_command(chatting, sandboxes):
    large = random.Random(1).randbytes(6 * MIB)
    async with chatting() as chat:
        (stored,) = (await chat.upload('say "hi".txt', large)).json()["files"]
        assert (stored["name"], stored["kept"]) == ('say "hi".txt', True)
        made = await chat.run("cd ../outputs; mkdir a; echo tide >a/b; touch empty; echo 1 >.hidden")
        assert made == ["(no output)"]
        before = await chat.listing()

        sandboxes.end_all()
        assert await chat.listing() == before
        assert await chat.contents() == {"b": b"tide\n", "empty": b""}
        assert await chat.contents("uploads") == {'say "hi".txt': large}
        assert sandboxes.running() == []

        first, second = await chat.run("cat ../outputs/{a/b,.hidden}; wc -c <../uploads/say*", "true")
        assert first.endswith(f"are back in place.\n\ntide\n1\n{6 * MIB}")
        assert ("Lost" in first, second) == (False, "(no output)")


async def test_user_and_model_are_told_of_other_files_though_an_upload_starts_the_next_sandbox(
    chatting, sandboxes
):
    async with chatting() as chat:
        await chat.run("echo draft >notes.md")
        assert "notice" not in await chat.listing()
        sandboxes.end_all()
        lost = 'An earlier sandbox has ended. Lost with it: "workspace/notes.md".'
        assert (await chat.listing())["notice"] == lost
        assert (await chat.get("workspace/notes.md")).status_code == 404

        await chat.upload("a.txt", b"a")
        assert (await chat.listing())["notice"] == lost
        sandboxes.end_all()
        (result,) = await chat.run("ls")
        assert result.startswith(f"Note: {lost}")
        assert chat.values["messages"][-2]["additional_kwargs"]["skillberth_notice"].startswith(lost)


async def test_a_subagent_finds_the_files_and_its_own_are_kept(chatting, sandboxes, model):
    async with chatting() as chat:
        await chat.upload("a.txt", b"tide")
        sandboxes.end_all()
        model.script("copy it", call("bash", command="cp ../uploads/a.txt ../outputs/b.txt"), say("Copied."))
        (result,) = await chat.run(call("task", prompt="copy it"))
        assert ("new sandbox" in result, result.endswith("Copied.")) == (True, True)
        sandboxes.end_all()
        assert await chat.contents() == {"b.txt": b"tide"}


@pytest.mark.parametrize("session_ends", [False, True])
async def test_a_sandbox_that_goes_in_the_middle_of_a_run_costs_no_kept_file(
    chatting, monkeypatch, session_ends
):
    real = FolderSandbox.list_dir

    async def list_dir(self, path, **options):
        if session_ends and not self.root.exists():
            raise SandboxGoneError(404, "the session has ended")
        return await real(self, path, **options)

    monkeypatch.setattr(FolderSandbox, "list_dir", list_dir)
    replacement = "" if session_ends else "; mkdir -p /mnt/user-data/{workspace,uploads,outputs}"
    async with chatting() as chat:
        _, gone, after = await chat.run(
            "echo tide >../outputs/a", f'rm -r "$(cd ../../..; pwd)"{replacement}', "cat ../outputs/a"
        )
        assert ("may not have been kept" in gone, after.endswith("\ntide")) == (True, True)


@pytest.mark.parametrize("old_runner", [False, True])
async def test_quick_rewrites_and_deletions_reach_the_copies(
    chatting, sandboxes, objects, monkeypatch, old_runner
):
    if old_runner:
        described = FolderSandbox._described
        monkeypatch.setattr(
            FolderSandbox, "_described", lambda *both: replace(described(*both), changed_ns=None)
        )
    async with chatting() as chat:
        await chat.upload("u", b"1\n")
        await chat.run(
            "cd ..; echo 2 >uploads/u; touch outputs/{a,b}", *(f"echo {n} >../outputs/a" for n in "123")
        )
        sandboxes.end_all()
        await chat.run("cd ..; rm outputs/b; cp uploads/u outputs/c; echo 3 >uploads/u")
        sandboxes.end_all()
        assert await chat.contents("/mnt/user-data") == {"u": b"3\n", "a": b"3\n", "c": b"2\n"}
        assert len(objects()) == 3


async def test_a_file_whose_copying_is_cut_short_is_named_as_lost(chatting, sandboxes, monkeypatch):
    copying = asyncio.Event()

    async def never(*_):
        copying.set()
        await asyncio.Event().wait()

    monkeypatch.setattr(Objects, "put", never)
    monkeypatch.setattr(supervisor, "_LAST_COPY_SECONDS", 0)
    async with chatting() as chat:
        key, _ = chat.start("echo large >../outputs/a")
        run = await chat.sdk.runs.create("t", AGENT, input=said(key))
        await asyncio.wait_for(copying.wait(), 60)
        await chat.sdk.runs.cancel("t", run["run_id"], wait=True)
        assert (await chat.listing())["files"][0]["not_kept_because"] == rules.CUT_SHORT
        sandboxes.end_all()
        assert 'Lost with it: "outputs/a"' in (await chat.listing())["notice"]


async def test_an_upload_can_take_a_free_name_instead_of_replacing(chatting, sandboxes):
    names = ["a.v1.csv", "b.tar.gz", ".env", "c"]
    async with chatting() as chat:
        for month in (b"jan", b"feb"):
            form = [("files", (name, month)) for name in names]
            reply = await chat.http.post("/threads/t/uploads?if_exists=rename", files=form)
            sandboxes.end_all()
        renamed = [file["name"] for file in reply.json()["files"]]
        assert renamed == ["a.v1-2.csv", "b-2.tar.gz", ".env-2", "c-2"]
        contents = [(await chat.get(f"uploads/{name}")).content for name in names + renamed]
        assert contents == [b"jan"] * 4 + [b"feb"] * 4


async def test_an_unchanged_file_is_not_copied_again(chatting, sandboxes, objects):
    async with chatting() as chat:
        await chat.upload("a", b"a")
        before = objects()
        await chat.run("true")
        sandboxes.end_all()
        await chat.run("true")
        assert objects() == before != []


async def test_a_thread_keeps_files_in_a_sandbox_that_an_expired_thread_has_left(chatting, sandboxes):
    async with chatting() as chat:
        await chat.run("true")
        await chat.served.services.threads.hide_unused(0)
        await chat.made()
        assert await chat.run("echo tide >../outputs/a") == ["(no output)"]
        sandboxes.end_all()
        assert await chat.contents() == {"a": b"tide\n"}


async def test_what_a_cancelled_command_has_written_is_kept(chatting, sandboxes, objects):
    async with chatting() as chat:
        key, _ = chat.start("echo half >../outputs/a; exec sleep 60")
        run = await chat.sdk.runs.create("t", AGENT, input=said(key))

        async def has_begun():
            return await chat.contents() == {"a": b"half\n"}

        await eventually(has_begun)
        assert (await chat.listing())["files"][0]["kept"] is False
        await chat.sdk.runs.cancel("t", run["run_id"], wait=True)

        async def is_kept():
            return (await chat.listing())["files"][0]["kept"]

        await eventually(is_kept)
        sandboxes.end_all()
        assert await chat.contents() == {"a": b"half\n"}


@on_both
async def test_a_file_past_the_users_limit_says_so_and_deleting_frees_room(chatting, sandboxes, model):
    async with chatting(limits={"fileBytesPerUser": 100_000}) as chat:
        other = await Chat(chat.served, model, thread="other").made()
        await other.upload("a", b"a" * 60_000)
        refused = await chat.upload("b", b"b" * 60_000)
        assert (refused.status_code, "limit of 100,000 bytes; delete" in refused.text) == (507, True)
        assert (await other.upload("a", b"A" * 70_000)).json()["files"][0]["kept"]
        assert (await (await Chat(chat.served, model, "bob").made()).upload("b", b"b" * 60_000)).is_success

        told, quiet = await chat.run("cd ../outputs; head -c 60000 /dev/zero >big; echo 1 >small", "true")
        assert told.startswith('Note: Not kept: "outputs/big" (your files would pass their limit')
        assert quiet == "(no output)"
        big, small = (await chat.listing())["files"]
        assert (big["kept"], "limit" in big["not_kept_because"], small["kept"]) == (False, True, True)
        assert len((await chat.get("outputs/big")).content) == 60_000
        await chat.served.services.files.update_gauges()
        fullest = {"limit": "fileBytesPerUser"}
        assert REGISTRY.get_sample_value("skillberth_gateway_fullest_user_ratio", fullest) == 0.74096
        assert REGISTRY.get_sample_value("skillberth_gateway_file_bytes", {"store": "folder"}) == 134_096

        await other.sdk.threads.delete("other")
        await chat.run("head -c 99000 /dev/zero >../outputs/small")
        sandboxes.end_all()
        assert await chat.contents() == {"big": bytes(60_000), "small": b"1\n"}
        assert (await chat.listing())["notice"].endswith('earlier version is left of "outputs/small".')


async def test_files_leave_room_for_chat_on_a_nearly_full_volume(chatting, tmp_path):
    async with chatting(limits={"volumeReserveBytes": int(shutil.disk_usage(tmp_path).free * 0.7)}) as chat:
        refused = await chat.upload("a", b"a")
        assert (refused.status_code, refused.json()["detail"]) == (507, rules.VOLUME_FULL)
        assert await chat.run("echo still here") == ["still here"]


@pytest.mark.parametrize("way", ["thread", "user", "retention"])
async def test_files_go_with_their_thread_and_their_user(chatting, model, objects, way):
    async with chatting(kube=AdmittingKube(MovedClock()), threadRetentionDays=30) as chat:
        bob, database = await Chat(chat.served, model, "bob", "own").made(), chat.served.services.database
        await asyncio.gather(chat.upload("a", b"of alice"), bob.upload("a", b"of bob"))
        assert (await bob.http.get("/threads/t/files/uploads/a")).status_code == 404
        if way == "thread":
            await chat.sdk.threads.delete("t")
        elif way == "user":
            (await chat.served.http("admin").delete("/users/alice")).raise_for_status()
        else:
            await database.query("UPDATE gateway_threads SET updated_at = 0 WHERE thread_id = 't'")

        async def has_one_record():
            return len(await database.query("SELECT * FROM gateway_files")) == 1

        await eventually(has_one_record)
        assert [path.read_bytes() for path in objects()] == [b"of bob"]


@pytest.mark.parametrize("storage", ["postgres"], indirect=True)
async def test_postgresql_without_a_bucket_works_and_says_that_files_are_not_kept(chatting, sandboxes):
    async with chatting(files={}) as chat:
        (stored,) = (await chat.upload("a", b"a")).json()["files"]
        assert (stored["kept"], "gateway.files.url" in stored["not_kept_because"]) == (False, True)
        (told,) = await chat.run("cp ../uploads/a ../outputs/b")
        assert told.startswith('Note: Not kept: "outputs/b"')
        assert await chat.contents() == {"b": b"a"}
        sandboxes.end_all()
        lost = 'An earlier sandbox has ended. Lost with it: "outputs/b", "uploads/a".'
        assert await chat.listing() == {"files": [], "truncated": False, "notice": lost}
        assert lost in (await chat.run("true"))[0]


async def test_while_the_bucket_is_away_no_command_runs_without_its_files_and_no_kept_one_is_lost(
    chatting, sandboxes
):
    async with chatting() as chat:
        store = chat.served.services.files
        await chat.upload("a", b"tide")
        with socket.socket() as deaf:
            deaf.bind(("127.0.0.1", 0))
            settings = {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{deaf.getsockname()[1]}"}
            settings |= {"AWS_ACCESS_KEY_ID": "key", "AWS_SECRET_ACCESS_KEY": "secret"}
            working, store.objects = store.objects, Objects.at("s3://away", settings)
            (told,) = await chat.run("echo 1 >../outputs/b")
            assert told.startswith('Note: Not kept: "outputs/b" (the gateway\'s store of files failed')
            sandboxes.end_all()
            assert (await chat.get("uploads/a")).status_code == 503
            assert "could not be put back" in (await chat.run("touch ran"))[0]
            assert not sandboxes.running()[0].local("/mnt/user-data/workspace/ran").exists()
        store.objects = working
        (after,) = await chat.run("cat ../uploads/a")
        assert ('Lost with it: "outputs/b"' in after, after.endswith("tide")) == (True, True)


async def test_a_file_that_the_next_sandbox_refuses_stays_kept(chatting, sandboxes, monkeypatch):
    real = FolderSandbox.upload

    async def upload(self, path, content):
        if path.endswith("big"):
            raise ProvisionerError(507, "no room")
        await real(self, path, content)

    async with chatting() as chat:
        await chat.run("cd ../outputs; echo 1 >big; echo 2 >small")
        sandboxes.end_all()
        monkeypatch.setattr(FolderSandbox, "upload", upload)
        (told,) = await chat.run("ls ../outputs")
        assert told.endswith('Could not be put back: "outputs/big" (the sandbox is full).\n\nsmall')
        assert await chat.contents() == {"big": b"1\n", "small": b"2\n"}


@pytest.mark.parametrize("size", [10, 6 * MIB])
async def test_a_file_that_outgrows_its_listed_size_is_not_stored(chatting, objects, monkeypatch, size):
    async def download(self, path):
        yield bytes(size)
        yield b"more"

    monkeypatch.setattr(FolderSandbox, "download", download)
    async with chatting() as chat:
        (told,) = await chat.run(f"head -c {size} /dev/zero >../outputs/log")
        assert rules.STILL_WRITTEN in told
        await eventually(lambda: not objects())


class _RootedSandbox:
    """A real sandbox whose /mnt/user-data lies in a temporary folder."""

    def __init__(self, sandbox, folder):
        self._sandbox, self._folder = sandbox, str(folder)

    def __getattr__(self, name):
        return getattr(self._sandbox, name)

    def _local(self, path):
        return path.replace("/mnt/user-data", self._folder, 1)

    def upload(self, path, content):
        return self._sandbox.upload(self._local(path), content)

    def download(self, path):
        return self._sandbox.download(self._local(path))

    async def list_dir(self, path, **options):
        found = await self._sandbox.list_dir(self._local(path), **options)
        files = (replace(file, path=file.path.replace(self._folder, "/mnt/user-data", 1)) for file in found)
        return Listing(files, found.truncated)


@contextlib.asynccontextmanager
async def real_runner(sandboxes, folder):
    """Gives a function that empties the sandbox, as a new Pod would be."""
    with KeeperPod().serve() as pod:

        def empty():
            for path in pod.workspace.parent.iterdir():
                shutil.rmtree(path) if path.is_dir() else path.unlink()

        async with provisioner_site(pod, folder) as site:

            async def the_sandbox(*_, **__):
                return _RootedSandbox(site.sandbox, pod.workspace.parent)

            sandboxes.create = sandboxes.get = the_sandbox
            yield empty


async def test_a_file_that_is_replaced_by_one_of_its_size_and_time_is_copied(chatting, sandboxes, tmp_path):
    async with real_runner(sandboxes, tmp_path) as empty, chatting() as chat:
        await chat.run("echo 1 >a; echo 2 >b; touch -r a b; cp -p a ../outputs/c", "cp -p b ../outputs/c")
        empty()
        assert await chat.contents() == {"c": b"2\n"}


async def test_a_real_runners_odd_names_links_and_pipes_are_kept_or_reported(chatting, sandboxes, tmp_path):
    async with real_runner(sandboxes, tmp_path) as empty, chatting() as chat:
        (told,) = await chat.run(
            r"cd ../outputs; echo tide | tee $'caf\xe9' $'two\nlines' $'last\n' '%41 #?' >/dev/null;"
            " ln -s %41* link; ln -s none broken; ln -s . loop; mkfifo pipe; rmdir ../uploads"
        )
        assert told.startswith('Note: Not kept: "outputs/pipe" (it cannot be read as a file).')
        empty()
        (after,) = await chat.run("cat ../outputs/* | wc -l")
        assert ('Lost with it: "outputs/pipe"' in after, after[-2:]) == (True, "\n5")
        names = [r"caf\xe9", "two\nlines", "last\n", "%41 #?", "link"]
        assert await chat.contents() == dict.fromkeys(names, b"tide\n")


async def test_two_gateway_processes_share_files_through_a_real_bucket(postgres, model, sandboxes, tmp_path):
    large = random.Random(2).randbytes(12 * MIB)
    with S3Server(tmp_path) as s3:
        arguments = (postgres.new_database(), model.url, sandboxes.root, f"s3://{BUCKET}/release")
        env = {f"SKILLBERTH_BUCKET_SETTING_{name}": value for name, value in s3.settings.items()}
        async with (
            gateway_process(*arguments, env=env) as (first, one),
            gateway_process(*arguments, env=env) as (_, other),
        ):
            here, there = await Chat(one, model).made(), Chat(other, model)
            await here.upload("large.bin", large)
            await asyncio.gather(*(chat.upload("raced", b"x") for chat in (here, there) * 2))
            assert len(s3.stored()) == 2

            reply = hang()
            key, script = here.start("cp ../uploads/large.bin ../outputs/copy; touch ../outputs/empty", reply)
            await here.sdk.runs.create("t", AGENT, input=said(key))
            await asyncio.to_thread(script.wait_for, 2)
            first.kill()
            sandboxes.end_all()
            assert await there.contents() == {"copy": large, "empty": b""}

            async def is_free():
                return (await there.sdk.threads.get("t"))["status"] != "busy"

            await eventually(is_free)
            (compared,) = await there.run("cmp ../uploads/large.bin ../outputs/copy && echo same")
            assert compared.endswith("\nsame")
            assert [key.startswith("release/v1/") for key in s3.stored()] == [True] * 4
            await there.sdk.threads.delete("t")
            assert s3.stored() == []


@pytest.mark.parametrize(
    "path", ["/etc/passwd", "{}/../../x", "{}/a\0", "{}/\udce9", "{}/" + "a/" * 1000 + "a", "{}x/a"]
)
def test_a_listed_path_that_cannot_be_stored_is_left_out(path):
    folder = "/mnt/user-data/outputs"
    assert rules.is_storable(FileInfo("a", f"{folder}/a", False, 1), folder)
    assert not rules.is_storable(FileInfo("a", path.format(folder), False, 1), folder)


@pytest.mark.parametrize(("url", "settings"), [("nonsense", {}), ("s3://bucket", {"AWS_TYPO": "hunter2"})])
def test_a_wrong_setting_of_the_bucket_names_the_value_and_no_secret(url, settings):
    with pytest.raises(SkillberthError, match=r"gateway\.files\.url") as refusal:
        Objects.at(url, settings)
    assert "hunter2" not in str(refusal.value)
