"""Each year's submission and score, against the evaluators' rules written out with scikit-learn; and others' scores."""

import json
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.stats import hmean
from sklearn.metrics import roc_auc_score

import featstore
import train
from tests.support import build, sound, write
from tests.training.conftest import by_id, rows, vectors
from tests.training.test_reports import opened
from train.baseline.selection import hold_out
from train.files import write_csv

DOMAINS, LABELS = ("source", "target"), ("normal", "anomaly")
SECTIONS = {"fan": ["section_00"], "ToyCar": ["section_00", "section_01"]}
STORES = [f"{machine}.zarr" for machine in SECTIONS]


def machine_sound(name, loudness=1.0, seconds=0.5):
    """A hum, and a faint tone that is different in each clip."""
    return 0.1 * np.sin(np.arange(round(16_000 * seconds)) / 5) + 0.01 * loudness * sound(name, seconds)


def data_set(year, **options):
    for machine, sections in SECTIONS.items():
        for section, domain, number in product(sections, DOMAINS, range(3)):
            path = f"dev/{machine}/train/{section}_{domain}_train_normal_{number:04d}_speed_{number % 2}.wav"
            write(path, machine_sound(path))
            for label in LABELS:
                folder = f"{domain}_test" if year == 2021 else "test"
                path = f"dev/{machine}/{folder}/{section}_{domain}_test_{label}_{number:04d}.wav"
                write(path, machine_sound(path, 1 + (label == "anomaly" and not number) * np.linspace(0, 30, 8000)))
    build("dev", **options)


def read(path):
    names, scores = zip(*rows(path), strict=True)
    return np.array(names), np.array(["anomaly" in name for name in names]), np.array(scores, float)


def evaluator(year, folder):
    """The official score, and the harmonic mean of the target domain's AUCs."""
    figures, targets = [], []
    for machine, section in ((machine, section) for machine, own in SECTIONS.items() for section in own):
        for domain in DOMAINS:
            name = f"{machine}_{section}_{domain}_test.csv" if year == 2021 else f"{machine}_{section}_test.csv"
            names, faults, scores = read(f"{folder}/anomaly_score_{name}")
            assert len(names) == len(set(names)) == (6 if year == 2021 else 12)
            chosen = faults | [domain in each for each in names]
            figures.append(roc_auc_score(faults[chosen], scores[chosen]))
            targets += figures[-1:] * (domain == "target")
            if year == 2021 or domain == "source":
                figures.append(roc_auc_score(faults, scores, max_fpr=0.1))
    return hmean(figures), hmean(targets)


@pytest.mark.parametrize(("year", "options"), [(2021, {}), (2023, {}), (2023, {"window": 0.25})])
def test_the_official_score_is_what_the_years_evaluator_finds_in_the_submission(year, options, no_report):
    data_set(year, **options)
    result = train.compare(STORES, "all", models="signature")
    official, target = evaluator(year, "all/submission")
    assert (0 < official < 1, result.metrics["official"]) == (True, pytest.approx(official))
    assert result.domain_table[-1][:2] == ["signature", "all"]
    assert (
        dict(zip(result.domain_table[0], result.domain_table[-1], strict=True))["AUC target"] == f"{100 * target:.2f}"
    )
    header, *_, mean = rows("all/comparison.csv")
    assert float(mean[header.index("official")]) == pytest.approx(official)
    for path in Path("all/submission").glob("anomaly_score_*"):
        names, _, alarms = read(str(path).replace("anomaly_score", "decision_result"))
        assert (names.tolist(), {*alarms} <= {0, 1}) == (read(path)[0].tolist(), True)
    again = train.evaluate_scores("all/submission", STORES) if not options else result
    assert again.metrics["official"] == result.metrics["official"]


