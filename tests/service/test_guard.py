"""Every URL here is at a port that the test holds, or is refused before any connection."""

import json
import re
import socket
import threading
import time
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import partita
from partita.service import server
from partita.service.guard import LOGIN_S
from tests.support.clips import grey_ramp, write_clip
from tests.support.service import PASSWORD, Client, dead_camera, serving

SEEDED = settings(
    max_examples=60, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
JSON = {"Content-Type": "application/json"}
ROUTES = [
    *[("GET", path) for path in ("/", "/plan", "/metrics", "/api/status", "/api/streams", "/nothing")],
    *[("GET", f"/api/streams/a/{part}") for part in ("snapshot.jpg", "live.mjpg", "events")],
    ("POST", "/api/streams"),
    ("DELETE", "/api/streams/a"),
]


@pytest.fixture(scope="module")
def dead():
    with dead_camera() as url:
        yield url


@pytest.fixture
def client(dead):
    with serving(most_streams=3) as made:
        yield made


@pytest.fixture
def locked():
    with serving(token="sesame+ 1") as made, Client(made.base_url) as stranger:
        yield stranger


@pytest.mark.parametrize("host", ["0.0.0.0", "", "::", "192.0.2.1", "example.invalid", "127.0.0.1.invalid"])
def test_only_loopback_is_bound_without_a_token(host, monkeypatch):
    monkeypatch.setattr(socket, "socket", None)  # so that nothing could be bound
    with pytest.raises(partita.PartitaError, match="PARTITA_TOKEN"), server.bound(host, 0, has_token=False):
        pass


def test_a_port_that_is_taken():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        with pytest.raises(partita.PartitaError, match=r"in use\. Choose another"):
            with server.bound("localhost", taken.getsockname()[1], has_token=False):
                pass


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "example.invalid"},
        {"Host": "localhost.example.invalid:80"},
        {"Origin": "http://example.invalid"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "image"},
        {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "iframe"},
    ],
)
def test_other_hosts_and_origins_are_refused(client, headers):
    assert {client.request(*route, headers=headers).status_code for route in ROUTES} == {403}


