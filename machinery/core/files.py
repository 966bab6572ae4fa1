"""Reads the TOML files that a server is started with."""

import tomllib
from pathlib import Path
from typing import Any

from machinery.core.errors import CannotStart


def read_toml(file: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise CannotStart(f"cannot read {file}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise CannotStart(f"{file} is not TOML in UTF-8: {error}") from None
