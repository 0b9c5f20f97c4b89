import math
import pickle
import random

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from torch.utils.data import ConcatDataset

import loaders
from loaders import BadImageError, ImageDataset
from loaders.sources import parquet_file

from .containers import hub_table, write_arrow, write_parquet, write_zip

CLEAN = "id,score,note\n007,0.5,a b\n8,2,ü\n"


@pytest.fixture
def folder(tmp_path, jpeg):
    for name in ("007.jpg", "8.PNG"):
        (tmp_path / name).write_bytes(jpeg)
    return tmp_path


def from_text(folder, text, name="a.csv", encoding="utf-8", **options):
    (folder / name).write_bytes(text.encode(encoding))
    return ImageDataset(folder / name, **{"image": "id", **options})


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CLEAN, "utf-8-sig"),
        (CLEAN.replace("\n", "\r"), "windows-1252"),
        (CLEAN.replace(",", "\t").replace("\n", "\r\n"), "utf-16"),
        ("sep=;\nScores, by id;;\n;;\nID ;Score;Note;\n007;0,5;a b;\n;;\n\n8;2;ü;\n", "utf-8"),
        ('Export of 3 March\n\n"id", "score", "note"\n"007", 0.5, "a b"\nid,score,note\n8, 2, ü', "utf-8"),
        (",id,score,note\n0,007,5e-1,a b\n1,8,2,ü\n", "utf-8"),
    ],
)
def test_a_csv_as_spreadsheets_save_it_reads_like_a_clean_one(folder, text, encoding):
    data = from_text(folder, text, encoding=encoding, label="score", fields=["note"])
    assert data.paths == [str(folder / "007.jpg"), str(folder / "8.PNG")]
    assert (data.labels.tolist(), data._fields["note"]) == ([0.5, 2], ["a b", "ü"])


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (CLEAN, {"label": "breed"}, "a.csv has no column 'breed'. Its columns are 'id', 'score', 'note'"),
        (CLEAN, {"image": None, "label": "score"}, "Say with image= which column of .*a.csv"),
        (CLEAN + "8,1,one, two\n", {}, "a.csv, line 4: it has 4 cells, and the header has 3"),
        ('id,note\n8,"open\n007,x\n', {}, "a.csv, line 2: a quote"),
        ("id,note\n", {}, "a.csv has no rows"),
        ("8.png,1\n", {}, "a.csv has no header"),
        ("id,x,x\n8,1,2\n", {"label": "x"}, "several columns 'x'"),
        ("id\nabsent\n", {}, "None of the images of .*a.csv, such as absent, is in .* root="),
        (CLEAN, {"label": ["score", "note"]}, "must all be numbers"),
        (CLEAN, {"label": "note", "classes": ["ü"]}, "not among the classes, such as 'a b'"),
        ('{"id": "8"}\n[1]\n', {"name": "a.jsonl"}, "a.jsonl, line 2: it is not a JSON object"),
    ],
)
def test_a_manifest_that_cannot_be_read_names_the_cause(folder, text, options, message):
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        from_text(folder, text, **options)


def test_a_row_without_its_file_keeps_its_place_as_a_bad_file(folder, small, make):
    for root in (folder, write_zip(folder / "a.zip", [("8.png", (folder / "8.PNG").read_bytes())])):
        data = from_text(folder, "id,label\n9,0\n,1\n8,2\n", preprocess=small.preprocess, root=root)
        loader = make("threads", data, on_error="skip")
        assert [batch.labels.tolist() for batch in loader] == [[2]]
        assert [each.path.lower() for each in loader.skipped] == [f"{root}/9.png".lower(), f"{folder}/a.csv#1".lower()]


def test_an_id_that_fits_two_files_is_refused(folder):
    (folder / "8.jpg").touch()
    with pytest.raises(ValueError, match=r"names 8, which may be 8.PNG or 8.jpg"):
        from_text(folder, CLEAN)


def test_a_manifest_may_lie_in_the_zip(tmp_path, jpeg):
    path = write_zip(tmp_path / "a.zip", [("set/train.csv", "file,label\nimages/1,owl\n"), ("set/images/1.jpg", jpeg)])
    data = ImageDataset(path / "set/train.csv")
    assert (list(data.paths), data.classes) == ([f"{path}/set/images/1.jpg"], ["owl"])
    assert data._source[0].read() == jpeg


def test_hugging_faces_metadata_file(folder):
    (folder / "metadata.csv").write_text("file_name,label,text\n8.PNG,owl,a\n007.jpg,ant,b\n")
    assert ImageDataset(folder / "metadata.csv").labels.tolist() == [1, 0]
    assert ImageDataset(folder, fields=["text"]).labels.tolist() == [1, 0]


