"""A list or table gives the same images and labels on a disk, at an address and in an archive."""

import csv
import json
import pickle
import tracemalloc
from unicodedata import normalize

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from loaders import ImageDataset

from .containers import write_arrow, write_parquet, write_tar, write_zip

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
IMAGES = {"a.jpg": b"A", "b 1.jpg": b"B", "c/d.png": b"D"}
CONTENTS = list(IMAGES.values())


@pytest.fixture(params=["folder", "web", "bucket", "zip", "tar"])
def read(request, server, tmp_path):
    def read(content, name="labels.csv", files=IMAGES, **options):
        members = [*files.items(), (name, content.encode() if isinstance(content, str) else content)]
        if request.param in ("zip", "tar"):
            write = write_zip if request.param == "zip" else write_tar
            return ImageDataset(write(tmp_path / f"a.{request.param}", members) / name, **options)
        folder = server.root / tmp_path.name
        for path, data in members:
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_bytes(data)
        top = {"folder": server.root, "web": f"{server.url}/good", "bucket": "s3://good"}[request.param]
        return ImageDataset(f"{top}/{folder.name}/{name}", **options)

    return read


def local(folder, content, name="labels.csv", **options):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return ImageDataset(folder / name, **options)


def rows(pattern, labels=(3, 0, 3)):
    return "".join(pattern.format(*row, n=n) + "\n" for n, row in enumerate(zip(IMAGES, labels, strict=True)))


def contents(data):
    return [data._source[index].read() for index in range(len(data))]


def named(data):
    return [data.classes[label] for label in data.labels]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("labels.csv", "file,label\n" + rows("{},{}")),
        ("labels.csv", ",filename,label\n" + rows("{n},{},{}")),
        ("labels.csv", "photo;Class\n# checked\n" + rows("{};{}")),
        ("labels.csv", rows("{},{}")),
        ("labels.txt", "file\tlabel\n" + rows("{}\t{}")),
        ("labels.txt", rows("{} {}")),
    ],
)
def test_a_file_has_its_labels_wherever_it_lies(read, name, text):
    data = read(text, name)
    assert (contents(data), data.labels.tolist()) == (CONTENTS, [3, 0, 3])


@pytest.mark.parametrize("text", [rows("{}"), "path\n" + rows("{}"), ",0\n" + rows("{n},{}")])
def test_a_csv_of_paths_alone_loads_wherever_it_lies(read, text):
    data = read(text)
    assert (contents(data), data.labels.tolist()) == (CONTENTS, [-1] * 3)


def test_a_column_of_ids_loads_wherever_it_lies(read):
    assert contents(read("image\na\nb 1\n")) == CONTENTS[:2]


@pytest.mark.parametrize(
    "pattern",
    ["{}\t{}", '"{}", {}  # checked', "{n},{},{}", "{n}\t{1}\t{0}", "{1} {0}", "{} masks/{n}.png {}", "| {} | {} |"],
)
def test_a_lone_cell_beside_each_path_is_its_label(tmp_path, pattern):
    (tmp_path / "a.jpg").touch()
    (tmp_path / "masks").mkdir()
    for name in ("b 1.jpg", "masks/0.png", "masks/1.png", "masks/2.png", "d.png"):
        (tmp_path / name).touch()
    assert local(tmp_path, rows(pattern).replace("c/", ""), "list.txt").labels.tolist() == [3, 0, 3]


def test_a_lists_labels_may_be_names_or_floats(tmp_path):
    (tmp_path / "b 1.jpg").touch()
    names = ["big cat", "owl", "big cat"]
    assert named(local(tmp_path, rows("{} {}", names), "list.txt")) == names
    assert local(tmp_path, rows("{},{}", names), classes=["owl", "big cat"]).labels.tolist() == [1, 0, 1]
    assert local(tmp_path, rows("{};{}", ["0,5", "1", "2"])).labels.tolist() == [0.5, 1, 2]


def test_a_list_may_have_a_root(tmp_path):
    data = local(tmp_path, rows("{} {}"), "train.txt", root=write_zip(tmp_path / "a.zip", IMAGES.items()))
    assert (contents(data), data.labels.tolist()) == (CONTENTS, [3, 0, 3])


