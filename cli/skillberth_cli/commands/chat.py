"""`skillberth chat`: talk to the agent from a terminal or a script."""

import asyncio
import os
import shlex
import signal
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer
from prompt_toolkit import PromptSession
from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document

from skillberth.errors import SkillberthError
from skillberth_cli import cluster, gateway, request_secrets
from skillberth_cli.conversation import Conversation, note
from skillberth_cli.terminal import one_line
from skillberth_cli.thread_files import checked_attachments, short_path

_COMMANDS = {
    "new": "Start a new thread.",
    "status": "Show the thread and its active skills; `/status clear` clears them.",
    "help": "List the commands and your skills.",
}
# These names are not reserved, so a skill that has one of them comes first.
_FILE_COMMANDS = {
    "attach": "`/attach FILE…` sends files with your next message.",
    "files": "List the thread's uploads and outputs.",
    "download": "`/download [PATH…]` saves files of the thread here. Default: all outputs.",
}

app = typer.Typer(rich_markup_mode=None)


@app.command()
def chat(
    message: Annotated[
        str | None,
        typer.Argument(help="Send this and exit. Piped input is sent too, if there is no message."),
    ] = None,
    agent: Annotated[
        str | None, typer.Option(help="A named agent. Default: the thread's, or lead_agent.")
    ] = None,
    thread: Annotated[str | None, typer.Option(help="Continue this thread, or start it.")] = None,
    secret: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Send this variable of your environment as a request secret."),
    ] = None,
    attach: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="Upload this file with the first message.")
    ] = None,
    download: Annotated[
        Path | None,
        typer.Option(
            metavar="FOLDER", file_okay=False, help="Save the files that the agent presents in this folder."
        ),
    ] = None,
    url: gateway.Url = None,
    namespace: cluster.Namespace = None,
    context: cluster.Context = None,
) -> None:
    """Chat with the agent. `/skill-name task` activates a skill. The key comes from SKILLBERTH_API_KEY."""
    secrets = request_secrets.from_environment(secret or ())
    attachments = checked_attachments(attach or [])
    if message is None and not sys.stdin.isatty():
        message = sys.stdin.buffer.read().decode("utf-8-sig", "replace").rstrip()
    if message is not None and not (message.strip() or attachments):
        raise SkillberthError("the message is empty; give one as an argument or on standard input")

    async def run() -> bool:
        async with gateway.connect(url, namespace, context) as (http, reconnect):
            conversation = Conversation(http, agent or "lead_agent", thread, secrets, reconnect)
            conversation.attachments = attachments
            if thread and not agent:
                await conversation.adopt_threads_agent()
            if message is not None:
                conversation.can_answer = thread is not None
                has_succeeded = await conversation.send(message)
                advice = f"--thread {conversation.thread} goes on with this chat, and `/download` then"
                await _deliver(conversation, download, advice)
                return has_succeeded
            await _converse(conversation, download)
            return True

    raise typer.Exit(0 if asyncio.run(run()) else 1)


class SlashCompleter(Completer):
    """Completes the names of skills and commands after a slash."""

    def __init__(self, skills: dict[str, str]) -> None:
        self.skills = skills

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterable[Completion]:
        typed = document.text_before_cursor
        for name, description in sorted((_FILE_COMMANDS | self.skills | _COMMANDS).items()):
            if typed and f"/{name}".startswith(typed):
                yield Completion(f"/{name} ", -len(typed), f"/{name}", one_line(description))


async def _converse(conversation: Conversation, downloads: Path | None) -> None:
    completer = SlashCompleter(await conversation.skills())
    session: PromptSession[str] = PromptSession("you> ", completer=completer)
    note("Type / for skills and commands. Ctrl-C stops a reply, and Ctrl-D leaves.")
    while True:
        try:
            line = await session.prompt_async()
            if line.strip():
                command, _, rest = line.strip().partition(" ")
                if command[0] == "/" and command[1:] in _FILE_COMMANDS.keys() - completer.skills.keys():
                    await _act_on_files(conversation, command[1:], rest, downloads or Path())
                else:
                    await _act(conversation, line)
                    await _deliver(conversation, downloads, "`/download`")
                completer.skills = await conversation.skills()  # The agent may have written a skill.
        except KeyboardInterrupt:
            pass
        except EOFError:
            note(f"Go on later with --thread {conversation.thread}")
            return
        except SkillberthError as error:
            note(f"error: {error}")


async def _act(conversation: Conversation, line: str) -> None:
    match line.split():
        case ["/new"]:
            conversation.start_anew()
            note("This is a new thread.")
        case ["/status"]:
            active = ", ".join(await conversation.active_skills()) or "none"
            note(f"Thread {conversation.thread}, agent {conversation.agent}. Active skills: {active}.")
        case ["/status", "clear"]:
            await conversation.clear_active_skills()
            note("No skill is active now.")
        case ["/help"]:
            for name, description in (_FILE_COMMANDS | await conversation.skills() | _COMMANDS).items():
                note(f"/{name}  {description}"[:120])
        case _:
            await _send_until_interrupted(conversation, line)


async def _act_on_files(conversation: Conversation, command: str, arguments: str, folder: Path) -> None:
    try:
        names = shlex.split(arguments)
    except ValueError:
        raise SkillberthError("a quote is not closed; write names as in a shell") from None
    if command == "attach":
        added = [Path(os.path.expanduser(name)) for name in names]
        conversation.attachments = checked_attachments([*conversation.attachments, *added])
        note(f"Your next message takes: {', '.join(map(str, conversation.attachments)) or 'no file'}")
    elif command == "files":
        for line in await conversation.files.described():
            note(line)
    else:
        paths = names or [file["path"] for file in (await conversation.files.listing("outputs"))["files"]]
        if not paths:
            note("The thread has no outputs.")
        await _save(conversation, paths, folder)


async def _deliver(conversation: Conversation, folder: Path | None, advice: str) -> None:
    """Saves the files that the last reply presented, or says how to."""
    paths, conversation.presented = conversation.presented, []
    if folder:
        await _save(conversation, paths, folder)
    elif paths:
        note(f"Files: {', '.join(map(short_path, paths))}. {advice} saves them.")


async def _save(conversation: Conversation, paths: Iterable[str], folder: Path) -> None:
    for path in paths:
        note(f"Saved {await conversation.files.download(path, folder)}")


async def _send_until_interrupted(conversation: Conversation, line: str) -> None:
    loop, sending = asyncio.get_running_loop(), asyncio.create_task(conversation.send(line))
    previous = signal.signal(signal.SIGINT, lambda *_: loop.call_soon_threadsafe(sending.cancel))
    try:
        await asyncio.wait([sending])
    finally:
        signal.signal(signal.SIGINT, previous)
    if sending.cancelled():
        await conversation.await_cancellation()
        note("Stopped.")
    else:
        sending.result()
