"""Nobody sees or changes anything without the token, and no other site can act for someone who has it."""

import http.client
import socket

import pytest

from appliance.console.app import create_app
from appliance.console.guard import GUESS_WINDOW_SECONDS, GUESSES, SESSION_SECONDS
from appliance.console.server import serving
from appliance.console.settings import ConsoleSettings
from appliance.errors import UsageError
from appliance.service.config import Config
from tests.console.conftest import AS_A_BROWSER, TOKEN, sign_in


def guarded_routes(app):
    for rule in app.url_map.iter_rules():
        if rule.endpoint not in ("static", "sign_in"):
            yield rule.rule.replace("<int:number>", "1"), "POST" if "POST" in rule.methods else "GET"


def with_console(config, **settings):
    return config.model_copy(update={"console": ConsoleSettings(**settings)})


def test_the_console_is_off_unless_configured_and_then_on_loopback():
    assert Config().console is None
    assert Config(console={}).console.host == "127.0.0.1"


def test_every_route_asks_for_the_token(app, client):
    routes = list(guarded_routes(app))
    assert len(routes) > 10
    for path, method in routes:
        assert client.open(path, method=method, query_string={"token": TOKEN}).status_code == 401, path
    assert client.get("/", headers=AS_A_BROWSER).location == "/sign-in"


def test_every_change_needs_the_key_of_its_own_session(app, client):
    sign_in(client)
    another_key = sign_in(app.test_client())
    for path, method in guarded_routes(app):
        for form in ({}, {"form_key": another_key}, {"form_key": "é"}):
            assert method == "GET" or client.post(path, data=form).status_code == 403, path


@pytest.mark.parametrize("origin", ["http://other.example", "http://localhost:9", "null"])
def test_another_site_can_neither_post_nor_use_up_the_guesses(client, origin):
    for _ in range(GUESSES):
        assert client.post("/sign-in", data={"token": "wrong"}, headers={"Origin": origin}).status_code == 403
    form = {"form_key": sign_in(client)}
    assert client.post("/sign-out", data=form, headers={"Origin": origin}).status_code == 403
    assert client.post("/sign-out", data=form, headers={"Origin": "http://localhost"}).status_code == 303


@pytest.mark.parametrize(
    ("host", "status"),
    [
        *((host, 200) for host in ("localhost:8642", "127.0.0.1:8642", "[::1]:8642", "ct-box.EXAMPLE")),
        *((host, 400) for host in ("other.example", "localhost.other.example", "127.0.0.1.other.example", "a@b")),
    ],
)
def test_only_known_host_names_are_answered(client, host, status):
    assert client.get("/sign-in", headers={"Host": host}).status_code == status


def test_guessing_is_limited_for_a_minute_and_no_token_is_logged(client, clock, caplog):
    def offer(token, address="127.0.0.1"):
        return client.post("/sign-in", data={"token": token}, environ_base={"REMOTE_ADDR": address}).status_code

    assert [offer(f"{TOKEN} é") for _ in range(GUESSES)] == [401] * GUESSES
    assert offer(TOKEN) == 429
    assert offer(TOKEN, address="127.0.0.2") == 303
    clock.now += GUESS_WINDOW_SECONDS + 1
    assert offer(f" {TOKEN}\r\n") == 303
    assert TOKEN not in repr([vars(record) for record in caplog.records])


def test_a_session_ends_on_signing_out_even_for_a_copy_of_its_cookie(app):
    client = app.test_client(use_cookies=False)
    cookie = client.post("/sign-in", data={"token": TOKEN}).headers["Set-Cookie"]
    assert "HttpOnly" in cookie and "SameSite=Strict" in cookie and TOKEN not in cookie
    headers = {"Cookie": cookie.partition(";")[0]}
    key = client.get("/", headers=headers).text.partition('name="form_key" value="')[2].partition('"')[0]
    assert client.post("/sign-out", data={"form_key": key}, headers=headers).status_code == 303
    assert client.get("/", headers=headers).status_code == 401


def test_a_session_expires(client, clock):
    sign_in(client)
    clock.now += SESSION_SECONDS - 1
    assert client.get("/").status_code == 200
    clock.now += 2
    assert client.get("/").status_code == 401


def test_pages_may_load_nothing_from_elsewhere_and_are_not_cached(client):
    sign_in(client)
    for path in ("/", "/sign-in", "/nowhere"):
        headers = client.get(path).headers
        assert "default-src 'none'" in headers["Content-Security-Policy"]
        assert "unsafe" not in headers["Content-Security-Policy"]
        assert headers["Cache-Control"] == "no-store"


def test_without_a_configured_token_a_private_one_is_made_and_kept(config):
    config, path = with_console(config), config.state / "console-token"
    assert create_app(config).test_client().post("/sign-in", data={"token": ""}).status_code == 401
    assert path.stat().st_mode & 0o777 == 0o600
    made = path.read_text()
    assert sign_in(create_app(config).test_client(), made)

    path.write_bytes(b"\xef\xbb\xbf" + TOKEN.encode() + b"\r\n")
    assert sign_in(create_app(config).test_client(), TOKEN)
    path.write_text("short\n")
    with pytest.raises(UsageError, match="fewer than 16 characters"):
        create_app(config)
    with pytest.raises(UsageError, match="fewer than 16 characters"):
        create_app(with_console(config, token=" " * 20))


def test_the_server_names_a_taken_port_limits_requests_and_frees_its_port(config):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        config = with_console(config, port=port)
        with pytest.raises(OSError, match=f"cannot listen on 127.0.0.1 port {port}"), serving(config):
            pass
    with serving(config):
        for headers, status in (({"Content-Length": str(10**9)}, 413), ({}, 401)):
            connection = http.client.HTTPConnection("127.0.0.1", port)
            connection.request("POST", "/sign-in", headers=headers)
            assert connection.getresponse().status == status
            connection.close()
    socket.create_server(("127.0.0.1", port)).close()
