"""The `machinery` command. A subcommand's module is imported only when it is used."""

import pkgutil
from typing import Any

import click

from machinery.core.errors import MachineryError

_COMMANDS = {
    "serve": "machinery.cli.serve:serve",
    "processor": "machinery.cli.processor:processor",
    "worker": "machinery.cli.worker:worker",
    "migrate": "machinery.cli.migrate:migrate",
    "copy": "machinery.cli.copy:copy",
    "demo": "machinery.cli.demo:demo",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return pkgutil.resolve_name(_COMMANDS[cmd_name]) if cmd_name in _COMMANDS else None

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except MachineryError as error:
            raise click.ClickException(str(error)) from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="machinery")
def main() -> None:
    """A durable state-machine and job service."""
