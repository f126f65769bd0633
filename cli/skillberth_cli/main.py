"""The `skillberth` command. A verb's module is imported only when that verb runs, so help is instant."""

import gc
import importlib
import io
import sys
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from skillberth.errors import SkillberthError
from skillberth_cli.terminal import one_line

VERBS = {
    "check": "Check skills offline, as the operator would.",
    "review": "Review one skill's readiness for publishing.",
    "push": "Check skills, store them and apply them.",
    "rollback": "Show who changed a skill, and pin an earlier revision.",
    "import": "Bring over the skills of a DeerFlow install.",
    "exec": "Run a command in a sandbox session.",
    "cp": "Copy files into or out of a sandbox session.",
    "chat": "Chat with the agent in the terminal.",
    "secrets": "Store your own keys for skills.",
    "usage": "Show the tokens that users have spent.",
    "audit": "Show what sandboxes can do and did.",
    "connect": "Sign in to an Integration with OAuth.",
    "keys": "Manage API keys.",
    "users": "List users, and remove one who has left.",
    "doctor": "Find out what is wrong with an install.",
    "backup": "Write a release into one encrypted file.",
    "restore": "Bring a release back from a backup.",
    "install": "Install or upgrade the Helm release.",
    "uninstall": "Remove the Helm release, and with --purge its data.",
}


class _Verbs(TyperGroup):
    """Lists a stub for each verb, and swaps in the real command when one is chosen."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        for verb, summary in VERBS.items():
            self.add_command(TyperCommand(verb, help=summary))

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        if (verb := args[0]) in VERBS:
            module = importlib.import_module(
                f"skillberth_cli.commands.{'import_' if verb == 'import' else verb}"
            )
            command = typer.main.get_command(module.app)
            command.name = verb
            command.params = [param for param in command.params if not _is_completion(param.name)]
            self.add_command(command)
        return super().resolve_command(ctx, args)


def _is_completion(name: str | None) -> bool:
    return name in ("install_completion", "show_completion")


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(f"skillberth {version('skillberth')}")
        raise typer.Exit


app = typer.Typer(
    cls=_Verbs,
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Run Agent Skills for many users on Kubernetes."""


def main() -> None:
    gc.set_threshold(10_000)  # At the default, `check` spends 8% of its time collecting garbage.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # not every terminal can show every name
    try:
        app()
    except SkillberthError as error:
        typer.echo(f"error: {one_line(str(error))}", err=True)
        sys.exit(1)
