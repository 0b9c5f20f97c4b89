"""What the release stored opens whole: nothing is computed again, and the values are those that were stored."""

import csv
import importlib
import json
import os
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

import loaders
from bench.cli import app

from . import cases

READABLE = [0, 1, 2, 3, 5, 6]
LABELS = [0, 0, 0, 1, 1, 1]

pytestmark = pytest.mark.usefixtures("stores")


def command(line, **variables):
    result = CliRunner().invoke(app, line.split(), catch_exceptions=False, env={"COLUMNS": "200", **variables})
    assert result.exit_code == 0, result.output
    return result.output


def read_json(path):
    return json.loads(Path(path).read_text())


def read_rows(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def unpickled(name):
    return pickle.loads(Path(f"pickles/{name}.pickle").read_bytes())


def states(folder, pattern):
    """A file that is written again gets another mtime, even if its bytes are the same."""
    return {file: (file.stat().st_mtime_ns, file.read_bytes()) for file in Path(folder).rglob(pattern)}


def assert_rows_kept(found, stored):
    """Columns may have been added, and the decoder that was called turbo may go by its later name."""
    assert len(found) == len(stored) > 0
    for ours, theirs in zip(found, stored, strict=True):
        for name, value in theirs.items():
            if ours[name] != value and (value, ours[name]) != ("turbo", "native"):
                assert float(ours[name]) == pytest.approx(float(value)), name


def features_of(case, folder="cache"):
    batches, hits, misses = cases.encode(case, importlib.import_module("frozen_model"), folder)
    assert [label for batch in batches for label in batch.labels.tolist()] == LABELS
    return torch.cat([batch.features for batch in batches]), hits, misses


@pytest.mark.parametrize("case", cases.FEATURES)
def test_every_cached_feature_is_a_hit(case):
    recorded = read_json("expected/versions.json")["torch"]
    if recorded.split(".")[:2] != torch.__version__.split(".")[:2]:
        pytest.skip(f"the fingerprints hold the default precision switches of torch {recorded}")
    for _ in range(2):  # the first pass may adopt the entries, and the second must find them again
        features, hits, misses = features_of(case)
        assert (hits, misses) == (cases.PHOTOS, 0)
        torch.testing.assert_close(features, torch.load("expected/features.pt")[case], rtol=0, atol=0)


@pytest.mark.parametrize("case", cases.FEATURES)
def test_cached_features_are_what_would_be_computed_now(case):
    features, hits, _ = features_of(case, "new-cache")
    assert hits == 0
    levels = 2 / 255 / (min(cases.IMAGENET["std"]) if case == "normalised" else 1)
    torch.testing.assert_close(features, torch.load("expected/features.pt")[case], rtol=0, atol=levels)


@pytest.mark.parametrize("case", cases.PIXELS)
def test_no_cached_picture_is_stored_again(case):
    before = states("cache", "*.pixels")
    pixels = cases.pixels(case)
    assert states("cache", "*.pixels") == before != {}
    assert_stored_pixels(pixels, case, 1e-6)


@pytest.mark.parametrize("case", cases.PIXELS)
def test_cached_pictures_are_what_would_be_decoded_now(case):
    assert_stored_pixels(cases.pixels(case, "new-cache"), case, 2.01 / 255)


def assert_stored_pixels(pixels, case, tolerance):
    """A seed now gives other flips and crops, so a flip may go either way, and a crop is like a new cache's."""
    with np.load("expected/pixels.npz") as stored:
        expected = stored[case]
    if case == "crops":
        expected, tolerance = cases.pixels(case, "another-cache"), 2.01 / 255
    for found, image in zip(pixels, expected, strict=True):
        allowed = (image, image[..., ::-1]) if case == "flipped" else (image,)
        assert min(np.abs(found.astype(float) - each).max() for each in allowed) <= tolerance


def test_the_cache_command_finds_every_entry_intact():
    output = command("cache cache --verify")
    assert output.count(f" {cases.PHOTOS} entries, 0 damaged") == len(cases.FEATURES) + len(cases.PIXELS) - 1
    assert output.count(" 10 entries, 0 damaged") == 1


def test_extract_encodes_nothing_again():
    before, index = states("features", "*.npy"), read_rows("features/index.csv")
    assert "7 of 7 files were done by an earlier run" in command(cases.EXTRACT)
    assert states("features", "*.npy") == before
    moved = [row | {"path": os.path.abspath("photos" + row["path"].rpartition("/photos")[2])} for row in index]
    assert_rows_kept(read_rows("features/index.csv"), moved)
    assert [row["path"] for row in read_rows("features/skipped.csv")] == [os.path.abspath(cases.CUT)]


def test_extract_fills_in_only_a_missing_part():
    Path("features/features-000001.npy").unlink()
    before = states("features", "*.npy")
    command(cases.EXTRACT)
    assert before.items() < states("features", "*.npy").items()
    features = np.concatenate([np.load(file) for file in sorted(Path("features").glob("features-*.npy"))])
    np.testing.assert_allclose(features, torch.load("expected/features.pt")["default"], rtol=0, atol=2 / 255)


def test_results_give_the_same_report():
    before = states("run", "results.json")
    command("report run --out rebuilt")
    assert_rows_kept(read_rows("rebuilt/report.csv"), read_rows("expected/report.csv"))
    assert all(Path(f"rebuilt/report.{kind}").stat().st_size for kind in ("html", "md", "xlsx"))
    assert states("run", "results.json") == before


def test_results_can_be_compared():
    output = command("compare run run/results.json --fail-slower 10")
    assert [row["row"] for row in read_rows("expected/report.csv") if row["loader"] not in output] == []


@pytest.mark.parametrize("path", ["tuned/settings.json", "experiment/output/ended/settings.json"])
def test_saved_settings_are_arguments_for_create(path):
    saved = read_json(path)
    with loaders.create(dataset=cases.ramps(), **saved) as loader:
        assert loader.batch_size == saved["batch_size"]
        assert [index for batch in loader for index in batch.indices.tolist()] == list(range(10))


def test_saved_settings_become_a_row_that_is_measured():
    path = "experiment/output/ended/settings.json"
    command(
        "run --data ramps/images --device cpu --encoder none --size 16 --loaders baseline --repeats 1 --images 8 "
        f"--settings {path} --out again"
    )
    row, saved = read_json("again/results.json")["rows"][-1], read_json(path)
    assert (row["loader"], row["batch_size"], row["num_workers"]) == (saved["name"], saved["batch_size"], 1)
    assert row["alone"] and not row["error"]


def test_tune_goes_on_from_its_trials():
    # Trials are refused for images at another path, and no path is free on every machine.
    record = read_json("tuned/tune.json")
    record["data"][0] = os.path.realpath("ramps/images")
    Path("tuned/tune.json").write_text(json.dumps(record))
    stored = read_rows("tuned/trials.csv")
    command(f"{cases.TUNE} --budget 5s", **cases.ONE_CORE)
    trials = read_rows("tuned/trials.csv")
    assert_rows_kept(trials[: len(stored)], stored)
    assert trials[len(stored)]["worker_id"] == str(len(stored) + 1)


def test_an_experiment_repeats_only_the_trial_that_was_cut():
    ended, stored = states("experiment/workers/ended", "*.*"), read_rows("experiment/output/cut/trials.csv")
    assert [trial["outcome"] for trial in stored] == ["finished", "finished", "interrupted"]
    command("experiment experiment.yml --resume experiment")
    assert states("experiment/workers/ended", "*.*") == ended
    *kept, repeated = read_rows("experiment/output/cut/trials.csv")
    assert_rows_kept(kept, stored)
    assert repeated["outcome"] == "finished"
    assert repeated["dataset.prefetch_factor"] == stored[-1]["dataset.prefetch_factor"]
    first, second = (read_json(f"experiment/output/{step}/settings.json") for step in ("ended", "cut"))
    assert second["batch_size"] == first["batch_size"]


def test_a_program_that_reads_a_monitor_file_can_read_a_new_one():
    command("monitor --device cpu --interval 0.02 --out new.csv -- sleep 0.1")
    stored, new = read_rows("monitor.csv"), read_rows("new.csv")
    assert list(new[0])[: len(stored[0])] == list(stored[0])
    for rows in (stored, new):
        assert rows[-1]["note"].startswith("total")
        assert float(rows[-1]["seconds"]) >= 0.1 and int(rows[-1]["memory_bytes"]) > 2**20


@pytest.mark.parametrize("name", cases.SETTINGS)
def test_pickled_settings_equal_new_ones(name):
    stored, new = unpickled(name), cases.SETTINGS[name]
    assert (stored, hash(stored), repr(stored)) == (new, hash(new), repr(new))


def test_a_pickled_data_set_keeps_its_paths_classes_and_labels():
    stored, new = unpickled("labelled-dataset"), cases.photos(loaders.Preprocess(8))
    assert type(stored) is loaders.ImageDataset
    assert (list(stored.paths), stored.classes) == (list(new.paths), ["cats", "dogs"])
    assert stored.labels.tolist() == [5, 4, 3, 2, 1, 0, 9]
    assert torch.equal(stored[6][0], new[6][0])


def test_pickled_batches_keep_their_values():
    batch, encoded, scenes = map(unpickled, ("batch", "feature-batch", "detection-batch"))
    assert (type(batch), type(encoded), type(scenes)) == (loaders.Batch, loaders.FeatureBatch, loaders.DetectionBatch)
    images, labels = batch
    assert (labels.tolist(), batch.indices.tolist()) == (LABELS, READABLE)
    assert batch.paths == [cases.photos().paths[index] for index in READABLE]
    assert torch.equal(encoded.features, torch.load("expected/features.pt")["default"][:4])
    assert (scenes.classes.tolist(), scenes.batch_index.tolist()) == ([0, 1, 3, 2, 0, 3], [0, 1, 1, 2, 3, 3])
    with np.load("expected/pixels.npz") as expected:
        np.testing.assert_allclose(images, expected["plain"], rtol=0, atol=1 / 255)
        np.testing.assert_array_equal(scenes.images, expected["detection"][:4])


def test_pickled_skips_keep_their_path_and_reason():
    (skipped,) = unpickled("skipped")
    assert (skipped.path, skipped.reason) == tuple(skipped) == (cases.CUT, "the JPEG ends early")
