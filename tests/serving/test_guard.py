import contextlib

import pytest

from metaprompter_jax.cli.main import main
from metaprompter_jax.serving import process
from metaprompter_jax.serving.guard import allowed_site
from metaprompter_jax.serving.service import Service
from metaprompter_jax.serving.settings import ServerSettings
from tests.serving.test_service import EXPORT, Echo, connect


@contextlib.contextmanager
def served(*hosts):
    service, allowed = Service(ServerSettings()), [allowed_site(host) for host in hosts]
    with (
        process.listen(port=0) as listener,
        process.serving(service.app, listener, allowed=allowed),
        connect(listener.getsockname()[1]) as client,
    ):
        service.start(Echo(), "id")
        yield lambda headers: client.post("/predict", json={"texts": ["a"]}, headers=headers)


@pytest.fixture(scope="module")
def ask():
    with served("Router.example", "proxy.example:8443", "https://secure.example/") as ask:
        yield ask


@pytest.mark.parametrize(
    "headers",
    [
        {},
        {"Host": "LocalHost:9000"},
        {"Host": "[::1]:9000"},
        {"Host": "localhost:9", "Origin": "http://localhost:9", "Sec-Fetch-Site": "same-origin"},
        {"Host": "router.example", "Origin": "https://router.example"},
        {"Host": "proxy.example:8443", "Origin": "https://proxy.example:8443"},
        {"Host": "secure.example"},
        # A proxy has dropped the port, or rewritten all of Host.
        {"Host": "proxy.example", "Origin": "https://proxy.example:8443"},
        {"Origin": "http://proxy.example:8443"},
        {"Origin": "http://router.example:8080"},
        {"Origin": "https://secure.example"},
        {"Origin": "https://unlisted.example", "Sec-Fetch-Site": "same-origin"},
    ],
    ids=str,
)
def test_this_machines_clients_are_served(ask, headers):
    assert ask(headers).status_code == 200


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "site.example", "Origin": "http://site.example", "Sec-Fetch-Site": "same-origin"},
        {"Host": "127.0.0.1.site.example"},
        {"Host": "[::1"},
        {"Origin": "http://site.example"},
        {"Origin": "null"},
        {"Host": "192.0.2.1"},
        {"Origin": "http://proxy.example:9999"},
        {"Origin": "https://router.example", "Sec-Fetch-Site": "cross-site"},
        {"Host": "localhost:9", "Origin": "http://localhost:10"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
    ],
    ids=str,
)
def test_other_sites_are_refused(ask, headers):
    response = ask(headers)
    assert response.status_code == 403 and list(response.json()) == ["detail"]


def test_a_server_that_is_open_to_others_takes_any_name(monkeypatch):
    monkeypatch.setattr(process, "_is_loopback", lambda listener: False)
    with pytest.warns(match="Other machines"), served() as ask:
        assert ask({"Host": "router.example"}).status_code == 200


@pytest.mark.filterwarnings("ignore:Other machines")
@pytest.mark.parametrize(("is_loopback", "by_address"), [(True, 403), (False, 503)])
def test_serve_takes_only_the_names_that_it_is_given(monkeypatch, is_loopback, by_address):
    def run(app, listener, start, **names):
        with process.serving(app, listener, **names), connect(listener.getsockname()[1]) as client:
            for host in ("a", "b:8443", "c", "192.0.2.1:8000"):
                statuses.append(client.get("/health", headers={"Host": host}).status_code)

    statuses = []
    monkeypatch.setattr(process, "run", run)
    monkeypatch.setattr(process, "_is_loopback", lambda listener: is_loopback)
    flags = [f"--classifier={EXPORT}", "--port=0", "--allow_host=a", "--allow_host=b:8443"]
    assert main(["serve", *flags]) == 0
    assert statuses == [503, 503, 403, by_address]
