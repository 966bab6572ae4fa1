"""The examples of docs/worker.md do what the page says."""

import re
from pathlib import Path

import pytest

import machinery.worker
from tests.support.waiting import eventually

PAGE = (Path(__file__).parents[2] / "docs" / "worker.md").read_text()
EXAMPLES = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
# For each job type on the page: an input, and the state and output that it leads to.
JOBS = {
    "resize": ({"width": 800}, "completed", {"width": 400}),
    "greet": ({"name": "Ada"}, "completed", {"greeting": "Hello, Ada"}),
    "export": ({}, "ready", None),
    "charge": ({"bank_says": "declined"}, "caught", {"retry": False}),
    "add_tax": ({"customer": "c", "amount": 10}, "completed", {"customer": "c", "amount": 12}),
    "sign": ({"document": "lease"}, "completed", {"signed": True}),
    "sync": ({}, "completed", {}),
    "import": ({"rows": [1, 2]}, "completed", {"imported": 2}),
}


def job_type_of(example):
    return re.search(r'(?:handler|register)\("(\w+)"', example)[1]


@pytest.mark.parametrize("example", EXAMPLES, ids=job_type_of)
def test_the_example_runs(example, server, jobs):
    names = {"__name__": __name__}
    example = example.replace("from machinery import", "from machinery.worker import")
    exec(re.sub(r'Worker\(("[^"]*")?', f"Worker({server.grpc!r}, ", example), names)
    variables, state, output = JOBS[job_type_of(example)]
    with names["worker"]:
        key = jobs.start(job_type_of(example), variables, catch=["DECLINED"])
        if "on_signed" in names:
            eventually(lambda: names["awaiting_signature"])
            names["on_signed"]("lease")
        assert jobs.wait_for(key, state)["output"] == output


def test_the_page_names_every_option():
    for function in (machinery.worker.Worker.__init__, machinery.worker.Worker.register):
        assert [name for name in function.__kwdefaults__ if f"`{name}`" not in PAGE] == []
