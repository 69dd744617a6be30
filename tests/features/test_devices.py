import subprocess
import sys
from pathlib import Path

import pytest
import torch

import featstore
from featstore import FeatstoreError
from featstore.compute import engine
from featstore.compute.selfcheck import check_once
from featstore.features import FEATURES
from featstore.features.recipes import make_recipe
from featstore.internal.devices import has_code_for, resolve_device
from tests.features.signals import FRONTENDS, RATES
from tests.support import SR, sound, write, write_many

PYPI = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120", "compute_120"]


def run_module(name):
    return subprocess.run([sys.executable, "-m", name], cwd=Path(__file__).parents[2], capture_output=True, text=True)


@pytest.mark.skipif(not torch.version.cuda, reason="fake CUDA tensors need a CUDA build of torch")
def test_the_tensor_code_runs_on_fake_cuda_tensors():
    ran = run_module("tests.features.fake_cuda")
    assert ran.stdout.splitlines() == [f"{name} cuda torch.float32 3" for name in FEATURES] * 2, ran.stderr


def test_which_cards_a_torch_build_serves():
    assert not has_code_for((6, 1), PYPI)
    assert has_code_for((6, 1), ["sm_50", "sm_60", "sm_70"])
    assert has_code_for((8, 9), PYPI)
    assert has_code_for((13, 0), PYPI)
    assert not has_code_for((7, 0), PYPI)


def test_a_card_without_code_is_named(monkeypatch, caplog):
    answers = {"is_available": True, "current_device": 0, "device_count": 1, "get_arch_list": PYPI}
    for name, answer in {**answers, "get_device_capability": (6, 1), "get_device_name": "GTX 1080"}.items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)
    with pytest.raises(FeatstoreError, match=r"no code for the GTX 1080 \(sm_61\).*cu126"):
        resolve_device("cuda")
    with pytest.raises(FeatstoreError, match="cuda:0 to cuda:0"):
        resolve_device("cuda:1")
    assert resolve_device("auto").type == "cpu"
    assert "cu126" in caplog.text


def test_precision_settings_read_and_inherit_as_before():
    ran = run_module("tests.features.precision_switches")
    assert ran.stdout == "restored\n", ran.stderr


def test_an_extraction_on_the_cpu_sets_only_the_cpus_precision(monkeypatch, request):
    seen, analyse = [], engine.analyse
    switches = (torch.backends.mkldnn.matmul, torch.backends.cudnn.conv)
    request.addfinalizer(lambda: setattr(switches[0], "fp32_precision", "none"))
    switches[0].fp32_precision = "bf16"
    monkeypatch.setattr(
        engine, "analyse", lambda *args: seen.extend(s.fp32_precision for s in switches) or analyse(*args)
    )
    featstore.extract(sound(0), SR, "logmel")
    assert seen == ["ieee", "tf32"]
    assert [switch.fp32_precision for switch in switches] == ["bf16", "tf32"]


@pytest.mark.parametrize("frontend", FRONTENDS)
@pytest.mark.parametrize("sr", RATES)
def test_the_first_use_check_passes_a_sound_device(sr, frontend):
    recipes = [make_recipe(name, sr, {}) for name in ("logmel", "mixed")]
    check_once(engine.Engine(recipes, torch.device("cpu"), frontend))
    assert len(list(Path(".cache/featstore/checked").iterdir())) == 2


def test_the_first_use_check_stops_at_tf32_precision_and_remembers_only_a_pass(monkeypatch):
    logmel = engine.Engine([make_recipe("logmel", SR, {})], torch.device("cpu"))
    analyse = engine.analyse

    def ten_bits(y, *rest):
        return analyse(y.half().float(), *rest)

    monkeypatch.setattr(engine, "analyse", ten_bits)
    for _ in range(2):
        with pytest.raises(FeatstoreError, match=r"'logmel' is .* from librosa"):
            check_once(logmel)
    monkeypatch.setattr(engine, "analyse", analyse)
    check_once(logmel)
    monkeypatch.setattr(engine, "analyse", None)
    check_once(logmel)


@pytest.mark.gpu
@pytest.mark.parametrize("frontend", FRONTENDS)
def test_a_cuda_build_verifies(frontend):
    write_many("pump", 40)
    write("pump/long.wav", sound(0, 75))
    assert featstore.build("pump", features=list(FEATURES), device="cuda", frontend=frontend).extracted == 48
    assert featstore.verify("pump.zarr").ok


@pytest.mark.gpu
def test_work_on_the_second_gpu_opens_no_context_on_the_first():
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two CUDA devices")
    write_many("pump", 8)
    script = (
        "import featstore, torch; featstore.build('pump', device='cuda:1'); "
        "featstore.extract(torch.ones(2, 9000, device='cuda:1'), 16000); "
        "print([torch._C._cuda_hasPrimaryContext(index) for index in (0, 1)])"
    )
    ran = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert ran.stdout == "[False, True]\n", ran.stderr


@pytest.mark.gpu
@pytest.mark.parametrize("frontend", FRONTENDS)
@pytest.mark.parametrize("name", ["mixed", "mixed-hpss"])
def test_cuda_memory_stays_within_a_gtx_1080(name, frontend):
    clips = [sound(0, 10)] * 600
    cuda = engine.Engine([make_recipe(name, SR, {})], resolve_device("cuda"), frontend)
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    assert sum(map(len, cuda.map(cuda, [clips[:300], clips[300:]]))) == 600
    assert torch.cuda.max_memory_reserved() < 5.5 * 2**30