def test_our_own_origin_and_a_link_from_elsewhere_are_let_in(client):
    for headers in (
        {"Host": "[::1]:80"},
        {"Host": "LOCALHOST:9", "Origin": "http://localhost:9"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"},
    ):
        assert client.get("/", headers=headers).status_code == 200


@pytest.mark.parametrize(
    "headers",
    [{}, {"Authorization": "Bearer"}, {"Authorization": "Bearer s"}, {"Authorization": "sesame+ 1"}],
)
def test_a_token_guards_all_but_the_health_check(locked, headers):
    assert {locked.request(*route, headers=headers).status_code for route in ROUTES} == {401}
    assert locked.get("/healthz", headers=headers).text == "ok\n"
    bearer = {"Authorization": "Bearer sesame+ 1", "Host": "cameras.example.invalid"}
    assert locked.get("/api/streams", headers=bearer).json() == []
    assert locked.get("/", headers=bearer | {"Origin": "http://other.invalid"}).status_code == 403


def test_a_login_is_signed_and_ends(locked, monkeypatch):
    assert locked.post("/login", data={"token": "sesame"}).status_code == 401
    cookie = locked.post("/login", data={"token": "sesame+ 1"}).headers["set-cookie"]
    locked.cookies.clear()
    assert "HttpOnly" in cookie and "sesame" not in cookie
    login, later_s = cookie.partition(";")[0], time.time() + LOGIN_S + 1
    assert locked.get("/metrics", headers={"Cookie": login}).status_code == 200
    assert locked.get("/metrics", headers={"Cookie": login.replace("=", "=1")}).status_code == 401
    monkeypatch.setattr(time, "time", lambda: later_s)
    assert locked.get("/metrics", headers={"Cookie": login}).status_code == 401


def test_what_is_no_camera_is_refused(client, dead):
    local = ["clip.mp4", "/dev/video99", "file:///clip.mp4", "pipe:99", "concat:a.mp4|b.mp4", "data:,x", ""]
    wrapped = [start + dead for start in ("cache:", "async:", "subfile,,start,0,end,9,,:", "hls+")]
    spoilt = [dead + end for end in ("\r\nX: y", "\0", " a", "a" * 2048)]
    hostless = ["", "/main", "[", "127.0.0.1:99999/", f"127.0.0.1:{PASSWORD}/x@127.0.0.1/main"]
    for url in [*local, *wrapped, *spoilt, *(f"rtsp://{rest}" for rest in hostless)]:
        reply = client.post("/api/streams", json={"name": "a", "url": url})
        assert (reply.status_code, PASSWORD in reply.text, client.streams()) == (400, False, {}), url


@pytest.mark.parametrize(
    ("name", "playlist"),
    [
        ("a.m3u8", "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{}\n#EXT-X-ENDLIST\n"),
        ("a.ffconcat", "ffconcat version 1.0\nfile {}\n"),
    ],
)
def test_a_playlist_cannot_name_a_local_file(client, tmp_path, name, playlist):
    (tmp_path / name).write_text(playlist.format(write_clip(tmp_path / "own.ts", grey_ramp(9)).as_uri()))
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as site:
        threading.Thread(target=site.serve_forever, args=(0.02,)).start()
        try:
            client.add("a", f"http://127.0.0.1:{site.server_port}/{name}")
            stream = client.when("a", lambda x: x["state"] != "connecting")
        finally:
            site.shutdown()
    assert (stream["state"] in ("down", "failed"), stream["counts"]["read"]) == (True, 0)


def test_bodies_are_limited(client):
    assert client.post("/api/streams", content=b" " * 9000, headers=JSON).status_code == 413
    assert client.post("/api/streams", content=iter([b" " * 5000] * 2), headers=JSON).status_code == 413
    assert client.post("/api/streams", content=b"[" * 8000, headers=JSON).status_code == 400
    assert client.post("/api/streams", content=b"{}").status_code == 415


@SEEDED
@given(st.text() | st.text("ab./-_\n\\ %<", max_size=4) | st.text("a", min_size=60, max_size=70))
def test_a_name_is_taken_only_if_it_is_a_harmless_folder(client, dead, name):
    reply = client.post("/api/streams", json={"name": name, "url": dead})
    is_harmless = (
        name.isascii() and name[:1].isalnum() and len(name) <= 64 and not re.search(r"[^\w.-]", name)
    )
    assert reply.status_code == (201 if is_harmless else 400)
    if is_harmless:
        assert client.delete(reply.headers["location"]).json()["name"] == name


_VALUES = st.recursive(
    st.none() | st.integers() | st.text("ab:. "),  # with no slash, none is a URL
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["name", "url", "model"]), inner),
)


@SEEDED
@given(st.binary().filter(lambda body: b"url" not in body) | _VALUES.map(json.dumps))
def test_any_other_body_is_a_400(client, body):
    reply = client.post("/api/streams", content=body, headers=JSON)
    assert (reply.status_code, list(reply.json()), client.streams()) == (400, ["error"], {})


@settings(SEEDED, max_examples=15)
@given(st.lists(st.tuples(st.booleans(), st.sampled_from("abcdA")), min_size=6, max_size=14))
def test_adding_and_removing_act_as_a_bounded_set(client, dead, steps):
    names = []
    for adds, name in [*steps, *[(False, name) for name in "abcdA"]]:
        if adds:
            reply = client.post("/api/streams", json={"name": name, "url": dead})
            is_taken = name.lower() in map(str.lower, names)
            assert reply.status_code == (409 if is_taken else 429 if len(names) == 3 else 201)
            names += [name] * reply.is_success
        else:
            reply = client.delete(f"/api/streams/{name}")
            assert reply.status_code == (200 if name in names else 404)
            names = [other for other in names if other != name]
        assert (list(client.streams()), PASSWORD in reply.text) == (names, False)
