"""A folder gives the images and labels that its writer meant, on a disk and at an address, or else an error."""

import json
import re

import pyarrow as pa
import pytest

from loaders import ImageDataset

from .containers import tar_bytes, write_arrow, write_parquet, write_zip

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
CLASSES = {"cat/0.jpg": b"0", "cat/1.jpg": b"1", "dog/2.jpg": b"2"}
ROWS = "file_name,label\ncat/0.jpg,b\ncat/1.jpg,a\ndog/2.jpg,b\n"


def fill(folder, files):
    """A list stands for a container of those images."""
    for name, content in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        if not isinstance(content, list | dict):
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        elif write := {".parquet": write_parquet, ".arrow": write_arrow}.get(path.suffix):
            write(path, pa.table({"image": content}))
        else:
            members = content if isinstance(content, dict) else {f"{each.decode()}.jpg": each for each in content}
            members = [(name, each.encode() if isinstance(each, str) else each) for name, each in members.items()]
            write_zip(path, members) if path.suffix == ".zip" else path.write_bytes(tar_bytes(members))


@pytest.fixture(params=["disk", "bucket"])
def read(request, server, tmp_path):
    def read(files, within="", **options):
        fill(server.root / tmp_path.name, files)
        top = server.root if request.param == "disk" else "s3://good"
        return ImageDataset(f"{top}/{tmp_path.name}/{within}", **options)

    return read


def contents(data):
    return b"".join(data._source[index].read() for index in range(len(data)))


def named(data):
    return [data.classes[label] for label in data.labels]


def numbered(prefix, total, ending="parquet", rows="01234"):
    return {f"{prefix}-{n:05}-of-{total:05}.{ending}": [rows[n].encode()] for n in range(total)}


def test_a_second_save_to_disk_gives_what_load_from_disk_does(read):
    newer = numbered("data", 2, "arrow", "ab")
    state = json.dumps({"_data_files": [{"filename": name} for name in newer]})
    assert contents(read(numbered("data", 3, "arrow") | newer | {"state.json": state})) == b"ab"


@pytest.mark.parametrize("within", ["", "train-*"])
@pytest.mark.parametrize("ending", ["parquet", "tar"])
def test_shards_of_two_sets_are_refused(read, within, ending):
    with pytest.raises(ValueError, match="shards of two different sets"):
        read(numbered("train", 3, ending) | numbered("train", 2, ending), within)


@pytest.mark.parametrize("within", ["", "train-*.parquet"])
@pytest.mark.parametrize("lost", range(3))
def test_a_gap_among_the_shards_is_refused(read, within, lost):
    files = numbered("train", 3)
    del files[name := f"train-{lost:05}-of-00003.parquet"]
    with pytest.raises(FileNotFoundError, match=f"1 of the 3 shards .* such as {name}"):
        read(files, within)


@pytest.mark.parametrize("within", ["train-0000{0,2}-of-00003.parquet", "train-0000[02]*"])
def test_some_shards_may_be_chosen(read, within):
    assert contents(read(numbered("train", 3), within)) == b"02"


@pytest.mark.parametrize("within", ["", "**/*.parquet"])
@pytest.mark.parametrize("working", ["_temporary/0/a.parquet", "_delta_log/0.checkpoint.parquet", ".tmp/a.parquet"])
def test_a_writers_working_files_are_passed_over(read, within, working):
    assert contents(read({"part-0.parquet": [b"0"], "part-1.parquet": [b"1"], working: [b"x"]}, within)) == b"01"


@pytest.mark.parametrize("names", [("train", "eval", "dev"), ("train", "extra"), ("en", "de")])
def test_splits_are_refused_whatever_their_names(read, names):
    with pytest.raises(ValueError, match=f"holds the splits {', '.join(sorted(names))}"):
        read({f"{name}-00000-of-00001.parquet": [name.encode()] for name in names})
    assert contents(read({}, f"{names[1]}-*")) == names[1].encode()


@pytest.mark.parametrize("teaser", ["assets/teaser.jpg", "teaser.jpg"])
@pytest.mark.parametrize("shard", ["data/train-00000.tar", "data/train.parquet", "images.zip"])
def test_a_picture_beside_shards_is_never_the_data_set(read, teaser, shard):
    with pytest.raises(ValueError, match=f"both loose images.*such as {shard}"):
        read({teaser: b"t", shard: [b"0", b"1"]})


def test_an_archive_that_was_unpacked_where_it_lies_is_passed_over(read):
    assert named(read(CLASSES | {"pets.zip": CLASSES})) == ["cat", "cat", "dog"]