def test_a_folder_without_metadata_has_no_columns(folder):
    with pytest.raises(ValueError, match="has no columns"):
        ImageDataset(folder, label="label")


@pytest.mark.filterwarnings("ignore:.*are missing for 1 of 2 images")
@pytest.mark.parametrize(
    ("cells", "options", "labels", "classes"),
    [
        (["10", "2"], {}, [10, 2], []),
        (["10", "2"], {"classes": ["2", "10"]}, [1, 0], ["2", "10"]),
        (["1", "0"], {"classes": ["ant", "owl"]}, [1, 0], ["ant", "owl"]),
        (["02", "01"], {}, [1, 0], ["01", "02"]),
        (["None", "Severe"], {}, [0, 1], ["None", "Severe"]),
        (["owl", ""], {}, [0, -1], ["owl"]),
        (["3", "#N/A"], {}, [3, -1], []),
        (["-0.25", ""], {}, [-0.25, math.nan], []),
    ],
)
def test_a_cell_is_a_name_or_a_number(folder, cells, options, labels, classes):
    data = from_text(folder, "id,label\n007,{}\n8,{}\n".format(*cells), **options)
    np.testing.assert_array_equal(data.labels, labels)
    assert data.classes == classes


def test_doubtful_labels_give_a_warning(folder):
    with pytest.warns(UserWarning, match="missing for 1 of 2 images, which get -1"):
        from_text(folder, "id,label\n8,\n8,1\n")
    with pytest.warns(UserWarning, match="although most are numbers, because one is 'Joker'"):
        from_text(folder, "id,label\n8,Joker\n" + "".join(f"8,{n}\n" for n in range(9)))
    with pytest.warns(UserWarning, match="'Owl' and 'owl', which are two classes"):
        from_text(folder, "id,label\n8,Owl\n8,owl\n")


@pytest.mark.parametrize("labels", [[0.5, 2], [[1, 0], [0, 1]], torch.tensor([[0.5], [1.5]])], ids=repr)
def test_floats_and_rows_reach_the_batch(strategy, small, make, labels):
    data, expected = ImageDataset(small.paths[:2], small.preprocess), torch.as_tensor(labels)
    data.labels = labels
    for dataset, wanted in [(data, expected), (ConcatDataset([data, data]), torch.cat([expected] * 2))]:
        (batch,) = make(strategy, dataset)
        for found in (batch.labels, next(iter(loaders.DataLoader(dataset, 4)))[1]):
            assert found.dtype == wanted.dtype and torch.equal(found, wanted)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_tables_in_memory(folder, jpeg, frame):
    table = frame({"n": [8, 8], "jpg": [jpeg, None], "y": [[1.0, 2.0], [3.0, 4.0]], "label": ["b", "a"]})
    assert ImageDataset(table, image="n", root=folder).paths == [str(folder / "8.PNG")] * 2
    assert ImageDataset(table, label="y").labels.tolist() == [[1, 2], [3, 4]]
    data = ImageDataset(table)
    assert data[0][1] == 1
    with pytest.raises(BadImageError, match=r"#1: its image is"):
        data[1]


def test_paths_may_still_be_bytes(folder):
    assert ImageDataset([bytes(folder / "007.jpg")]).paths == [str(folder / "007.jpg")]


WRITERS = {
    "plain": (write_parquet, {"data_page_size": 1, "write_batch_size": 2}, False),
    "dictionary": (write_parquet, {"use_dictionary": True, "row_group_size": 5}, False),
    "pages of version 2": (write_parquet, {"data_page_version": "2.0"}, False),
    "shared prefixes": (write_parquet, {"column_encoding": {"image.bytes": "DELTA_BYTE_ARRAY"}}, True),
    "snappy": (write_parquet, {"compression": "snappy"}, True),
    "stream": (write_arrow, {}, False),
    "file": (write_arrow, {"new": pa.ipc.new_file}, False),
    "lz4": (write_arrow, {"new": pa.ipc.new_file, "compression": "lz4"}, True),
}


@pytest.mark.parametrize("layout", WRITERS)
def test_every_layout_gives_the_bytes_and_only_packed_ones_are_copied(tmp_path, monkeypatch, files, layout):
    monkeypatch.setenv("LOADERBENCH_CACHE", str(tmp_path / "cache"))
    write, options, is_copied = WRITERS[layout]
    images = [*files.values(), *files.values()]
    path = write(tmp_path / f"a.{write.__name__[6:]}", hub_table(images, [0] * 42, ["a"]), **options)
    data = ImageDataset(path)
    assert [data._source[index].read() for index in range(42)] == images
    assert any(tmp_path.rglob("*.unpacked")) == is_copied
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(ValueError, match=rf"{path.name} is cut short"):
        ImageDataset(path)


