import contextlib

import pytest

from metaprompter_jax.cli import serve
from metaprompter_jax.cli.main import main
from metaprompter_jax.serving import process
from metaprompter_jax.serving.service import Limits, Service
from tests.serving.test_service import Echo, connect


@contextlib.contextmanager
def served(*hosts):
    with (
        process.listen(port=0) as listener,
        contextlib.closing(Service(Limits())) as service,
        process.serving(service.app, listener, hosts),
        connect(listener.getsockname()[1]) as client,
    ):
        service.start(Echo())
        yield lambda headers: client.post("/predict", json={"texts": ["a"]}, headers=headers)


@pytest.fixture(scope="module")
def ask():
    with served("Router.example") as ask:
        yield ask


@pytest.mark.parametrize(
    "headers",
    [
        {},
        {"Host": "LocalHost:9000"},
        {"Host": "[::1]:9000"},
        {"Host": "localhost:9", "Origin": "http://localhost:9", "Sec-Fetch-Site": "same-origin"},
        {"Host": "router.example", "Origin": "https://router.example"},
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


def test_serve_takes_the_names_that_it_is_given(monkeypatch):
    def run(app, listener, start, hosts):
        with (
            process.serving(app, listener, hosts),
            connect(listener.getsockname()[1]) as own,
        ):
            found.extend(own.get("/health", headers={"Host": x}).status_code for x in "abc")

    found = []
    monkeypatch.setattr(process, "run", run)
    monkeypatch.setattr(serve, "opener", lambda *arguments: Echo)
    assert main(["serve", "--classifier=.", "--port=0", "--allow_host=a", "--allow_host=b"]) == 0
    assert found == [503, 503, 403]
