"""Posting audio to a real ``featstore serve``."""

import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import requests
import soxr
from prometheus_client.parser import text_string_to_metric_families

import featstore
from featstore.features import FEATURES
from featstore.service import limits
from featstore.service.cache import Cache, key
from tests import servers
from tests.audio.media import media
from tests.service.conftest import TOKEN, get, post, values
from tests.support import SR, encoded, sound

pytestmark = pytest.mark.xdist_group("service")
WAV = encoded(sound("any"))


def assert_right(answer, y, feature="logmel", sr=SR, **params):
    expected = featstore.extract(y, sr, feature, **params).numpy()
    np.testing.assert_allclose(values(answer), expected, atol=1e-3, rtol=1e-5, strict=True)


def metric(server, name, **labels):
    families = text_string_to_metric_families(get(server, "/metrics").text)
    return sum(s.value for f in families for s in f.samples if s.name == name and labels.items() <= s.labels.items())


@pytest.mark.parametrize("feature", FEATURES)
def test_each_feature_equals_the_python_call_and_is_then_a_hit(server, feature):
    y = sound(feature)
    first, again = post(server, encoded(y), feature), post(server, encoded(y, format="FLAC"), feature)
    assert_right(first, y, feature)
    assert (first.headers["X-Cache"], again.headers["X-Cache"], again.content) == ("miss", "hit", first.content)


def test_a_phones_recording_is_taken_within_the_limits(server):
    y = sound("phone")
    assert_right(post(server, media(y, "ipod", "alac")), y)
    assert post(server, media(np.zeros(601_000), "ipod", "alac", 1000)).status_code == 413


def test_options_and_json(server):
    left, right = sound("left", sr=32_000), sound("right", sr=32_000)
    stereo = encoded(np.stack([left, right], 1), 32_000)
    assert_right(post(server, stereo), left, sr=32_000)
    assert_right(post(server, stereo, "logmel?channel=mean"), (left + right) / 2, sr=32_000)
    assert_right(
        post(server, stereo, "mel?channel=1&sr=16000&n_mels=40"), soxr.resample(right, 32_000, SR), "mel", n_mels=40
    )
    as_json = post(server, stereo, Accept="application/x-npy;q=0.5, application/json").json()
    np.testing.assert_array_equal(np.float32(as_json), values(post(server, stereo, Accept="*/*")))


def test_the_cache_has_the_keys_of_a_store(server, home):
    store = featstore.open(home / "pump.zarr")
    clip = store.clips()[0]
    answer = post(server, (home.parent / "pump" / clip.path).read_bytes(), "mixed")
    np.testing.assert_allclose(values(answer), store.read(clip, "mixed"), atol=1e-3, rtol=1e-5)
    assert Cache(home / ".featstore-cache", 10**9).get(key(clip.content, store.recipe("mixed"))) == answer.content


BAD = {
    "empty": (b"", "logmel", 422, "is empty"),
    "text": (b"not audio" * 99, "logmel", 422, "cannot be decoded"),
    "only a header": (WAV[:44], "logmel", 422, "holds no samples"),
    "NaN": (encoded(np.full(999, np.nan), subtype="FLOAT"), "logmel", 422, "NaN"),
    "a low rate": (encoded(sound(0), 8000), "mixed", 422, "Resample with ?sr=16000"),
    "no such channel": (WAV, "logmel?channel=2", 422, "no channel 2"),
    "over ten minutes": (encoded(np.zeros(60_100), 100), "logmel", 413, "over 600 s"),
    "small, but long": (encoded(np.zeros(601_000), 1000, format="FLAC"), "logmel", 413, "over 600 s"),
    "long once resampled": (encoded(np.zeros(50_000), 100), "logmel?sr=768000", 413, "samples"),
    "no such feature": (WAV, "melody", 404, "Choose from logmel"),
    "no such parameter": (WAV, "logmel?bands=3", 400, "no parameter 'bands'"),
    "a wrong parameter": (WAV, "logmel?n_mels=many", 400, "whole number"),
    "a wrong rate": (WAV, "logmel?sr=nan", 400, "whole numbers"),
    "a wrong channel": (WAV, "logmel?channel=-1", 400, "'mean'"),
}


@pytest.mark.parametrize("case", BAD)
def test_a_bad_request_is_told_its_cause(server, case):
    body, feature, status, cause = BAD[case]
    answer = post(server, body, feature)
    assert (answer.status_code, cause in answer.json()["detail"]) == (status, True), answer.text


@pytest.mark.parametrize("y", [np.zeros(1), np.ones(3) / 2, np.zeros(SR)], ids=["one sample", "three", "silence"])
def test_degenerate_audio_gets_finite_values(server, y):
    for feature in FEATURES:
        assert np.isfinite(values(post(server, encoded(y), feature))).all()


