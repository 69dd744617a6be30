"""Downloads, from a local server that answers as Zenodo's records API does."""

import hashlib
import io
import json
import threading
import time
import zipfile
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from featstore.datasets import zenodo
from tests.support import sound, write


def archive(member):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as file:
        file.writestr(member, write("made.wav", sound(member, 8)).read_bytes())
    return buffer.getvalue()


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        server = self.server
        number, *rest = self.path.removeprefix("/api/records/").split("/")
        server.agents.add(self.headers["User-Agent"])
        if refusals := server.busy["file" if rest else "record"]:
            status, wait = refusals.pop(0)
            self.send_response(status)
            self.send_header("Retry-After", wait)
            self.end_headers()
            return
        start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if server.ranges else 0
        if rest:
            server.requests.append((rest[1], start))
            body = server.files[number][rest[1]][start:]
            body = body[:-1] + b"?" if server.corrupt else body
        else:
            files = [
                {
                    "key": key,
                    "size": len(data),
                    "checksum": f"md5:{hashlib.md5(data).hexdigest()}",
                    "links": {"self": f"{server.url}{self.path}/files/{key}/content"},
                }
                for key, data in server.files[number].items()
            ]
            body = json.dumps(
                {"metadata": {"title": "Sounds", "license": {"id": "cc-by-sa-4.0"}}, "files": files}
            ).encode()
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[: server.cuts.pop()] if rest and server.cuts else body)


@pytest.fixture
def server(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as served:
        served.url = f"http://127.0.0.1:{served.server_port}"
        served.requests, served.cuts, served.corrupt, served.ranges = [], [], False, True
        served.agents, served.busy, served.waits = set(), {"record": [], "file": []}, []
        mimii = {
            f"{snr}_dB_{m}.zip": archive(f"{m}/id_00/normal/{snr}.wav") for snr in (-6, 6) for m in ("fan", "pump")
        }
        dcase = {"dev_data_ToyCar.zip": archive("ToyCar/train/normal_id_01_0.wav"), "../README": b""}
        served.files = {"3384388": mimii, "3678171": dcase}
        monkeypatch.setenv("FEATSTORE_ZENODO", served.url)
        monkeypatch.setattr(zenodo.time, "sleep", served.waits.append)
        threading.Thread(target=served.serve_forever, args=(0.01,)).start()
        yield served
        served.shutdown()


def test_fetch_then_build(server, shell):
    for _ in range(2):
        ran = shell("featstore fetch mimii --machine fan --snr -6")
        assert (ran.code, ran.out) == (0, "data/-6_dB_fan.zip\n")
        assert "1 archive(s), 0.0 GB. Licence: CC-BY-SA-4.0." in ran.err
    assert server.requests == [("-6_dB_fan.zip", 0)]
    assert "fan.zarr: 1 extracted" in shell("featstore build --dataset mimii --features logmel").out
    assert shell("featstore fetch dcase --root dcase").out == "dcase/dev_data_ToyCar.zip\n"


@pytest.mark.parametrize("ranges", [True, False])
def test_a_broken_download_resumes(server, shell, ranges):
    server.cuts, server.ranges = [0] * 4 + [150_000], ranges
    ran = shell("featstore fetch dcase")
    assert (ran.code, list(Path("data").glob("*.zip"))) == (1, [])
    assert "again to resume" in ran.err
    assert shell("featstore fetch dcase").code == 0
    assert (server.requests[-1][1] > 0) == ranges
    assert Path("data/dev_data_ToyCar.zip").read_bytes() == server.files["3678171"]["dev_data_ToyCar.zip"]


def test_a_wrong_checksum_leaves_nothing(server, shell):
    server.corrupt = True
    assert "wrong checksum" in shell("featstore fetch dcase").err
    assert list(Path("data").glob("dev*")) == []


def test_someone_elses_file_is_not_overwritten(server, shell):
    path = write("data/dev_data_ToyCar.zip", format="WAV")
    before = path.read_bytes()
    assert "differs from Zenodo's" in shell("featstore fetch dcase").err
    assert path.read_bytes() == before


def test_a_wrong_choice_lists_the_archives(server, shell):
    ran = shell("featstore fetch mimii --snr 3")
    assert (ran.code, server.requests) == (2, [])
    assert "-6_dB_fan.zip, -6_dB_pump.zip" in ran.err


@pytest.mark.parametrize("part", ["record", "file"])
def test_a_busy_server_is_waited_for_as_long_as_it_asks(server, shell, part, monkeypatch):
    monkeypatch.setattr(time, "time", lambda: 1e9)
    server.busy[part] = [(429, "37"), (503, formatdate(1e9 + 90, usegmt=True)), (503, "soon")]
    assert shell("featstore fetch dcase").code == 0
    assert [wait for wait in server.waits if wait] == [37, 90, 8]
    assert {agent.partition("/")[0] for agent in server.agents} == {"featstore"}


@pytest.mark.parametrize("part", ["record", "file"])
@pytest.mark.parametrize(("wait", "waits"), [("7200", []), ("5", [5, 5, 5])])
def test_the_wait_for_a_busy_server_is_bounded(server, shell, part, wait, waits):
    server.busy[part] = [(429, wait)] * 99
    ran = shell("featstore fetch dcase")
    assert (ran.code, server.waits) == (1, waits)
    assert f"again in {int(wait):,} s" in ran.err