def test_a_second_kind_of_container_is_refused_unless_it_only_describes_a_shard(read):
    assert contents(read({"00000.tar": [b"0"], "00000.parquet": [b"x"]})) == b"0"
    with pytest.raises(ValueError, match="several kinds of archive"):
        read({"00001.zip": [b"1"]})


def test_metadata_gives_the_labels_unasked(read):
    assert named(read(CLASSES | {"metadata.csv": ROWS})) == ["b", "a", "b"]


LINES = "".join(json.dumps({"file_name": name, "label": "bab"[at]}) + "\n" for at, name in enumerate(CLASSES))


@pytest.mark.parametrize("within", ["", "images.zip"])
@pytest.mark.parametrize(
    "files",
    [
        {"images.zip": CLASSES | {"metadata.jsonl": LINES}},
        {"images.zip": CLASSES, "metadata.jsonl": LINES},
        {"images.zip": {f"pets/{name}": data for name, data in CLASSES.items()}, "metadata.csv": ROWS},
    ],
    ids=["within", "beside", "wrapped"],
)
def test_metadata_in_or_beside_a_zip_gives_the_labels(read, files, within):
    data = read(files, within)
    assert (contents(data), named(data)) == (b"012", ["b", "a", "b"])


def test_a_metadata_file_finds_its_images_in_the_zip_beside_it(read):
    assert contents(read({"images.zip": CLASSES, "metadata.jsonl": LINES}, "metadata.jsonl")) == b"012"


def test_captions_leave_class_folders_their_labels(read):
    files = CLASSES | {"metadata.csv": ROWS.replace("label", "text")}
    assert named(read(files)) == named(read({}, fields="text")) == ["cat", "cat", "dog"]


def test_metadata_of_other_images_is_refused_unless_the_classes_are_named(read):
    with pytest.raises(FileNotFoundError, match=r"metadata\.csv.*classes="):
        read(CLASSES | {"metadata.csv": ROWS.replace(".jpg", "x.jpg")})
    with pytest.warns(UserWarning, match="are not used"):
        assert named(read({}, classes=["cat", "dog"])) == ["cat", "cat", "dog"]


@pytest.mark.parametrize("within", ["", "a.zip", "a.tar"])
@pytest.mark.parametrize("wrapper", ["", "pets/"])
def test_a_preview_beside_the_classes_is_left_out(read, within, wrapper):
    files = {wrapper * bool(within) + name: data for name, data in CLASSES.items()} | {"preview.jpg": b"p"}
    data = read({within: files} if within else files, within)
    assert (contents(data), named(data)) == (b"012", ["cat", "cat", "dog"])


def test_more_loose_images_than_labelled_ones_are_refused(read):
    with pytest.raises(ValueError, match="5 images in no class folder"):
        read(CLASSES | {f"{n}.jpg": b"x" for n in range(5)})


@pytest.mark.parametrize("within", ["", "a.zip"])
@pytest.mark.parametrize("names", [("train", "val", "test"), ("seg_train", "seg_test"), ("train2017", "val2017")])
def test_splits_are_not_taken_for_classes(read, within, names):
    files = {f"{name}/cat/0.jpg": b"0" for name in names}
    with pytest.raises(ValueError, match=r"look like splits.*classes="):
        read({within: files} if within else files, within)
    assert sorted(named(read({}, within, classes=names))) == sorted(names)


def test_a_lone_split_is_not_taken_for_the_only_class(read):
    with pytest.raises(ValueError, match="looks like a split with classes of its own"):
        read({f"train/{name}": data for name, data in CLASSES.items()})


def test_a_broken_link_that_may_have_held_images_is_an_error(tmp_path):
    fill(tmp_path, CLASSES)
    (tmp_path / "cat/more").symlink_to("unmounted")
    with pytest.raises(FileNotFoundError, match=re.escape("cat/more is a link to unmounted")):
        ImageDataset(tmp_path)


def test_a_label_with_a_longer_ending_belongs_to_its_sample(read):
    members = {f"s{n}.{end}": data for n in range(3) for end, data in (("input.jpg", b"i"), ("output.cls", str(n + 4)))}
    assert read({"a.tar": members}, "a.tar").labels.tolist() == [4, 5, 6]