def test_a_form_is_told_how_to_post(server):
    answer = post(server, WAV, **{"Content-Type": "multipart/form-data; boundary=x"})
    assert (answer.status_code, "--data-binary" in answer.text) == (415, True)


def head(length, *more):
    lines = ["POST /v1/features/logmel HTTP/1.1", "Host: localhost", f"Authorization: Bearer {TOKEN}", *more]
    return "\r\n".join([*lines, f"Content-Length: {length}" if length else "Transfer-Encoding: chunked", "", ""])


def test_a_large_upload_is_refused_before_it_is_sent_or_as_it_passes_the_limit(server):
    with servers.connect(server, head(limits.UPLOAD_BYTES + 1)) as connection:
        assert connection.recv(12) == b"HTTP/1.1 413"
    with servers.connect(server, head(None) + f"{2 * limits.UPLOAD_BYTES:x}\r\n") as connection:
        connection.sendall(bytes(limits.UPLOAD_BYTES + 1))
        assert connection.recv(12) == b"HTTP/1.1 413"
    servers.wait_for(lambda: metric(server, "featstore_held_bytes") == 0)


def test_concurrent_requests_are_batched_and_bad_ones_harm_no_other(server):
    clips = [sound(("crowd", number), 2 + number % 3 / 10) for number in range(60)]
    bodies = [BAD["NaN"][0] if number % 10 == 5 else encoded(y) for number, y in enumerate(clips)]
    names = ("featstore_batch_clips_sum", "featstore_batch_clips_count")
    before = np.array([metric(server, name) for name in names])
    refused = metric(server, "featstore_requests_total", status="422", route="/v1/features/{name}")
    with ThreadPoolExecutor(30) as pool:
        answers = list(pool.map(lambda body: post(server, body, "mixed"), bodies))
    for y, answer in zip(clips, answers, strict=True):
        if answer.status_code != 422:
            assert_right(answer, y, "mixed")
    computed, batches = [metric(server, name) for name in names] - before
    assert batches < computed == 54
    assert metric(server, "featstore_requests_total", status="422", route="/v1/features/{name}") == refused + 6


def test_the_docs_need_no_token_and_no_other_site(server):
    assert requests.get(f"{server.url}/healthz").json() == {"status": "ok"}
    assert "//" not in requests.get(server.url).text.replace("http://127.0.0.1", "").partition("<script>")[0]
    paths = requests.get(f"{server.url}/openapi.json").json()["paths"]
    assert paths.keys() == {"/healthz", "/metrics", "/v1/features/{name}", "/stores", "/stores/{key}"}


def test_a_browser_shows_the_routes_without_another_site(server, page):
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    page.goto(f"{server.url}/docs")
    page.get_by_text("Whether the service is up").click()
    page.get_by_role("button", name="Try it out").click()
    page.get_by_role("button", name="Execute").click()
    page.get_by_text('"ok"').wait_for()
    assert f"{server.url}/healthz" in asked
    assert all(url.startswith((f"{server.url}/", "data:")) for url in asked)


def test_sigterm_finishes_requests_in_flight_and_the_cache_outlives_it(tmp_path):
    y, arguments = sound("restart"), ["featstore", "serve", tmp_path, "--device", "cpu"]
    body = encoded(y)
    with servers.serving(arguments, tmp_path / "log") as server, servers.connect(server, head(len(body))) as connection:
        connection.sendall(body[:100])
        servers.wait_for(lambda: metric(server, "featstore_held_bytes"))
        server.send_signal(signal.SIGTERM)
        servers.wait_for(lambda: not servers.listens(server.port))
        connection.sendall(body[100:])
        with connection.makefile("rb") as answer:
            status, _, npy = answer.read().partition(b"\r\n\r\n")
        assert (status[:12], server.wait(60)) == (b"HTTP/1.1 200", 0)
    with servers.serving(arguments, tmp_path / "log") as server:
        answer = post(server, body)
        assert (answer.headers["X-Cache"], answer.content) == ("hit", npy)
        assert_right(answer, y)
        # Without a token, pages of other sites are kept out.
        assert post(server, body, Origin="http://example.invalid").status_code == 403
        assert post(server, body, Host="example.invalid").status_code == 403
        assert post(server, body, Origin=server.url).status_code == 200


def test_what_cannot_be_served_is_refused_at_once(server, home, shell):
    for line, code, message in (
        (". --host 0.0.0.0", 2, "FEATSTORE_TOKEN"),
        (f"{home}/pump.zarr", 2, "is a store"),
        ("absent", 1, "is not a folder"),
        (f". --port {server.port} --device cpu", 1, "Cannot listen"),
    ):
        ran = shell(f"featstore serve {line}")
        assert (ran.code, message in ran.err) == (code, True), ran.err
