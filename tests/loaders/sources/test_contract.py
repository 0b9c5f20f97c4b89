"""Every source gives what the same photos give as loose files. A new source is covered once it is in SOURCES."""

import json
import pickle
import shutil
import zipfile

import pandas as pd
import pyarrow as pa
import pytest
import torch

import loaders
from loaders import BadImageError, ImageDataset

from .containers import hub_table, tar_bytes, write_arrow, write_parquet, write_tar, write_zip

CLASSES = ["ant", "bee", "cat"]
LABELS = [number // 7 for number in range(21)]
CAPTIONS = [f'photo {number}, "ünïcode"' for number in range(21)]
BAD = 9  # the photo that is cut short in each source's damaged twin

# Each has what ImageDataset is given, from the folder or address that holds the files. `fields` names the captions.
LOCAL = {
    "webdataset": lambda at: (f"{at}/shard-{{00..01}}.tar", {"classes": CLASSES, "fields": ["txt"]}),
    "gzipped tar": lambda at: (f"{at}/shard.tgz", {"classes": CLASSES, "fields": ["txt"]}),
    "folders in a tar": lambda at: (f"{at}/folders.tar", {}),
    "tar of tars": lambda at: (f"{at}/nested.tar", {}),
    "stored zip": lambda at: (f"{at}/stored.zip", {}),
    "deflated zip": lambda at: (f"{at}/deflated.zip/train", {}),
    "parquet": lambda at: (f"{at}/train-*.parquet", {"fields": ["text"]}),
    "compressed parquet": lambda at: (f"{at}/zstd.parquet", {"fields": ["text"]}),
    "arrow": lambda at: (f"{at}/data.arrow", {"fields": ["text"]}),
    "csv": lambda at: (f"{at}/ids.csv", {"image": "id", "label": "kind", "fields": ["text"], "root": f"{at}/photos"}),
    "csv and zip": lambda at: (f"{at}/ids.csv", {"image": "id", "label": "kind", "root": f"{at}/deflated.zip/train"}),
    "jsonl": lambda at: (f"{at}/rows.jsonl", {"fields": ["text"]}),
}
LOOSE = {"loose": lambda at: (f"{at}/photos", {})}
REMOTE = [
    *(f"http {name}" for name in ("webdataset", "deflated zip", "parquet", "csv", "loose")),
    *(f"s3 {name}" for name in ("webdataset", "stored zip", "csv", "loose")),
    *(f"hf {name}" for name in ("parquet", "loose")),
]
SOURCES = [*LOCAL, "dataframe", "hugging face", "bytes", *REMOTE]


def write_all(folder, files):
    for name, data in files.items():
        (folder / "photos" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "photos" / name).write_bytes(data)
    members = [
        (f"{number:02}.{field}", data)
        for number, image in enumerate(files.values())
        for field, data in [("cls", b"%d" % LABELS[number]), ("jpg", image), ("txt", CAPTIONS[number].encode())]
    ]
    write_tar(folder / "shard-00.tar", members[:45])
    write_tar(folder / "shard-01.tar", members[45:])
    write_tar(folder / "shard.tgz", members, "w:gz")
    write_tar(folder / "folders.tar", [(f"./data/{name}", data) for name, data in files.items()])
    inner = [[(name[4:], data) for name, data in files.items() if name.startswith(kind)] for kind in CLASSES]
    write_tar(folder / "nested.tar", [(f"{k}.tar", tar_bytes(each)) for k, each in zip(CLASSES, inner, strict=True)])
    write_zip(folder / "stored.zip", files.items())
    splits = [(f"{split}/{name}", data) for split in ("train", "val") for name, data in files.items()]
    write_zip(folder / "deflated.zip", splits, zipfile.ZIP_DEFLATED)
    table = hub_table(files.values(), LABELS, CLASSES, text=CAPTIONS)
    write_parquet(folder / "train-0.parquet", table[:8], row_group_size=3)
    write_parquet(folder / "train-1.parquet", table[8:], use_dictionary=True)
    write_parquet(folder / "zstd.parquet", table, compression="zstd")
    write_arrow(folder / "data.arrow", table)
    frame = pd.DataFrame({"id": [name[:-4] for name in files], "kind": [name[:3] for name in files], "text": CAPTIONS})
    frame.to_csv(folder / "ids.csv", index=False)
    rows = zip(files, CAPTIONS, strict=True)
    lines = [json.dumps({"file_name": f"photos/{name}", "label": name[:3], "text": text}) for name, text in rows]
    (folder / "rows.jsonl").write_text("\n".join(lines))


@pytest.fixture(scope="module")
def written(running_server, files):
    damaged = {name: data[: len(data) // 2] if n == BAD else data for n, (name, data) in enumerate(files.items())}
    write_all(running_server.root / "healthy", files)
    write_all(running_server.root / "damaged", damaged)
    yield running_server.root
    for name in ("healthy", "damaged"):
        shutil.rmtree(running_server.root / name)


@pytest.fixture(params=SOURCES)
def source(request, written, small):
    """Makes the data set."""
    store, _, name = request.param.partition(" ") if request.param in REMOTE else ("", "", request.param)

    def place(version):
        if store == "s3":
            client = request.getfixturevalue("s3")
            if not client.list_objects_v2(Bucket="bucket", Prefix=version)["KeyCount"]:
                for path in filter(lambda path: path.is_file(), (written / version).rglob("*")):
                    client.put_object(Bucket="bucket", Key=path.relative_to(written).as_posix(), Body=path.read_bytes())
            return f"s3://bucket/{version}"
        url = request.getfixturevalue("server").url
        return {"http": f"{url}/good/", "hf": "hf://datasets/owner/name/", "": f"{written}/"}[store] + version

    def source(version="healthy", **options):
        at, options = place(version), options or {"preprocess": small.preprocess}
        if name == "bytes":
            data = ImageDataset([p.read_bytes() for p in sorted((written / version).glob("photos/*/*"))], **options)
            data.labels = [CLASSES[label] for label in LABELS]
            return data
        if name == "dataframe":
            frame = pd.read_csv(f"{at}/ids.csv").set_axis(range(21, 0, -1))
            return ImageDataset(frame, image="id", label="kind", fields=["text"], root=f"{at}/photos", **options)
        if name == "hugging face":
            pytest.importorskip("datasets.arrow_dataset")  # `datasets` alone would find our folder of that name
            import datasets

            table = pa.ipc.open_stream(f"{at}/data.arrow").read_all()
            turned = datasets.Dataset(table.take(list(range(20, -1, -1))), fingerprint="turned")
            return ImageDataset(turned.select(range(20, -1, -1), keep_in_memory=True), fields=["text"], **options)
        location, more = (LOCAL | LOOSE)[name](at)
        return ImageDataset(location, **more, **options)

    return source


def assert_same(batches, expected):
    for ours, theirs in zip(batches, expected, strict=True):
        assert ours.indices.tolist() == theirs.indices.tolist()
        assert torch.equal(ours[0], theirs[0]) and torch.equal(ours.labels, theirs.labels)
        assert all(values == [CAPTIONS[index] for index in ours.indices] for values in ours.fields.values())


def test_every_strategy_gives_the_shuffled_batches_of_loose_files(source, small, create):
    data = source()
    assert (len(data), data.classes, data.labels.tolist()) == (21, CLASSES, LABELS)
    assert len(set(data.paths)) == 21
    for strategy in loaders.names():
        with create(strategy, data, shuffle=True) as ours, create(strategy, small, shuffle=True) as theirs:
            for _ in range(2 if strategy == "pixel-cache" else 1):
                assert_same(batches := list(ours), theirs)
                assert batches[0].fields.keys() == data._fields.keys()
                assert batches[0].paths == [data.paths[index] for index in batches[0].indices]


def test_our_dataloader_gives_the_shuffled_batches_of_loose_files(source, small):
    ours, theirs = (
        loaders.DataLoader(each, 4, shuffle=True, num_workers=2, generator=torch.Generator().manual_seed(0))
        for each in (source(), small)
    )
    for one, other in zip(ours, theirs, strict=True):
        assert all(map(torch.equal, one, other))


def test_it_works_in_a_plain_dataloader_after_being_pickled(source, small):
    data = pickle.loads(pickle.dumps(source()))
    ours, theirs = (next(iter(torch.utils.data.DataLoader(each, 21))) for each in (data, small))
    assert torch.equal(ours[0], theirs[0]) and torch.equal(ours[1], theirs[1])
    assert torch.equal(data[-1][0], small[20][0])
    with pytest.raises(IndexError):
        data[21]


def test_more_ranks_than_shards_take_equal_steps_and_resume(source, small, make, monkeypatch):
    data, seen = source(), set()
    monkeypatch.setenv("WORLD_SIZE", "4")
    for rank in range(4):
        monkeypatch.setenv("RANK", str(rank))
        first, resumed, loose = (make("threads", each, shuffle=True, shard="even") for each in (data, data, small))
        batches = [next(iter(first))]
        resumed.load_state_dict(first.state_dict())
        assert_same(batches := [*batches, *resumed], loose)
        assert len(batches) == 2
        seen.update(index for batch in batches for index in batch.indices.tolist())
    assert seen == set(range(21))


def test_a_bad_image_is_named_or_skipped(source, make):
    data = source("damaged")
    with pytest.raises(BadImageError) as raised:
        list(make("threads", data))
    assert raised.value.path == data.paths[BAD]
    loader = make("threads", data, on_error="skip")
    assert [index for batch in loader for index in batch.indices.tolist()] == [n for n in range(21) if n != BAD]
    assert [skipped.path for skipped in loader.skipped] == [data.paths[BAD]]


def test_features_are_found_again_and_shared_with_loose_files(source, small, make, tmp_path):
    with loaders.FeatureCache(tmp_path, torch.nn.Identity().eval()) as cache:
        first = list(cache.encode(make("threads", data := source())))
        assert_same(first, make("threads", small))
        assert first[0].fields.keys() == data._fields.keys()
        for again in (source(), small):
            assert_same(cache.encode(make("threads", again)), first)
        assert (cache.misses, cache.hits) == (21, 42)