@pytest.mark.parametrize(
    ("test", "expected"),
    [
        ("test/id_01_00000007.wav", ["anomaly_score_fan_id_01.csv"]),
        ("target_test/section_03_target_0007.wav", ["{}_fan_section_03_target_test.csv"]),
        ("test/section_00_0007.wav", ["{}_fan_section_00_test.csv"]),
    ],
)
def test_an_evaluation_set_without_labels_gets_its_submission(test, expected, no_report):
    name = Path(test).name
    for number in range(4):
        write(f"eval/fan/train/{'normal_id_01' if 'id_' in name else name[:10] + '_source_train_normal'}_{number}.wav")
    write(f"eval/fan/{test}")
    write("eval/fan/supplemental/section_00_machine_source_0000_noAttribute.wav")
    build("eval")
    result = train.run("fan.zarr", "run", model="signature")
    files = {path.name: [row[0] for row in rows(path)] for path in Path("run/submission").iterdir()}
    assert files == {each.format(kind): [name] for each in expected for kind in ("anomaly_score", "decision_result")}
    assert sum(sum(each["clips"].values()) for each in result.metrics["baseline"].values()) == 4


def test_2026s_clips_are_read_from_the_near_microphone_and_all_lengths_are_learnt(no_report):
    for number, seconds in enumerate((0.6, 0.6, 1, 1, 1.6, 1.6)):
        near, far = sound(number, seconds), sound(f"far{number}", seconds)
        for root, y in (("two", np.stack([near, far], 1)), ("one", near)):
            write(f"{root}/fan/train/section_00_source_train_normal_{number}.wav", y)
    two, one = (featstore.open(build(root, root).stores[0].path) for root in ("two", "one"))
    np.testing.assert_array_equal(two.read(two.clips()[0], "logmel"), one.read(one.clips()[0], "logmel"))
    assert "odd-length" not in train.run(two.location, model="signature").metrics["baseline"]["section_00"]["clips"]


def test_a_test_clip_that_sounds_like_a_stop_still_counts(no_report):
    data_set(2023)
    write("dev/fan/test/section_00_source_test_anomaly_0009.wav", 1e-4 * np.random.default_rng(0).standard_normal(8000))
    build("dev")
    result = train.run("fan.zarr", "run", model="signature")
    assert "off" in {verdict.status for verdict in train.score("run", "fan.zarr").verdicts}
    assert result.auc == pytest.approx(roc_auc_score(*read("run/submission/anomaly_score_fan_section_00_test.csv")[1:]))


