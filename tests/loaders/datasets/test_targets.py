"""Joined data sets agree on their classes, and fields arrive by every way of loading."""

import json
import shutil

import pytest
import torch
from torch.utils.data import ConcatDataset, Subset
from torchvision import transforms

import loaders
from loaders import DetectionDataset, ImageDataset

FIELDS = {"text": ["a", None, "c", "d"], "tags": [None, [1], [2, 3], []]}
MAKING = {
    "preprocess": {"preprocess": loaders.Preprocess(8)},
    "transform": {"transform": transforms.Compose([transforms.Resize((8, 8)), transforms.ToTensor()])},
    "own transform": {"transform": lambda image: torch.zeros(1)},
}
WAYS = {
    "create": lambda data: loaders.create("threads", data, batch_size=64, num_workers=0),
    "collate_fn": lambda data: loaders.create(
        "baseline", data, batch_size=64, collate_fn=torch.utils.data.default_collate
    ),
    "DataLoader": lambda data: loaders.DataLoader(data, 64),
}


@pytest.fixture
def having(photos, small, tmp_path):
    def having(*names, **options):
        for name in names:
            shutil.copytree(photos / name, tmp_path / "-".join(names) / name, dirs_exist_ok=True)
        return ImageDataset(tmp_path / "-".join(names), small.preprocess, **options)

    return having


@pytest.mark.parametrize("way", WAYS)
def test_joined_data_sets_whose_classes_disagree_are_refused(small, having, way):
    other = having("bee", "cat")
    for joined in (small + other, Subset(ConcatDataset([Subset(other, [0]), ConcatDataset([small])]), [0, 1])):
        with pytest.raises(ValueError, match=r"label 0 is 'ant' in one and 'bee' in another.*classes="):
            list(WAYS[way](joined))


@pytest.mark.parametrize("way", WAYS)
def test_joined_data_sets_whose_labels_mean_the_same_load(small, having, way):
    renumbered = having("bee", "cat")
    renumbered.labels = renumbered.labels + 3
    parts = [having("ant", "bee"), small, having("bee", "cat", classes=small.classes), renumbered]
    ((_, labels),) = WAYS[way](ConcatDataset(parts))
    assert labels[::7].tolist() == [0, 1, 0, 1, 2, 1, 2, 3, 4]


def test_joined_detection_sets_whose_classes_disagree_are_refused(make, tmp_path, paint):
    paint(20, 20).save(tmp_path / "0.jpg")
    (tmp_path / "0.txt").write_text("0 0.5 0.5 0.4 0.4")
    first, second = DetectionDataset(tmp_path, 32), DetectionDataset(tmp_path, 32)
    first.classes, second.classes = ["cat", "dog"], ["dog"]
    with pytest.raises(ValueError, match="disagree on their classes"):
        make("threads", first + second, collate_fn=list)


@pytest.fixture(params=MAKING)
def captioned(request, small, tmp_path):
    rows = [{"file": small.paths[at], "label": at, **{name: FIELDS[name][at] for name in FIELDS}} for at in range(4)]
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return ImageDataset(tmp_path / "rows.jsonl", image="file", label="label", fields=FIELDS, **MAKING[request.param])


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("kind", [loaders.DataLoader, torch.utils.data.DataLoader])
def test_fields_arrive_from_a_dataloader_with_their_missing_values(captioned, kind, workers):
    ((_, labels, fields),) = kind(Subset(captioned, range(4)), 4, num_workers=workers)
    assert (labels.tolist(), fields) == ([0, 1, 2, 3], FIELDS)


def test_fields_reach_a_collate_fn_and_stay_on_a_batch(make, general_strategy, captioned):
    loader = make(general_strategy, captioned, collate_fn=lambda samples: [each[2]["text"] for each in samples])
    assert list(loader) == [FIELDS["text"]]
    (batch,) = make(general_strategy, captioned)
    assert (len(list(batch)), batch.fields) == (2, FIELDS)
