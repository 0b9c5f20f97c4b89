import io
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image, JpegImagePlugin

from bench import synthetic
from bench.synthetic import dataset
from bench.synthetic.dataset import VERSION
from bench.synthetic.pictures import CLASSES, SHAPES, draw


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def costs(jpegs):
    """What decoding time follows: the means of bytes, pixels and the share without chroma subsampling."""
    images = [Image.open(io.BytesIO(jpeg)) for jpeg in jpegs]
    pixels = [image.width * image.height for image in images]
    full_chroma = [JpegImagePlugin.get_sampling(image) == 0 for image in images]
    return np.mean([list(map(len, jpegs)), pixels, full_chroma], axis=1).tolist()


@pytest.fixture(scope="module")
def pictures():
    return [draw(number) for number in range(120)]


@pytest.fixture
def drawn(monkeypatch):
    """The number of each picture that is drawn for a data set."""
    numbers = []
    monkeypatch.setattr(dataset, "draw", lambda number: numbers.append(number) or draw(number))
    return numbers


def test_pictures_cost_what_imagenet_photos_cost(pictures):
    assert costs([picture.jpeg for picture in pictures]) == pytest.approx([107_000, 194_000, 0.73], rel=0.2)
    assert len({Image.open(io.BytesIO(picture.jpeg)).size for picture in pictures}) > 10


def test_pictures_cost_what_the_sample_photos_cost(pictures, samples):
    photos = [
        path.read_bytes() for path in (samples / "imagenet").rglob("*") if path.suffix.lower() in (".jpg", ".jpeg")
    ]
    assert costs([picture.jpeg for picture in pictures]) == pytest.approx(costs(photos), rel=0.2)


def test_each_box_is_inside_its_picture_and_tight_around_a_shape_of_its_class(pictures):
    filled = {"circle": np.pi / 4, "cross": 5 / 9, "square": 1, "triangle": 1 / 2}
    for picture in pictures[:24]:
        image, name = Image.open(io.BytesIO(picture.jpeg)), CLASSES[picture.label]
        assert picture.boxes
        for x, y, width, height in picture.boxes if image.mode == "RGB" else []:
            edges = np.array([x - width / 2, y - height / 2, x + width / 2, y + height / 2])
            assert edges.min() > -1e-9 and edges.max() < 1 + 1e-9
            offset = np.asarray(image.crop(tuple(edges * np.tile(image.size, 2))), dtype=float) - SHAPES[name][1]
            same_hue = np.ptp(offset, axis=2) < 85
            assert same_hue.mean() == pytest.approx(filled[name], abs=0.08)


def test_the_folder_has_classes_labels_and_disjoint_splits(tmp_path):
    data = synthetic.ensure(10, tmp_path)
    folder = data.yaml.parent
    train, val = ((folder / f"{split}.txt").read_text().split() for split in ("train", "val"))
    assert (len(train), len(val)) == (8, 2)
    assert sorted(folder / name for name in train + val) == sorted(data.images.glob("*/*"))
    for image in data.images.glob("*/*"):
        rows = np.loadtxt(folder / "labels" / image.parent.name / f"{image.stem}.txt", ndmin=2)
        assert set(rows[:, 0]) == {CLASSES.index(image.parent.name)}
        np.testing.assert_allclose(rows[:, 1:], draw(int(image.stem)).boxes, atol=1e-6)


def test_it_is_generated_once_and_the_same_every_time(tmp_path, monkeypatch, drawn):
    monkeypatch.setenv("LOADERBENCH_DATASETS", str(tmp_path / "chosen"))
    first = synthetic.ensure(3)
    assert first.images == tmp_path / "chosen" / f"synthetic-v{VERSION}-3" / "images"
    assert synthetic.ensure(3) == first and len(drawn) == 3
    assert contents(synthetic.ensure(3, tmp_path).yaml.parent) == contents(first.yaml.parent)


def test_an_interrupted_generation_leaves_nothing(tmp_path, monkeypatch):
    def interrupt(number):
        if number == 2:
            raise KeyboardInterrupt
        return draw(number)

    monkeypatch.setattr(dataset, "draw", interrupt)
    with pytest.raises(KeyboardInterrupt):
        synthetic.ensure(50, tmp_path)
    assert not [path for path in tmp_path.iterdir() if path.is_dir()]


def test_what_a_killed_process_left_is_not_used(tmp_path):
    left = tmp_path / f".synthetic-v{VERSION}-1.partial/images/cross"
    left.mkdir(parents=True)
    (left / "000001.jpg").touch()
    assert [path.name for path in synthetic.ensure(1, tmp_path).images.glob("*/*")] == ["000000.jpg"]


def test_concurrent_callers_share_one_generation(tmp_path, drawn):
    with ThreadPoolExecutor(3) as pool:
        results = set(pool.map(lambda _: synthetic.ensure(6, tmp_path), range(3), timeout=30))
    assert (len(results), sorted(drawn)) == (1, [0, 1, 2, 3, 4, 5])


def test_a_set_that_lost_files_is_refused(tmp_path):
    shutil.rmtree(synthetic.ensure(2, tmp_path).images / CLASSES[0])
    with pytest.raises(OSError, match="Delete it"):
        synthetic.ensure(2, tmp_path)


@pytest.mark.parametrize("count, message", [(0, "1 or more"), (2.5, "whole number"), (10**12, "Ask for fewer")])
def test_an_impossible_count_is_refused_at_once(tmp_path, count, message):
    with pytest.raises((ValueError, OSError), match=message):
        synthetic.ensure(count, tmp_path)
