import functools
import hashlib
import http.server
import threading

import pytest

from lstnet_pl import UserError
from lstnet_pl.data.downloads import fetch

CHECKSUM = hashlib.sha256(b"1,2\n").hexdigest()


@pytest.fixture
def server(tmp_path, monkeypatch):
    (tmp_path / "a.txt").write_bytes(b"1,2\n")
    monkeypatch.setenv("LSTNET_PL_DATA", str(tmp_path / "cache"))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_file_is_downloaded_once(server, tmp_path):
    assert fetch("set/a.txt", f"{server}/a.txt", CHECKSUM).read_bytes() == b"1,2\n"
    assert fetch("set/a.txt", f"{server}/gone.txt", CHECKSUM) == tmp_path / "cache/set/a.txt"


@pytest.mark.parametrize(
    ("name", "checksum", "message"), [("gone.txt", CHECKSUM, "cannot download"), ("a.txt", "0" * 64, "hash")]
)
def test_a_failed_download_names_the_remedy_and_leaves_nothing(server, tmp_path, name, checksum, message):
    with pytest.raises(UserError, match=f"{message}.* put .*a.txt"):
        fetch("a.txt", f"{server}/{name}", checksum)
    assert not list((tmp_path / "cache").iterdir())