def test_rows_of_a_parquet_file_may_be_null_or_name_a_file(folder, jpeg):
    table = hub_table([jpeg, None, {"path": "8.PNG"}], [1, -1, 0], ["owl", "ant"])
    data = ImageDataset(path := write_parquet(folder / "a.parquet", table))
    assert (data.classes, data.labels.tolist()) == (["owl", "ant"], [1, -1, 0])
    assert data._source[0].read() == data._source[2].read() == jpeg
    with pytest.raises(BadImageError, match=r"a\.parquet#1: its image is null"):
        data[1]
    with pytest.warns(UserWarning, match="missing for 1 of 3"):
        assert ImageDataset(path, classes=["ant", "bee", "owl"]).labels.tolist() == [0, -1, 2]


def test_shards_that_disagree_are_refused(tmp_path, jpeg):
    write_parquet(tmp_path / "0.parquet", hub_table([jpeg], [0], ["ant", "owl"], text=["a"]))
    write_parquet(tmp_path / "1.parquet", hub_table([jpeg], [0], ["owl", "ant"]))
    with pytest.raises(ValueError, match=r"1\.parquet has other columns or class names"):
        ImageDataset(tmp_path)
    with pytest.raises(ValueError, match=r"1\.parquet has no column 'text'"):
        ImageDataset(tmp_path, fields=["text"])


def test_what_hugging_face_saves_and_filters(tmp_path, server, small):
    pytest.importorskip("datasets.arrow_dataset")  # `datasets` alone would find our folder of that name
    import datasets

    features = datasets.Features({"picture": datasets.Image(), "kind": datasets.ClassLabel(names=small.classes)})
    given = datasets.Dataset.from_dict({"picture": list(small.paths), "kind": small.labels}, features)
    given.save_to_disk(tmp_path / "saved", num_shards=2)
    shuffled = datasets.load_from_disk(tmp_path / "saved").shuffle(0)
    for source, rows in [(given, given), (tmp_path / "saved", given), (shuffled, shuffled)]:
        data = ImageDataset(source)
        assert (data.classes, data.labels.tolist()) == (small.classes, list(rows["kind"]))
        assert all(data[n][0].tobytes() == rows[n]["picture"].tobytes() for n in range(21))
    with pytest.raises(TypeError, match=r"holds the splits \['train'\]"):
        ImageDataset(datasets.DatasetDict(train=given))


@pytest.mark.parametrize(
    ("delimiter", "cells", "message"),
    [
        ("\t", ["1,234", "950"], "because one is '1,234'"),
        (";", ["1.234", "1,5"], "because one is '1,5'"),
        (";", ["1.234,5", "2"], "because one is '1.234,5'"),
        (",", ['"0,5"', '"1,5"'], "because one is '0,5'"),
        (",", ["50%", "5%"], "because one is '5%'"),
        (",", ['"[0, 1]"', '"[1, 0]"'], r"because one is '\[0, 1\]'"),
        (",", ["0.5\n8,2.5", "1.5 kg"], "because one is '1.5 kg'"),
    ],
)
def test_numbers_that_cannot_be_read_never_become_classes_by_accident(folder, delimiter, cells, message):
    with pytest.raises(ValueError, match=f"{message}.*classes="):
        from_text(folder, "id{0}label\n007{0}{1}\n8{0}{2}\n".format(delimiter, *cells))


def test_names_that_look_like_numbers_may_be_listed_as_classes(folder):
    assert from_text(folder, "id,label\n8,50%\n8,5%\n", classes=["5%", "50%"]).labels.tolist() == [1, 0]


@pytest.mark.filterwarnings("ignore:.*are missing for 1 of 3 images")
@pytest.mark.parametrize(
    ("cells", "classes", "labels"),
    [
        (["owl", "#N/A", "ant"], None, [1, -1, 0]),
        (["ZA", "NA", "ZA"], ["NA", "ZA"], [1, 0, 1]),
        (["1.0", "", "0.0"], ["ant", "owl"], [1, -1, 0]),
        (["-1", "1", ""], ["-1", "1"], [0, 1, -1]),
    ],
)
def test_gaps_are_told_from_classes(folder, cells, classes, labels):
    data = from_text(folder, "id,label\n8,{}\n8,{}\n8,{}\n".format(*cells), classes=classes)
    assert data.labels.tolist() == labels and data.labels.dtype == np.int64


