"""A small file system of a test's own, which can really be full."""

import subprocess
import sys
import tempfile
from contextlib import contextmanager


@contextmanager
def small_disk(folder, megabytes):
    mount = ["mount", "-t", "tmpfs", "-o", f"size={megabytes}m", "tmpfs", folder]
    subprocess.run(mount, check=True, capture_output=True)
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def can_mount():
    try:
        with tempfile.TemporaryDirectory() as folder, small_disk(folder, 1):
            return sys.platform == "linux"
    except (OSError, subprocess.CalledProcessError):
        return False
