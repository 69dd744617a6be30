from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import featstore
from featstore import FeatstoreError, datasets
from tests.support import SR, build, contents, counts, sound, write, write_many


def scanned(paths, root="data", **options):
    for path in paths:
        Path("data", path).parent.mkdir(parents=True, exist_ok=True)
        Path("data", path).touch()
    found = datasets.scan(Path(root), **options)
    return found.layout, [r._replace(machine=name) for name, members in found.machines.items() for r in members]


@pytest.mark.parametrize(
    ("above", "snr"),
    [
        ("-6_dB_fan/fan", -6),
        ("-6dB_fan/fan", -6),
        ("min6dB/fan", -6),
        ("0dB/fan", 0),
        ("6_dB/fan", 6),
        ("6_dB_fan", 6),
        ("mimii/0_dB_fan/0_dB_fan/fan", 0),
        ("fan", None),
    ],
)
def test_mimii_from_any_depth(above, snr):
    for root in ("data", f"data/{above}", f"data/{above}/id_02"):
        layout, (found,) = scanned([f"{above}/id_02/abnormal/00000003.wav"], root)
        assert (layout, found.machine, found.id, found.label, found.snr) == ("mimii", "fan", "id_02", "anomaly", snr)


def test_mimii_splits_per_id_and_snr_and_groups_across_snrs():
    for level, normals in (("0dB", 11), ("6dB", 4)):
        for number in range(normals):
            write(f"data/{level}/fan/id_00/normal/{number}.wav")
        write_many(f"data/{level}/fan/id_00/abnormal", 3)
    assert counts(build("data", snr=6)) == (7, 0, 0, 0)
    assert counts(build("data", snr=0)) == (14, 0, 0, 0)
    tested = featstore.open("fan.zarr").clips(label="normal", split="test")
    assert [(clip.snr, Path(clip.path).stem) for clip in tested] == [(0, "0"), (0, "1"), (0, "2"), (6, "0"), (6, "1")]
    assert tested[0].group == tested[3].group != tested[1].group
    with pytest.raises(FeatstoreError, match=r"--snr -6.*\[0, 6\]"):
        build("data", snr=-6)


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("train/normal_id_01_00000007.wav", ("id_01", "normal", "train", None, None)),
        ("test/anomaly_id_00_00000000.wav", ("id_00", "anomaly", "test", None, None)),
        ("test/id_05_00000001.wav", ("id_05", None, "test", None, None)),
        (
            "train/section_00_source_train_normal_0073_volt_1.5_wt_0.wav",
            ("section_00", "normal", "train", "source", "volt_1.5_wt_0"),
        ),
        ("target_test/section_02_target_test_anomaly_0001.wav", ("section_02", "anomaly", "test", "target", None)),
        ("source_test/section_03_source_test_0001.wav", ("section_03", None, "test", "source", None)),
        ("target_test/section_03_target_0001.wav", ("section_03", None, "test", "target", None)),
        ("test/section_00_0001.wav", ("section_00", None, "test", None, None)),
        ("supplemental/section_00_noise_0001.wav", ("section_00", None, "train", None, "noise")),
        (
            "supplemental/section_00_machine_source_0000_noAttribute.wav",
            ("section_00", None, "train", "source", "machine_noAttribute"),
        ),
    ],
)
def test_dcase(path, expected):
    layout, (found,) = scanned([f"dev_data/ToyCar/{path}"])
    assert (layout, found.machine) == ("dcase", "ToyCar")
    assert (found.id, found.label, found.split, found.domain, found.attributes) == expected


def test_toyadmos_has_a_file_per_channel():
    for kind, folder, takes in (("normal", "NormalSound_IND", 4), ("ab01", "AnomalousSound_IND", 1)):
        for take in range(takes):
            for channel in (1, 2):
                name = f"11000{channel}000{take}_ToyCar_case1_{kind}_IND_ch{channel}_000{take}.wav"
                write(f"data/ToyCar/case1/{folder}/{name}", sound((kind, take, channel)))
    write("data/ToyCar/case1/NormalSound_CNT/1_ToyCar_case1_normal_CNT_ch1_0001.wav", sound(0, 61))
    build("data")
    tally = Counter((c.id, c.label, c.split, c.window is not None) for c in contents("ToyCar.zarr"))
    assert tally == {
        ("case1", "anomaly", "test", False): 1,
        ("case1", "normal", "test", False): 1,
        ("case1", "normal", "train", False): 3,
        ("case1", "normal", "train", True): 6,
    }
    assert build("data", "second", channel=1).failed == 1
    anomaly = next(iter(contents("second/ToyCar.zarr").values()))["logmel"]
    np.testing.assert_allclose(anomaly, featstore.extract(sound(("ab01", 0, 2)), SR, "logmel"), atol=1e-3)