@pytest.mark.parametrize(
    "text",
    [
        rows("{} {} 1 0"),
        rows("{} 1,2,30,40,{}"),
        rows("{}|a photo of {} birds"),
        "file width\n" + rows("{} {}"),
        "file,breed\n" + rows("{},{}"),
        "file,target\n" + rows("{},{}.png"),
    ],
)
def test_cells_that_may_be_labels_are_never_dropped_silently(tmp_path, text):
    with pytest.warns(UserWarning, match="get the label -1.*label="):
        assert local(tmp_path, text).labels.tolist() == [-1] * 3


def jsonl(columns):
    lines = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
    return "".join(json.dumps(line, ensure_ascii=False) + "\n" for line in lines)


@pytest.fixture(params=["csv", "jsonl", "pandas", "polars", "table", "parquet", "arrow"])
def table(request, tmp_path):
    """Opens some columns as each kind of table."""

    def table(columns, **options):
        columns = {"file": ["a.jpg", "b.jpg"], **columns}
        if request.param in ("csv", "jsonl"):
            text = pd.DataFrame(columns).to_csv(index=False) if request.param == "csv" else jsonl(columns)
            return local(tmp_path, text, f"a.{request.param}", **options)
        if write := {"parquet": write_parquet, "arrow": write_arrow}.get(request.param):
            return ImageDataset(write(tmp_path / f"a.{request.param}", pa.table(columns)), **options)
        kinds = {"pandas": pd.DataFrame, "polars": pl.DataFrame, "table": pa.table}
        return ImageDataset(kinds[request.param](columns), **options)

    return table


@pytest.mark.parametrize("name", ["class", "Target", "category", "class_id", "ClassName"])
def test_other_usual_names_of_a_label_column_are_known(table, name):
    assert table({name: [4, 2]}).labels.tolist() == [4, 2]
    assert table({name: [4, 2], "label": [0, 1]}).labels.tolist() == [0, 1]


@pytest.mark.parametrize("label", ["breed", ["age", "breed"]])
@pytest.mark.parametrize("empty", [None, float("nan"), "", " "], ids=repr)
def test_a_label_column_with_no_value_is_an_error(table, label, empty):
    with pytest.raises(ValueError, match=r"column 'breed' .* is empty"):
        table({"age": [1, 2], "breed": [empty, empty]}, label=label)


def test_a_blank_name_is_no_class(table):
    with pytest.warns(UserWarning, match="missing for 1 of 2"):
        data = table({"label": ["", "owl"]})
    assert (data.labels.tolist(), data.classes) == ([-1, 0], ["owl"])


def test_a_class_is_one_however_its_accents_are_spelled(table):
    data = table({"label": ["cafe\u0301", "caf\xe9"]})
    assert (data.labels.tolist(), data.classes) == ([0, 0], ["caf\xe9"])
    assert table({"label": ["cafe\u0301", "tea"]}, classes=["tea", "caf\xe9"]).labels.tolist() == [1, 0]


@pytest.mark.parametrize(("stored", "listed"), [("NFD", "NFC"), ("NFC", "NFD")])
@pytest.mark.parametrize(
    "text", ["file,label\nété/à.jpg,1\n한/0.jpg,2\n", "file,label\nété/à,1\n한/0,2\n", "été/à.jpg 1\n한/0.jpg 2\n"]
)
def test_a_name_is_found_in_its_other_spelling(read, stored, listed, text):
    files = {normalize(stored, "été/à.jpg"): b"A", normalize(stored, "한/0.jpg"): b"B"}
    assert contents(read(normalize(listed, text), files=files)) == [b"A", b"B"]


def test_a_names_own_spelling_comes_first(read):
    files = {"\xe9.jpg": b"A", "e\u0301.jpg": b"B"}
    assert contents(read("file,label\n\xe9.jpg,0\ne\u0301.jpg,1\n", files=files)) == [b"A", b"B"]


@pytest.mark.parametrize("mask", ["1 20 " * 40_000, '"' + "1, 20\n" * 40_000 + '"'], ids=["plain", "quoted"])
def test_a_long_cell_loads_and_the_programs_own_limit_stays(tmp_path, mask):
    limit, text = csv.field_size_limit(), "mask,file,label\n" + rows(f"{mask},{{}},{{}}")
    assert local(tmp_path, text, label="label").labels.tolist() == [3, 0, 3]
    assert local(tmp_path, text, fields="mask")._fields["mask"][2] == mask.strip('"')
    assert csv.field_size_limit() == limit


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "file,label\na.jpg,猫\nb.jpg,狗\n"),
        ("a.txt", "a.jpg 猫\nb.jpg 狗\n"),
        ("a.jsonl", jsonl({"file": ["a.jpg", "b.jpg"], "label": ["猫", "狗"]})),
    ],
    ids=["csv", "list", "jsonl"],
)
def test_an_assumed_encoding_is_told_and_another_can_be_named(tmp_path, name, text):
    with pytest.warns(UserWarning, match=rf"{name} is not UTF-8, so it is read as windows-1252.*encoding="):
        local(tmp_path, text.encode("gbk"), name)
    for saved in ("gbk", "utf-8", "utf-8-sig", "utf-16"):
        assert named(local(tmp_path, text.encode(saved), name, encoding="GBK")) == ["猫", "狗"]
    assert named(local(tmp_path, text.encode("utf-16-le"), name, encoding="utf-16le")) == ["猫", "狗"]
    with pytest.raises(ValueError, match=r"not a text file in UTF-8 or ascii.*encoding="):
        local(tmp_path, text.encode("gbk"), name, encoding="ascii")


