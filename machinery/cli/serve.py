"""`machinery serve`."""

import asyncio
import gc
import logging
import os
import signal
from pathlib import Path

import click
import uvloop

from machinery.server import configuration, logs
from machinery.server.node import run_node
from machinery.server.settings import Settings

log = logging.getLogger(__name__)


def _options() -> list[click.Parameter]:
    options: list[click.Parameter] = []
    # The node's own settings come last in the class, and are what most people look for.
    for name in sorted(configuration.FIELDS, key=lambda name: name not in Settings.__annotations__):
        default = configuration.FIELDS[name].default
        shown = ",".join(map(str, default)) if isinstance(default, tuple) else str(default)
        text = configuration.description(name) + (f"  [default: {shown}]" if shown else "")
        metavar = "TEXT" if isinstance(default, str) else "N"
        options.append(click.Option([configuration.option(name)], metavar=metavar, help=text))
    return options


@click.command(params=_options())
@click.option(
    "--config",
    type=click.Path(path_type=Path),
    envvar="MACHINERY_CONFIG",
    help="A TOML file of settings.",
)
def serve(config: Path | None, **options: str | None) -> None:
    """Run the server.

    Each option, such as --grpc-port, is also a variable (MACHINERY_GRPC_PORT) and a key of the
    file (grpc_port).
    """
    given = {name: value for name, value in options.items() if value is not None}
    settings = configuration.load_settings(given, os.environ, config)
    logs.configure(settings.log_level)
    uvloop.run(_serve(settings))


async def _serve(settings: Settings) -> None:
    stop = asyncio.Event()
    loop = asyncio.get_running_loop()
    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, stop.set)
    async with run_node(settings) as node:
        # Steps make many short-lived objects and hardly a cycle, so collecting can be rare.
        gc.freeze()
        gc.set_threshold(50_000, 10, 10)
        addresses = ", ".join(f"{name} {address}" for name, address in node.addresses.items())
        log.info("ready: %s", addresses)
        signalled = asyncio.create_task(stop.wait())
        signalled.add_done_callback(lambda _: node.stop())
        await node.stopped()
        log.info("stopping")
    log.info("stopped")