def test_masks_are_not_taken_for_the_pictures(folder):
    with pytest.raises(ValueError, match="Say with image="):
        ImageDataset(pd.DataFrame({"image": ["007"], "mask_path": ["8.PNG"]}), root=folder)


def test_fields_do_not_outlive_their_images(folder, small, make):
    data = from_text(folder, CLEAN, preprocess=small.preprocess, fields="note")
    data.paths = data.paths[::-1]
    (batch,) = make("threads", data)
    assert not batch.fields


def test_manifests_that_are_not_read_say_what_to_give(folder):
    with pytest.raises(ValueError, match=r"a\.json is not read.*JSON Lines"):
        from_text(folder, '[{"id": "8"}]', name="a.json")
    with pytest.raises(ValueError, match="one manifest at a time"):
        ImageDataset([folder / "a.csv", folder / "b.csv"])


def test_the_first_of_a_list_of_encoded_images_may_be_null(jpeg):
    with pytest.raises(BadImageError, match="bytes#0: its image is null"):
        ImageDataset([None, jpeg])[0]


def test_a_table_of_signed_addresses_leaves_none_in_the_cache(tmp_path, server, jpeg, monkeypatch):
    monkeypatch.setenv("LOADERBENCH_CACHE", str(cache := tmp_path / "cache"))
    table = pa.table({"image": [f"{server.url}/good/photos/ant/00.jpg?token=hush"]})
    assert ImageDataset(write_parquet(tmp_path / "a.parquet", table))._source[0].read() == jpeg
    assert not any(b"hush" in path.read_bytes() for path in cache.rglob("*") if path.is_file())


def partitioned(folder, **columns):
    """Each row's image is its number, so that it can be found again."""
    images = [b"%d" % row for row in range(len(next(iter(columns.values()))))]
    pq.write_to_dataset(pa.table({"image": images, **columns}), folder, partition_cols=list(columns))
    return folder


def by_row(data, values):
    return [value for _, value in sorted((data._source[at].read(), values[at]) for at in range(len(data)))]


@pytest.mark.parametrize("place", ["{root}", "{url}/good", "s3://good"])
def test_columns_in_folders_names_are_read(server, tmp_path, place):
    partitioned(server.root / tmp_path.name, label=["owl", "a/b é", "owl", None], year=[2, 10, 10, 2])
    location = f"{place.format(root=server.root, url=server.url)}/{tmp_path.name}"
    with pytest.warns(UserWarning, match="missing for 1 of 4"):
        data = ImageDataset(location, fields="year")
    assert (data.classes, by_row(data, data.labels)) == (["a/b é", "owl"], [1, 0, 1, -1])
    assert by_row(data, data._fields["year"]) == by_row(data, ImageDataset(location, label="year").labels)
    assert by_row(data, data._fields["year"]) == [2, 10, 10, 2]


def test_tables_that_may_be_named_by_class_say_so(tmp_path):
    with pytest.warns(UserWarning, match="get the label -1.*pass label='breed'"):
        ImageDataset(partitioned(tmp_path / "hive", breed=[1, 2]))
    for name in ("cats", "dogs"):
        write_parquet(tmp_path / f"{name}.parquet", pa.table({"image": [b"1"]}))
    with pytest.warns(UserWarning, match="get the label -1.*'cats' and 'dogs' are the classes"):
        assert ImageDataset(tmp_path / "*.parquet").labels.tolist() == [-1, -1]
    assert ImageDataset(tmp_path / "*.parquet", classes=["dogs", "cats"]).labels.tolist() == [1, 0]


def test_a_files_own_labels_come_before_a_folders_name(tmp_path):
    (tmp_path / "label=v2").mkdir()
    for column in ("label", "cls"):
        path = write_parquet(tmp_path / f"label=v2/{column}.parquet", pa.table({"image": [b"1"], column: [7]}))
        assert ImageDataset(path).labels.tolist() == [7]


PACKED = {
    "parquet": (write_parquet, {"compression": "zstd"}),
    "dictionary": (write_parquet, {"compression": "snappy", "use_dictionary": True}),
    "pages of version 2": (write_parquet, {"compression": "gzip", "data_page_version": "2.0"}),
    "stream": (write_arrow, {"compression": "zstd"}),
    "file": (write_arrow, {"compression": "lz4", "new": pa.ipc.new_file}),
}