def test_a_named_encoding_holds_wherever_the_file_lies(read):
    assert named(read("file,label\na.jpg,Größe\n".encode("cp1252"), encoding="cp1252")) == ["Größe"]


@pytest.mark.parametrize("encoding", ["klingon", "base64", "", 936])
def test_an_unknown_encoding_is_refused(tmp_path, encoding):
    with pytest.raises((TypeError, ValueError), match=r"encoding.*such as \"gbk\""):
        local(tmp_path, "a.jpg", encoding=encoding)


def test_the_fields_of_json_lines_keep_their_values(tmp_path):
    values = ["'a", "", None, 1, 0.5, [1, "b"], {"c": True}, "\udce9"]
    lines = [{"file": "a.jpg"}, *({"file": "a.jpg", "note": value} for value in values)]
    data = local(tmp_path, "\n".join(map(json.dumps, lines)), "a.jsonl", fields="note")
    assert list(pickle.loads(pickle.dumps(data))._fields["note"]) == [None, *values]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["a.csv", "a.jsonl"])
def test_a_large_table_takes_little_more_memory_than_its_text(tmp_path, monkeypatch, name):
    count = 40_000
    columns = {
        "file": [f"train/{n % 100:03}/{n:012}.jpg" for n in range(count)],
        "label": [f"class {n % 100}" for n in range(count)],
        "note": [f"note {n}" for n in range(count)],
        "unused": [f"other {n}" for n in range(count)],
    }
    monkeypatch.chdir(tmp_path)
    text = pd.DataFrame(columns).to_csv(index=False) if name == "a.csv" else jsonl(columns)
    local(tmp_path, text[: text.index("\n", 200)], name, fields="note")  # for what it imports
    (tmp_path / name).write_text(text)
    tracemalloc.start()
    try:
        data = ImageDataset(name, fields="note")
        kept, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert (data.paths[-1], named(data)[-1], data._fields["note"][-1]) == tuple(each[-1] for each in columns.values())[
        :3
    ]
    assert kept < 80 * count and peak < 4 * len(text)


@pytest.mark.parametrize("line", ["{label}\t{name}\n", "{name}\t{label}\n"])
def test_a_long_list_of_small_classes_has_its_labels(tmp_path, line):
    labels = [n // 2 for n in range(3000)]
    text = "".join(line.format(label=label, name=f"a{n}.jpg") for n, label in enumerate(labels))
    assert local(tmp_path, text, "list.txt").labels.tolist() == labels


@pytest.mark.parametrize("names", [[f"{n:x}fe{n}" for n in range(30)], ["train", "test", "val"] * 10])
def test_checksums_and_splits_beside_paths_are_classes_only_if_named(tmp_path, names):
    text = "".join(f"{n}.jpg {name}\n" for n, name in enumerate(names))
    with pytest.warns(UserWarning, match="get the label -1"):
        assert local(tmp_path, text, "list.txt").labels.tolist() == [-1] * 30
    assert named(local(tmp_path, text, "list.txt", classes=sorted(set(names)))) == names


def test_the_paths_of_masks_are_no_class_names(table):
    with pytest.warns(UserWarning, match="column 'label' holds neither names nor numbers"):
        data = table({"label": ["masks/a.png", "masks/b.png"]})
    assert (data.labels.tolist(), data.classes) == ([-1, -1], [])


@pytest.mark.parametrize("title", ["sep=,\n", "My photos,\n,\n"])
def test_a_title_above_rows_without_a_header_keeps_their_labels(tmp_path, title):
    assert local(tmp_path, title + rows("{},{}")).labels.tolist() == [3, 0, 3]
