"""Each row of a list gives the right path, or an error with its line."""

import os
import re

import pytest

from loaders import BadImageError, DetectionDataset, ImageDataset

pytestmark = pytest.mark.filterwarnings("ignore:No image has a label file", "ignore:.*(get the label|which get) -1")
NAMES = ["a.jpg", "b 1.jpg", "c/d.PNG"]


@pytest.fixture(params=[ImageDataset, DetectionDataset])
def read(request, tmp_path):
    def read(text, files=NAMES):
        for name in files:
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).touch()
        (tmp_path / "list.csv").write_bytes(text.encode())
        return [os.path.relpath(path, tmp_path) for path in request.param(tmp_path / "list.csv").paths]

    return read


def rows(pattern, names=NAMES):
    return "".join(pattern.format(name, n=n) + "\n" for n, name in enumerate(names))


@pytest.mark.parametrize("names", [["狗/0.jpg", "狗/1.jpg", "猫/0.jpg", "猫/1.jpg"], ["猫.jpg"], ["é.jpg", "кот.jpg"]])
def test_valid_utf8_is_read_as_utf8(read, names):
    assert read(rows("{}", names), files=[]) == names


@pytest.mark.parametrize(
    "text",
    [
        ",filename,label\n" + rows("{n},{},1"),
        '"","file.name"\n' + rows('"{n}","{}"'),
        ",0\n" + rows("{n},{}"),
        "My photos\n01/02/2024\nAll .jpg files\nlabel;path\n" + rows("big cat;{}"),
        "id,path\n" + rows("{n},{}", NAMES[:1]) + "id,path\n" + rows("{n},{}", NAMES[1:]),
        "| id | path |\n|---|---|\n" + rows("| {n} | {} |"),
        rows('"cat, tabby", "{}", 3'),
        rows("{n}\t1.0\t{}"),
        rows("{n} {}"),
        rows("{n} -0.5 {} 7"),
        rows(",{},mask.png"),
        rows("{n},{}").replace("0,", ","),
        rows("{n},{}").replace("0,", "#N/A,"),
        rows("{} 0.5").replace("PNG 0.5", "PNG 1"),
        rows("{} cat"),
        rows("{} 1,2,30,40,0 5,6,70,80,1"),
        rows("{}|a caption"),
        rows("{} # blurry"),
        rows("{}  # like other.jpg"),
        rows("{} mask.png"),
        rows("'{}'"),
        "#path label\n" + rows("{}") + "#mask.png\n## the end",
        ".\n" + rows("./{}"),
    ],
)
def test_the_path_is_found_among_other_cells(read, text):
    assert read(text, [*NAMES, "mask.png"]) == NAMES


@pytest.mark.parametrize(
    "names",
    [
        ["1 a.jpg", "2 a.jpg"],
        ["0,a.jpg", "1,a.jpg"],
        ["a.jpg (1).jpg", "a.jpg files/a.jpg"],
        ["#1.jpg", "'tis a.jpg", "a .jpg", "b|a.jpg"],
        ["copy of a.jpg"],
        ["('93) a.jpg"],
    ],
)
@pytest.mark.parametrize("pattern", ["{}", "{} 3", '"{}",cat'])
def test_a_name_that_looks_like_several_cells_stays_whole(read, names, pattern):
    assert read(rows(pattern, names), [*names, "a.jpg"]) == names


def test_a_missing_file_is_not_swapped_for_one_that_its_name_ends_in(read):
    assert read("copy of a.jpg\nz.jpg\n", ["a.jpg", "z.jpg"]) == ["copy of a.jpg", "z.jpg"]


@pytest.mark.parametrize(
    ("text", "line"),
    [
        (rows("cat {}"), 1),
        (rows("{n},elsewhere/{}"), 1),
        ("a.jpg\n\n3 c/d.PNG", 3),
        ("cat,a.jpg\nc/d.PNG", 1),
        ("a.jpg\nb 1.jgp\nc/d.PNG", 2),
        ("x.jgp\na.jpg", 1),
        ("path\nb 1\na.jpg", 2),
        ("c/0001\na.jpg", 1),
        ("a.jpg,c/d.PNG\n,c/d.PNG", 2),
        (",c/d.PNG\na.jpg,c/d.PNG", 1),
        ("0,a.jpg\n#1,c/d.PNG", 2),
        ("a.jpg copy.jpg", 1),
        (",".join(NAMES), 1),
        (rows('{{"file_name": "{}", "label": {n}}}'), 1),
        ('["a.jpg", "c/d.PNG"]', 1),
        (rows("('{}', {n})"), 1),
        ("id,breed\nab12,pug", 1),
        ("word\n" * 30 + "a.jpg", 1),
    ],
)
def test_a_row_in_doubt_is_an_error_with_its_line(read, text, line):
    with pytest.raises(ValueError, match=re.escape(f"list.csv, line {line}: ")):
        read(text)


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("path,label\n,cat\na.jpg,dog", 2),
        ("path,label\na.jpg,dog\n#N/A,cat", 3),
        (",path\n0,\n1,a.jpg", 2),
        (",path\n0,a.jpg\n1,", 3),
    ],
)
def test_a_row_without_a_path_under_a_header_is_never_dropped(tmp_path, text, line):
    (tmp_path / "a.jpg").touch()
    (path := tmp_path / "list.csv").write_text(text)
    with pytest.raises(ValueError, match=f"list.csv, line {line}: "):
        DetectionDataset(path)
    data = ImageDataset(path)
    assert len(data) == 2
    with pytest.raises(BadImageError):
        data[line - 2]


def test_a_file_without_an_extension_is_kept(tmp_path):
    for name in ("a", "b.jpg"):
        (tmp_path / name).touch()
    (tmp_path / "list.txt").write_text("a\nb.jpg\n")
    assert len(ImageDataset(tmp_path / "list.txt")) == 2
    assert len(DetectionDataset(tmp_path / "list.txt")) == 2


@pytest.mark.parametrize("dataset", [ImageDataset, DetectionDataset])
@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_a_data_frames_headings_are_never_taken_for_paths(tmp_path, dataset, library):
    paths = [str(tmp_path / name) for name in NAMES]
    table = pytest.importorskip(library).DataFrame({"path": paths, "label": [0, 1, 2]})
    if dataset is DetectionDataset:
        with pytest.raises(TypeError, match="Give the column"):
            dataset(table)
    else:
        assert dataset(table).paths == paths
    assert dataset(table["path"]).paths == paths
