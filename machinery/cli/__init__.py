"""The `machinery` command. A subcommand's module is imported only when it is used.

So the help and the shell's completion of commands come from the table below, and load nothing.
"""

import difflib
import pkgutil
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click
from click.shell_completion import CompletionItem

from machinery.core.errors import MachineryError
from machinery.core.masking import masked

# By section and name: where the command is within this package, and its line in the help.
_SECTIONS = {
    "Run": {
        "serve": ("serve:serve", "Run the server"),
        "worker": ("worker:worker", "Run an application's worker in supervised processes"),
        "processor": ("processor:processor", "Serve a machine over Thrift"),
        "demo": ("demo:demo", "Watch a shop's jobs run, fail and be repaired"),
    },
    "Start work": {
        "submit": ("submit:submit", "Submit a job, or a file of them"),
        "schedule": ("schedules:schedule", "Start jobs by the calendar, or at an interval"),
        "start": ("driving:start", "Start a machine of any namespace"),
        "call": ("driving:call", "Call a machine"),
    },
    "Look": {
        "stats": ("overview:stats", "Count jobs by type and state"),
        "incidents": ("overview:incidents", "Show what has failed and why"),
        "list": ("overview:list_", "List jobs or machines"),
        "show": ("reading:show", "Show one job or machine"),
        "history": ("reading:history", "Print or follow its events"),
        "workers": ("overview:workers", "List the connected workers"),
    },
    "Intervene": {
        "repair": ("actions:repair", "Resolve incidents, so that they run again"),
        "run-now": ("actions:run_now", "End the delay or backoff of jobs"),
        "cancel": ("actions:cancel", "Cancel jobs and incidents"),
        "destroy": ("actions:destroy", "Delete jobs or machines with their histories"),
        "pause": ("rules:pause", "Stop delivering a type of job"),
        "resume": ("rules:resume", "Deliver a paused type again"),
        "limit": ("rules:limit", "Limit a type's concurrency or rate"),
    },
    "Look after the store": {
        "backup": ("backup:backup", "Copy a live SQLite store into a file"),
        "verify": ("verify:verify", "Check the store against its histories"),
        "migrate": ("migrate:migrate", "Bring the database's schema up to date"),
        "copy": ("copy:copy", "Copy a SQLite store into PostgreSQL"),
    },
    "Set up": {
        "completion": ("completion:completion", "Print the completion script for a shell"),
    },
}
_COMMANDS = {name: entry for section in _SECTIONS.values() for name, entry in section.items()}


@contextmanager
def _errors_for_people() -> Iterator[None]:
    try:
        yield
    except MachineryError as error:
        raise click.ClickException(str(error)) from None
    except click.UsageError as error:  # it quotes what was typed
        error.message = masked(error.message)  # type: ignore[misc]
        raise


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in _COMMANDS:
            command: click.Command = pkgutil.resolve_name(f"{__name__}.{_COMMANDS[cmd_name][0]}")
            return command
        if not ctx.resilient_parsing:
            for near in difflib.get_close_matches(cmd_name, _COMMANDS, n=1):
                ctx.fail(f"No such command {cmd_name!r}. Did you mean {near!r}?")
        return None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, _COMMANDS))
        for title, section in _SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(width), it[1]) for name, it in section.items()])

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        names = [name for name in _COMMANDS if name.startswith(incomplete)]
        commands = [CompletionItem(name, help=_COMMANDS[name][1]) for name in names]
        return commands + click.Command.shell_complete(self, ctx, incomplete)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with _errors_for_people():
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with _errors_for_people():
            return super().invoke(ctx)


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="`machinery COMMAND --help` explains one. Paged? Begin with `machinery incidents`.",
)
@click.version_option(package_name="machinery")
def main() -> None:
    """A durable state-machine and job service."""