def test_the_selective_mahalanobis_score_is_the_baselines(no_report):
    """Its code averages the product of every pair of frames' errors, under each domain's inverse covariance."""
    for domain, number in product(DOMAINS, range(5)):
        write(f"dev/fan/train/section_00_{domain}_train_normal_{number}.wav", sound(f"{domain}{number}", 4))
    build("dev", params={"logmel": {"n_mels": 8}})
    train.run("fan.zarr", "run", model="ae-mahalanobis", paper=True, epochs=2)
    store, detector = featstore.open("fan.zarr"), train.load("run", device="cpu").model.detector
    with torch.no_grad():
        clips = torch.tensor(np.stack(list(store.read_many(store.clips(), "logmel"))))
        errors = dict(zip(store.clips(), detector.model.residual(clips, torch.zeros(10).long()).double(), strict=True))
    fitted = hold_out(store.clips(), by_id(store.clips()), 0)[0]
    inverses = [torch.cat([errors[c] for c in fitted if c.domain == own]).T.cov().inverse() for own in DOMAINS]
    clips += 300 * torch.randn(10, 1, 8, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        errors = detector.model.residual(clips, torch.zeros(10).long()).double()
    both = np.array([[(error @ inverse @ error.T).mean() for inverse in inverses] for error in errors])
    assert set(both.argmin(1)) == {0, 1}
    np.testing.assert_allclose(detector.score(clips.numpy(), [0] * 10), both.min(1), rtol=0.01)


def test_the_baselines_own_score_files_give_its_result(real, shell):
    for id_ in ("00", "02"):
        for name, _ in rows(real / f"baseline-scores/anomaly_score_fan_id_{id_}.csv"):
            write(f"dev/fan/test/{name}", sound(name, 0.07))
    build("dev")
    ran = shell("train eval --store fan.zarr --out run --scores", real / "baseline-scores")
    assert (ran.code, "no thresholds" in ran.out, "Caught" in ran.out) == (0, True, False)
    found, expected = (np.array(rows(f"{at}/result.csv")[2:4], float) for at in ("run", real / "baseline-scores"))
    np.testing.assert_allclose(found, expected, atol=1e-12)
    assert not list(Path("run").rglob("decision_result*"))


def test_scores_of_training_clips_set_the_thresholds_and_test_clips_have_no_say(shell, page):
    store, rng = vectors(), np.random.default_rng(0)
    scores = {clip: rng.random() + 2 * (clip.label == "anomaly") + (clip.split == "test") for clip in store.clips()}
    write_csv(Path("all.csv"), [["file", "score"], *((f"/mnt/x/{c.path}", s) for c, s in scores.items())])
    write_csv(Path("test.csv"), [(c.path, -s) for c, s in scores.items() if (c.split, c.id) == ("test", "id_00")])
    metrics = json.loads(shell("train eval --scores all.csv --store fan.zarr --false-alarm 0.2 --out a --json").out)
    held_out = [score for clip, score in scores.items() if (clip.split, clip.id) == ("train", "id_00")]
    assert metrics["ids"]["id_00"]["threshold"] == pytest.approx(np.quantile(held_out, 0.8, method="weibull"))
    assert (metrics["auc"], metrics["ids"]["id_00"]["false_alarms"]) == (1, 10)
    assert "Caught 20 of 20" in opened(page, "a/report.html")
    ran = shell("train eval --scores test.csv --store fan.zarr --out b")
    assert ("Leaving out id_02" in ran.err, "sign reversed" in ran.err) == (True, True)
    page.goto(Path("b/report.html").absolute().as_uri())
    assert ("no thresholds" in (text := page.inner_text("body")), "recall" in text) == (True, False)


@pytest.mark.parametrize(
    ("header", "line", "encoding"),
    [
        ("", "{name},{score}.5\r\n", "utf-8-sig"),
        ("Lüfter\n\nDatei;Wert\n", "{name};{score},5\r\n", "cp1252"),
        ("file\tscore\n", "{name}\t{score}.5\n", "utf-16"),
        ("score,file\n", "{score}.5,{name}\n", "utf-8"),
        (",file,score\n", "7,{name},{score}.5\n", "utf-8"),
        ("file,label,anomaly_score\n", "{name},1,{score}.5\n", "utf-8"),
    ],
)
def test_score_files_are_read_as_spreadsheets_and_pandas_save_them(header, line, encoding):
    lines = [line.format(name=clip.path, score=clip.path) for clip in vectors().clips(split="test")]
    Path("s.csv").write_bytes("".join([header, *lines]).encode(encoding))
    train.evaluate_scores("s.csv", "fan.zarr", "run")
    found = {name: float(score) for name, score in rows("run/anomaly_score_fan_id_00.csv")}
    assert found == {str(number): number + 0.5 for number in range(200, 240, 2)}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("200,1\n", "19 of fan's test clips have no score: 202,"),
        ("200,1\n202,nan\n", "Line 2 of s.csv is '202,nan'"),
        ("file,label,error\n200,0,1\n", "Exactly one must have 'score' in its name"),
        ("200,1\n200,2\n", "a second score"),
        ("a.wav,1\n", "No line of s.csv names a clip"),
        ("0,1\n", "None of the scores is of a test clip"),
    ],
)
def test_a_score_file_that_does_not_fit_is_refused(text, message, shell):
    vectors()
    Path("s.csv").write_text(text)
    ran = shell("train eval --scores s.csv --store fan.zarr")
    assert (ran.code, message in ran.err, Path("runs").exists()) == (1, True, False), ran.err
    assert [shell(f"train eval {rest}").code for rest in ("--scores s.csv", "run --scores s.csv --store a")] == [2, 2]