@pytest.mark.parametrize("options", [{}, {"image": "jpg"}], ids=str)
@pytest.mark.parametrize("other", ["shot 1", "shot 2"])
def test_a_dot_in_a_key_loses_no_image(read, options, other):
    keys = ["a", "b", "shot 2.5", other]
    members = {f"{key}.{end}": str(at) for at, key in enumerate(keys) for end in ("jpg", "cls")}
    data = read({"a.tar": members}, "a.tar", **options)
    assert (contents(data), data.labels.tolist()) == (b"0123", [0, 1, 2, 3])


@pytest.mark.parametrize(
    "names",
    [("trainval", "test"), ("Training", "PublicTest", "PrivateTest"), ("train", "pred"), ("train", "unlabeled")],
)
def test_splits_with_less_usual_names_are_no_classes(read, names):
    files = {f"{name}/{path}": data for name in names for path, data in CLASSES.items()}
    with pytest.raises(ValueError, match="look like splits"):
        read(files)
    assert read(files, classes=list(names)).classes == list(names)


@pytest.mark.parametrize("folder", ["", "images/"])
def test_a_metadata_files_class_column_labels_images_without_class_folders(read, folder):
    rows = f"file_name,class\n{folder}0.jpg,b\n{folder}1.jpg,a\n"
    assert named(read({f"{folder}0.jpg": b"0", f"{folder}1.jpg": b"1", "metadata.csv": rows})) == ["b", "a"]


def test_a_metadata_column_that_may_be_the_label_is_told(read):
    with pytest.warns(UserWarning, match="get the label -1.*label='breed'"):
        assert read({"0.jpg": b"0", "metadata.csv": "file_name,breed\n0.jpg,pug\n"}).labels.tolist() == [-1]


def test_a_category_beside_class_folders_is_told(read):
    files = CLASSES | {"metadata.csv": ROWS.replace("label", "category")}
    with pytest.warns(UserWarning, match="folders' names, and not the column 'category'"):
        assert named(read(files)) == ["cat", "cat", "dog"]
    assert named(read(files, classes=["cat", "dog"])) == ["cat", "cat", "dog"]
    assert named(read(files, label="category")) == ["b", "a", "b"]


@pytest.mark.parametrize("options", [{"label": "breed"}, {"fields": ["breed"]}])
def test_naming_a_column_does_not_join_the_splits(read, options):
    split = {"0.jpg": b"0", "metadata.csv": "file_name,breed\n0.jpg,pug\n"}
    with pytest.raises(ValueError, match="splits test, train"):
        read({f"{top}/{name}": data for top in ("train", "test") for name, data in split.items()}, **options)


def test_one_folders_metadata_does_not_drop_another_folder(read):
    files = {f"{top}/{n}.jpg": b"0" for top in ("cat", "dog") for n in range(5)}
    files["cat/metadata.csv"] = "file_name,label\n" + "".join(f"{n}.jpg,cat\n" for n in range(5))
    with pytest.raises(ValueError, match="images in 'dog', which have no metadata file"):
        read(files)
    with pytest.warns(UserWarning, match="are not used"):
        assert named(read(files, classes=["cat", "dog"])) == ["cat"] * 5 + ["dog"] * 5


@pytest.mark.parametrize(("member", "text", "label"), [("label", "4", "label"), ("json", '{"label": 4}', "json.label")])
def test_a_member_that_may_be_the_label_is_told(read, member, text, label):
    files = {"a.tar": {"0.jpg": b"0", f"0.{member}": text}}
    with pytest.warns(UserWarning, match=f"get the label -1.*label='{label}'"):
        assert read(files).labels.tolist() == [-1]
    assert read(files, label=label).labels.tolist() == [4]


def test_the_numbered_folders_of_img2dataset_are_no_classes(read, tmp_path):
    table = write_parquet(tmp_path / "urls.parquet", pa.table({"url": ["a"]})).read_bytes()
    data = read({"00000/0.jpg": b"0", "00001/1.jpg": b"1", "00000.parquet": table, "00001.parquet": table})
    assert (contents(data), data.labels.tolist(), data.classes) == (b"01", [-1, -1], [])


@pytest.mark.parametrize("other", ["masks/0.png", "labels/0.txt"])
def test_images_and_their_annotations_are_no_classes(read, other):
    with pytest.raises(ValueError, match=r"images and their annotations\. Give .*images"):
        read({"images/0.jpg": b"0", other: b"1"})


def test_a_metadata_file_above_a_folder_without_labels_is_named(tmp_path):
    fill(tmp_path, {"train/0.jpg": b"0", "metadata.csv": "file_name,label\ntrain/0.jpg,cat\n"})
    with pytest.warns(UserWarning, match=r"get the label -1.*metadata\.csv, give that file"):
        ImageDataset(tmp_path / "train")
