"""``make gpu-check`` must work at once on a machine that has only pytest and the ordinary dependencies."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
ABSENT = (
    "aiohttp audioflux av dask distributed fastapi fastapi_offline httptools moto onnx onnxruntime onnxscript orjson "
    "playwright prometheus_client s3fs starlette uvicorn uvloop xarray xdist"
)
SCRIPT = f"""
import sys
sys.modules.update(dict.fromkeys({ABSENT!r}.split()))
import pytest
from bench import extract, gpu_check
print(*extract.left_out(), sep="\\n")
sys.exit(pytest.main(["--collect-only", "-q", "-m", "gpu", *map(str, gpu_check.files_with_gpu_tests())]))
"""


def test_the_gpu_tests_are_collected_without_extras_and_beside_a_broken_peer(tmp_path, request):
    (tmp_path / "torchaudio.py").write_text("raise RuntimeError('built for another CUDA')")
    settings = {"PYTHONPATH": str(tmp_path), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    ran = subprocess.run(
        [sys.executable, "-c", SCRIPT], cwd=ROOT, env=os.environ | settings, capture_output=True, text=True
    )
    assert ran.returncode == 0, ran.stdout + ran.stderr
    assert "torchaudio is left out (RuntimeError: built for another CUDA)." in ran.stdout
    assert "audioFlux is left out (ModuleNotFoundError" in ran.stdout
    marked = {item.nodeid for item in request.session.items if item.get_closest_marker("gpu")}
    assert marked <= set(ran.stdout.splitlines())


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("import pytest\ndef test_it(): pytest.skip()", "No test ran"),
        ("", "no tests ran"),
        ("import absent", "1 error"),
    ],
)
def test_it_fails_if_no_test_ran(source, message):
    from bench import gpu_check

    Path("test_it.py").write_text(source)
    with pytest.raises(RuntimeError, match=message):
        gpu_check.run_tests("test_it.py")
