"""Two nodes on PostgreSQL, behind the guide's nginx configuration: TLS, a prefix and tokens."""

import base64
import re
from pathlib import Path
from types import SimpleNamespace

import pytest

from machinery import Client
from tests.api.auth.conftest import TOKENS, Credentials
from tests.console.browser import PromptedBrowser
from tests.console.visitor import fail
from tests.support.databases import create_database
from tests.support.nginx import Nginx
from tests.support.postgres import Postgres
from tests.support.server import Server
from tests.support.thrift import Jobs
from tests.support.waiting import eventually

pytestmark = [
    *(pytest.mark.needs(it) for it in ("chromium", "nginx", "postgres")),
    pytest.mark.sqlite,  # It brings its own database, so a second run would only repeat it.
]

GUIDE = Path(__file__).parents[2] / "docs/guides/console.md"
ADDRESSES = "return [...document.querySelectorAll('[href], [src], [action]')].map((it) => ['href', 'src', 'action'].map((name) => it.getAttribute(name)).find(Boolean))"  # noqa: E501


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    credentials, nginx = Credentials(folder), Nginx(folder / "nginx")
    with Postgres(fsync="off") as postgres:
        settings = {
            "database": create_database(postgres),
            "access_file": credentials.access_file(),
            "insecure": "thrift",
            "http_allowed_hosts": "ops.test",
        }
        nodes = [Server(folder / name, **settings) for name in ("node1", "node2")]
        try:
            own = credentials.issue("proxy")
            configuration = re.search(r"(?s)```nginx\n(.*?)```", GUIDE.read_text())[1]
            for old, new in {
                "node1:8022": nodes[0].start().http,
                "node2:8022": nodes[1].start().http,
                "listen 443": f"listen {nginx.address}",
                "/etc/nginx/ops.pem": own.certificate,
                "/etc/nginx/ops.key": own.key,
            }.items():
                assert old in configuration
                configuration = configuration.replace(old, str(new))
            nginx.configure(configuration)
            nginx.start()
            host = f"ops.test:{nginx.address.rpartition(':')[2]}"
            yield SimpleNamespace(nodes=nodes, host=host, url=f"https://{host}/machinery")
        finally:
            nginx.stop()  # A kill would leave its worker running.
            for node in nodes:
                node.kill()
    assert not any("Traceback" in node.log for node in nodes)


@pytest.fixture
def server(site):
    return site.nodes[0]


@pytest.fixture
def operator(browser):
    """A browser that sends an operator's token."""
    password = base64.b64encode(f"me:{TOKENS['operator']}".encode()).decode()
    browser.driver.execute_cdp_cmd("Network.enable", {})
    headers = {"Authorization": f"Basic {password}"}
    browser.driver.execute_cdp_cmd("Network.setExtraHTTPHeaders", {"headers": headers})
    return browser


def test_every_link_of_every_page_stays_under_the_prefix(operator, site, jobs, job_type):
    key = fail(jobs, jobs.start(job_type, reference=job_type), "down")
    with Client(site.nodes[0].thrift) as client:
        client.schedules.declare(job_type, job_type, every=86_400)
    operator.open(f"{site.url}/incidents/cause?type={job_type}&cause=down", "Repair 1 job")
    paths = ["/", "/incidents/", "/bulk", "/workers", "/schedules", "/nothing"]
    paths += [f"/schedules/named?name={job_type}", f"/search?type={job_type}"]
    for path in [*paths, f"/search?jump=yes&q={key}"]:
        operator.open(site.url + path, "Workers")
        assert operator.driver.current_url.startswith(site.url + "/")
        assert not [it for it in operator.run(ADDRESSES) if not it.startswith(("/machinery/", "#"))]
        assert operator.run("return getComputedStyle(document.body).margin") == "0px"
    operator.click("#form-repair button")
    operator.wait_for("The job was repaired")
    assert operator.driver.current_url == f"{site.url}/machines/jobs/{key}"
    assert jobs.history(key)[-1]["by"] == "the-operator"


def test_a_form_that_reaches_both_nodes_at_once_acts_once(operator, site, jobs, job_type):
    send_four_times = """
    const [form, done] = [document.getElementById(arguments[0]), arguments[1]];
    const options = { method: "POST", body: new URLSearchParams(new FormData(form)) };
    const send = () => fetch(form.getAttribute("action"), options).then((it) => it.text());
    Promise.all([send(), send(), send(), send()]).then(done);
    """

    def counts(form, *texts):
        pages = operator.driver.execute_async_script(send_four_times, f"form-{form}")
        return [sum(text in page for page in pages) for text in texts]

    alone, *group = [fail(jobs, key, "down") for key in jobs.start_many(job_type, 3)]
    operator.open(f"{site.url}/machines/jobs/{alone}", "Repair this job")
    assert counts("repair", "The job was repaired", "repaired by the-operator. If") == [1, 3]

    operator.open(f"{site.url}/incidents/cause?type={job_type}&cause=down", "Repair 2 jobs")
    assert sum(counts("repair", "It has begun", "its action runs once")) == 4
    operator.open(f"{site.url}/bulk", f"Repaired 2 jobs of {job_type}")
    assert operator.text().count(job_type) == 1
    assert [jobs.kinds(key).count("repaired") for key in (alone, *group)] == [1, 1, 1]

    with Client(site.nodes[1].thrift) as client:
        client.schedules.declare(job_type, job_type, every=365 * 86_400)
        operator.open(f"{site.url}/schedules/named?name={job_type}", "Run now")
        assert counts("run_now", "One extra run was started", "it has run once") == [1, 3]
        assert len(client.schedules.get(job_type).last_runs) == 1


def test_a_repair_and_its_page_go_on_when_the_nodes_are_restarted(operator, site, jobs, job_type):
    keys = [fail(jobs, key, "down") for key in jobs.start_many(job_type, 4)]
    operator.open(f"{site.url}/incidents/cause?type={job_type}&cause=down", "Repair 4 jobs")
    operator.run("document.querySelector('select').add(new Option('', 8000, true, true))")
    operator.click("#form-repair button.primary")
    operator.wait_for(f"of 4 jobs of {job_type}")
    for node in site.nodes:
        node.kill()
    operator.wait_for("The server does not answer", "#stale")  # nginx answers 502
    site.nodes[0].start()
    operator.wait_for(f"Repaired 4 jobs of {job_type}")
    assert [Jobs(site.nodes[0]).kinds(key).count("repaired") for key in keys] == [1] * 4
    site.nodes[1].start()


def test_a_wrong_token_is_explained_and_can_be_changed_or_given_up(site, request):
    browser = PromptedBrowser()
    request.addfinalizer(browser.driver.quit)
    browser.passwords += [TOKENS["client"]]
    browser.run("location = arguments[0]", f"{site.url}/")
    browser.wait_for("This token cannot use the console")
    assert "the-client has the role client" in browser.text()

    browser.passwords += [TOKENS["operator"]]
    browser.click("a.primary")
    browser.wait_for("the-operator", "#account")

    browser.click("#account summary")
    browser.click("#account a")
    browser.wait_for("You are signed out")
    browser.click("#signed-out a")
    browser.wait_for("an operator's token as the password")
    assert "Incidents" not in browser.text()

    browser.passwords += [TOKENS["operator"]] * 2
    browser.click("#problem a")
    browser.wait_for("the-operator", "#account")
    browser.click("#account summary")
    browser.click("#account a")  # The same token can be given again.
    eventually(lambda: not browser.passwords and browser.text("h1") == "Overview")
