"""Serves the methods of a role to `benchmarks.child`, one line of JSON each way.

The process ends when its input does, so it never outlives the benchmark.
"""

import asyncio
import json
import os
import pkgutil
import sys
import traceback
from typing import Any, TextIO

import uvloop

from benchmarks import BenchmarkError


async def _answer(role: Any, request: dict[str, Any], replies: TextIO) -> None:
    try:
        reply = {"value": await getattr(role, request["method"])(**request["arguments"])}
    except BenchmarkError as error:
        reply = {"error": str(error)}
    except Exception:
        reply = {"error": traceback.format_exc()}
    print(json.dumps(reply), file=replies, flush=True)


async def _serve(role: Any) -> None:
    # Whatever a library prints must not be taken for a reply.
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    requests = asyncio.StreamReader()
    await asyncio.get_running_loop().connect_read_pipe(
        lambda: asyncio.StreamReaderProtocol(requests), sys.stdin
    )
    answers = []
    async for line in requests:
        answers.append(asyncio.create_task(_answer(role, json.loads(line), replies)))
    os._exit(0)


if __name__ == "__main__":
    uvloop.run(_serve(pkgutil.resolve_name(sys.argv[1])()))
