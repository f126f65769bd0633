"""`skillberth exec`: a command in a session, through the provisioner, so that it is audited."""

import asyncio
import contextlib
import functools
import shlex
import sys
import uuid
from collections.abc import AsyncIterator, Callable
from typing import Annotated, TextIO
from urllib.parse import quote

import typer

from skillberth.client import Approval, CommandResult, Preparing, Sandbox
from skillberth.client.approval_watch import ApprovalWatch
from skillberth_cli import cluster, request_secrets, sessions, transfers
from skillberth_cli.approval_prompt import ApprovalPrompt, Decision
from skillberth_cli.terminal import plain, preparing_line

_TIMED_OUT, _KILLED = 124, 137  # as timeout(1) and a shell report them

app = typer.Typer(rich_markup_mode=None)


@app.command()
def exec_(
    session: Annotated[
        str, typer.Argument(help="A SandboxSession's name; with --url or --user, a sandbox id.")
    ],
    command: Annotated[
        list[str], typer.Argument(help="After --: one shell line, or a program and its arguments.")
    ],
    user: sessions.User = None,
    group: sessions.Groups = None,
    profile: sessions.Profile = None,
    stdin: Annotated[
        bool,
        typer.Option("--stdin", "-i", help="Read standard input to its end, and give it to the command."),
    ] = False,
    secret: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Pass this variable of your environment to the command."),
    ] = None,
    skill: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="Give the command this skill's packages, even if it does not name its folder.",
        ),
    ] = None,
    timeout: Annotated[float, typer.Option(min=0.1, help="Seconds until the command is killed.")] = 600,
    url: sessions.Url = None,
    namespace: cluster.Namespace = None,
    context: cluster.Context = None,
) -> None:
    """Run a command in a sandbox session, and exit with its code."""
    env = request_secrets.from_environment(secret or ())
    line = command[0] if len(command) == 1 else shlex.join(command)

    async def run() -> int:
        async with sessions.opened(session, user, profile, url, namespace, context, group) as target:
            redirection = await _send_input(target.sandbox) if stdin else ""
            return await _run(target, redirection + line, env, skill or [], timeout)

    raise typer.Exit(asyncio.run(run()))


async def _send_input(sandbox: Sandbox) -> str:
    """The sandbox API has no standard input, so it goes into a file. Returns the shell code that opens it."""
    path = f"/tmp/skillberth-stdin-{uuid.uuid4().hex}"
    await sandbox.upload(path, transfers.pieces_of(sys.stdin.buffer))
    return f"exec <{path} || exit; rm {path}; "


@contextlib.asynccontextmanager
async def _asking(target: sessions.Target) -> AsyncIterator[tuple[ApprovalPrompt, Callable[[], None]]]:
    """Yields the prompt for approvals, and the function that the command's stream calls when they change."""

    async def decide(approval: Approval, decision: Decision) -> None:
        await target.provisioner.decide(approval.sandbox_id, approval.id, decision)

    @functools.cache  # The notice is shown once.
    def cannot_decide() -> None:
        _write(
            sys.stderr,
            "skillberth: a call may be waiting for approval, which only the session's maker can give\n",
        )

    async with ApprovalPrompt(decide, _how_to_decide).running() as prompt:
        if target.own_id is None:
            yield prompt, cannot_decide
        else:
            watch = ApprovalWatch(functools.partial(target.provisioner.approvals, target.own_id), prompt)
            async with watch.during_command() as hint:
                yield prompt, hint


def _how_to_decide(approval: Approval) -> str:
    path = f"/api/sandboxes/{quote(approval.sandbox_id, safe='')}/approvals/{quote(approval.id, safe='')}"
    return (
        f"""Waiting. To decide, send {{"decision": "approve"}} or "reject" to the provisioner's POST {path}"""
    )


async def _run(
    target: sessions.Target, line: str, env: dict[str, str], skills: list[str], timeout: float
) -> int:
    def show_progress(progress: Preparing) -> None:
        text = f"skillberth: {preparing_line(progress.skill, progress.message)}\n"
        prompt.outside_question(functools.partial(_write, sys.stderr, text))

    sandbox = target.sandbox
    async with (
        _asking(target) as (prompt, hint),
        contextlib.aclosing(
            sandbox.stream(
                line, env=env, timeout=timeout, skills=skills, on_approvals=hint, on_preparing=show_progress
            )
        ) as events,
    ):
        async for event in events:
            await prompt.wait_for_answer()
            if notice := (event.notice if isinstance(event, CommandResult) else sandbox.take_notice()):
                _write(sys.stderr, f"skillberth: {notice}\n")
            if isinstance(event, CommandResult):
                return _exit_code(event, timeout)
            _write(sys.stdout if event.stream == "stdout" else sys.stderr, event.text)
    raise AssertionError("a stream ends with a result or an error")


def _exit_code(result: CommandResult, timeout: float) -> int:
    if result.truncated:
        _write(sys.stderr, "skillberth: the output was cut; write it to a file and download that\n")
    if result.status == "timed_out":
        _write(sys.stderr, f"skillberth: killed after {timeout:g} s; --timeout allows more\n")
        return _TIMED_OUT
    if result.exit_code is None:
        return _KILLED
    return result.exit_code if result.exit_code >= 0 else 128 - result.exit_code


def _write(stream: TextIO, text: str) -> None:
    stream.write(plain(text) if stream.isatty() else text)
    stream.flush()