@pytest.mark.parametrize(
    ("folders", "expected"),
    [
        (["."], [("id_00", "normal", None)]),
        (["Healthy", "NG"], [("id_00", "normal", None), ("id_00", "anomaly", None)]),
        (["0", "1"], [("id_00", "normal", None), ("id_00", "anomaly", None)]),
        (["1/ok", "2/bad"], [("1", "normal", None), ("2", "anomaly", None)]),
        (["ok/1", "ok/monday"], [("id_00", "normal", None)] * 2),
        (["left", "right"], [("left", "normal", None), ("right", "normal", None)]),
        (["a/Test/faulty", "a/train"], [("a", "anomaly", "test"), ("a", "normal", "train")]),
        (["test", "train/good"], [("id_00", None, "test"), ("id_00", "normal", "train")]),
        (["id_00/abnormal", "id_00/normal"], [("id_00", "anomaly", None), ("id_00", "normal", None)]),
    ],
)
def test_folder(folders, expected):
    layout, found = scanned([f"{folder}/a.wav" for folder in folders])
    assert (layout, found[0].machine) == ("folder", "data")
    assert [(r.id, r.label, r.split) for r in found] == expected


@pytest.mark.parametrize(
    ("folders", "message"),
    [
        (["normal", "broken"], "'broken'"),
        (["a/train/ok", "a/train/worn"], "'worn'"),
        (["normal", "."], "has no label"),
        (["a/normal", "b"], "has no label"),
        (["normal/faulty"], "both a normal and an anomaly"),
        (["site/a/normal"], "deeper"),
    ],
)
def test_a_guessed_label_is_refused(folders, message):
    with pytest.raises(FeatstoreError, match=message):
        scanned([f"{folder}/a.wav" for folder in folders])


def test_a_folder_of_faults_is_not_taken_for_normal():
    with pytest.raises(FeatstoreError, match="only anomalies"):
        scanned(["faulty/a.wav"], "data/faulty")


def test_two_data_sets_under_one_root_need_a_choice(caplog):
    paths = ["fan/id_00/normal/0.wav", "dev/fan/train/normal_id_00_0.wav"]
    with pytest.raises(FeatstoreError, match="--dataset"):
        scanned(paths)
    assert len(scanned(paths, layout="dcase")[1]) == 1
    assert "Ignoring 1 file(s)" in caplog.text


def test_a_fifth_of_the_normals_test_and_stay_put():
    write_many("pump/ok", 10)
    build()
    assert {clip.split for clip in contents("pump.zarr")} == {"train"}
    write_many("pump/bad", 1)
    build()
    before = {clip.path: clip.split for clip in contents("pump.zarr")}
    assert Counter(before.values()) == {"train": 8, "test": 3}
    write_many("pump/ok", 15, 10)
    write("pump/ok/-first.wav")
    build()
    assert before.items() < {clip.path: clip.split for clip in contents("pump.zarr")}.items()


def test_groups_are_never_divided_and_the_pattern_is_inherited():
    for take in range(10):
        for part in range(2):
            write(f"pump/ok/take_{take}_{part}.wav")
    write("pump/bad/take_77_0.wav")
    build(group=r"_(\d+)_\d+\.")
    build()
    sides = Counter((clip.group, clip.split) for clip in contents("pump.zarr") if clip.label == "normal")
    assert list(sides.values()) == [2] * 10
    assert sum(split == "test" for _, split in sides) == 2
    with pytest.raises(FeatstoreError, match="does not match"):
        build(group="nothing")


@pytest.mark.parametrize(
    ("name", "layout", "machines", "clips"),
    [
        ("mimii", "mimii", 4, 120),
        ("mimii-8ch", "mimii", 2, 2),
        ("dcase2020", "dcase", 6, 24),
        ("dcase2023", "dcase", 3, 12),
        ("gear", "folder", 1, 330),
    ],
)
def test_real_layouts_are_recognised(real, name, layout, machines, clips):
    found = datasets.scan(real / name)
    assert (found.layout, len(found.machines), sum(map(len, found.machines.values()))) == (layout, machines, clips)


@pytest.mark.parametrize("below", ["fan/train/section_00_source_train_normal_0001.wav", "fan/id_00/normal/0.wav"])
def test_two_trees_of_one_machine_are_not_pooled(below):
    with pytest.raises(FeatstoreError, match="both hold fan"):
        scanned([f"first/{below}", f"second/{below}"])


def test_ones_own_pump_is_not_mimii():
    assert scanned(["pump/id_01/ok/a.wav", "pump/id_01/bad/a.wav"], "data/pump")[0] == "folder"


@pytest.mark.parametrize(
    ("paths", "labels"),
    [
        (["0.wav", "1.wav", "badge.wav", "mic_1.wav", "prüfung.wav", "Läng.wav"], ["normal"] * 6),
        (["anomaly_1.wav", "normal_1.wav"], ["anomaly", "normal"]),
        (["NG003.wav", "PumpFaulty2.wav", "day 1-abnormal.wav", "left_bad/1.wav"], ["anomaly"] * 4),
        (["test/ok/a.wav", "train/anomaly_1.wav"], ["normal", "anomaly"]),
        (["bad/normal_1.wav", "ok/anomaly_1.wav"], ["anomaly", None]),
        (["bad_homburg/ok/1.wav"], ["normal"]),
    ],
)
def test_a_file_named_as_an_anomaly_is_never_normal(paths, labels, caplog):
    assert [recording.label for recording in scanned(paths)[1]] == labels
    assert ("named as anomalies" in caplog.text) == (set(labels) != {"normal"})
