"""Labels that are there, but not where YOLO keeps them, must not turn images into backgrounds."""

import pytest

from loaders import DetectionDataset


def fill(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


@pytest.mark.parametrize("names", [("JPEGImages/a.jpg", "labels/a.txt"), ("photos/a.jpg", "photos/a.xml")])
def test_pascal_vocs_annotations_are_not_taken_for_none(tmp_path, names):
    fill(tmp_path, *names)
    with pytest.raises(FileNotFoundError, match="No image has a label file"):
        DetectionDataset((tmp_path / names[0]).parent, 32)
    assert len(DetectionDataset((tmp_path / names[0]).parent, 32, split="test")) == 1


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("name", ["b.xml", "b.jpg.txt"])
def test_a_folder_of_labels_that_match_no_image_is_refused(tmp_path, name):
    fill(tmp_path, "images/x/a.jpg", "labels/x/a.txt", "images/y/b.jpg", f"labels/y/{name}", "labels/y/classes.txt")
    folders = [tmp_path / "images/x", tmp_path / "images/y"]
    with pytest.raises(FileNotFoundError, match=f"would be backgrounds.*such as {name}"):
        DetectionDataset(folders, 32)
    (tmp_path / "labels/y" / name).unlink()
    assert len(DetectionDataset(folders, 32)) == 2


def test_a_coco_json_is_refused_by_name(tmp_path):
    (tmp_path / "instances.JSON").write_text('{"images": []}')
    with pytest.raises(ValueError, match="COCO's JSON and Pascal VOC's XML are not supported"):
        DetectionDataset(tmp_path / "instances.JSON")
