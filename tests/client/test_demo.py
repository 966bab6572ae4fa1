import os
import subprocess

from tests.support.server import MACHINERY


def test_the_demo_tells_its_whole_story_and_leaves_nothing_behind(tmp_path):
    done = subprocess.run(
        [*MACHINERY, "demo"],
        capture_output=True,
        text=True,
        timeout=60,
        cwd=tmp_path,
        env=os.environ | {"TMPDIR": str(tmp_path), "COLUMNS": "100"},
    )
    assert (done.returncode, done.stderr) == (0, "")
    for part in ("again in 0.5 s", "incident  ", "repaired", "handler ran: 1.", "2,000 jobs"):
        assert part in done.stdout
    assert list(tmp_path.iterdir()) == []