@pytest.fixture(params=PACKED)
def packed(request, tmp_path, monkeypatch):
    """Writes a compressed table, where the limit is 1 MiB."""
    monkeypatch.setattr(parquet_file, "MAX_INFLATED_BYTES", 1 << 20)
    write, options = PACKED[request.param]
    return lambda **columns: write(tmp_path / f"a.{write.__name__[6:]}", pa.table(columns), **options)


@pytest.mark.parametrize("column", ["image", "note"])
@pytest.mark.parametrize("is_dictionary", [False, True])
def test_one_value_past_the_limit_is_refused_before_any_row_is_read(packed, monkeypatch, column, is_dictionary):
    small = [b"%d" % n for n in range(1500)]
    large = pa.array([*small[1:], bytes(2 << 20)])
    path = packed(**{"image": small, "note": small, column: large.dictionary_encode() if is_dictionary else large})
    monkeypatch.setattr(parquet_file, "_images", lambda *_: pytest.fail("A row was read."))
    with pytest.raises(ValueError, match=rf"{path.name} has a (page|record batch|dictionary).*which is the limit"):
        ImageDataset(path, fields="note")


def test_images_that_hardly_compress_are_held_to_the_limit_one_by_one(packed):
    images = [random.Random(n).randbytes(400_000) + bytes(200_000) for n in range(5)]
    assert [item.read() for item in ImageDataset(packed(image=images))._source] == images
    with pytest.raises(ValueError, match=r"#2: it inflates to over"):
        ImageDataset(packed(image=[*images[:2], images[2] * 2]))


def test_a_field_that_repeats_a_large_value_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet_file, "MAX_INFLATED_BYTES", 1 << 20)
    table = pa.table({"image": [b"1"] * 100, "note": ["a" * 50_000] * 100})
    path = write_parquet(tmp_path / "a.parquet", table, compression="zstd", use_dictionary=True)
    assert len(ImageDataset(path)) == 100
    with pytest.raises(ValueError, match=r"labels, fields and paths.*which is the limit"):
        ImageDataset(path, fields="note")


@pytest.mark.parametrize(("write", "name"), [("write_parquet", "a.parquet"), ("write_ipc", "a.arrow")])
def test_what_polars_compresses_is_read(tmp_path, files, write, name):
    getattr(pl.DataFrame({"image": [*files.values(), None]}), write)(tmp_path / name, compression="zstd")
    data = ImageDataset(tmp_path / name)
    assert [data._source[row].read() for row in range(len(data) - 1)] == list(files.values())


def test_a_dictionary_of_images_may_have_gaps(tmp_path):
    table = pa.table({"image": pa.array([b"b", b"a", b"b", None]).dictionary_encode()})
    data = ImageDataset(write_arrow(tmp_path / "a.arrow", table))
    assert [data._source[row].read() for row in range(3)] == [b"b", b"a", b"b"]
    with pytest.raises(BadImageError, match="#3: its image is null"):
        data[3]


def test_a_damaged_offset_in_an_arrow_file_is_an_error_and_no_crash(tmp_path):
    whole = write_arrow(path := tmp_path / "a.arrow", pa.table({"image": [b"a" * 7, b"b" * 9]})).read_bytes()
    path.write_bytes(whole.replace(np.int32([0, 7, 16]).tobytes(), np.int32([0, 99, 16]).tobytes()))
    with pytest.raises(ValueError, match=r"a\.arrow is cut short or damaged"):
        ImageDataset(path)


def test_a_damaged_page_header_is_named(tmp_path):
    whole = write_parquet(path := tmp_path / "a.parquet", pa.table({"image": [b"1"]})).read_bytes()
    path.write_bytes(whole[:4] + b"\xff" * 8 + whole[12:])
    with pytest.raises(ValueError, match=r"a\.parquet is cut short or damaged.*column image has no valid header"):
        ImageDataset(path)


def test_a_manifests_gaps_keep_their_rows_and_reasons_in_a_worker(tmp_path):
    path = write_zip(tmp_path / "a.zip", [("a.jpg", b"1"), ("c.jpg", b"3")])
    data = ImageDataset(pd.DataFrame({"image": ["c", None, "b", "a"]}), root=path)
    source = pickle.loads(pickle.dumps(data))._source
    assert list(source.names) == [f"{path}/c.jpg", "DataFrame#1", f"{path}/b.jpg", f"{path}/a.jpg"]
    assert (source[0].read(), source[-1].read()) == (b"3", b"1")
    assert (source[1].reason, source[2].reason) == ("its image is null or empty", "it is not in the archive")
