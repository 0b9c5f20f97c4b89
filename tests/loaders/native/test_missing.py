"""What a user is told when the C was not compiled, cannot be loaded, or has no vector code."""

import shutil
import warnings
from pathlib import Path

import pytest
from PIL import Image
from torchvision import datasets, transforms

import loaders
from loaders import native

USES = {
    "create": lambda photos: loaders.create("threads", loaders.ImageDataset(photos, loaders.Preprocess(8))),
    "DataLoader": lambda photos: loaders.DataLoader(datasets.ImageFolder(photos, transforms.ToTensor())),
    "compile": lambda photos: loaders.compile(transforms.ToTensor()),
}


@pytest.fixture(autouse=True)
def nothing_said_yet(monkeypatch):
    monkeypatch.setenv(native._HAS_WARNED, "")


@pytest.fixture
def warned():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield lambda: [each for each in caught if str(each.message).startswith("loaderbench")]


def hide_the_native_code(monkeypatch):
    monkeypatch.setattr(native, "kernel", None)
    monkeypatch.setattr(native, "decodes_jpeg", False)


@pytest.fixture
def missing(monkeypatch):
    hide_the_native_code(monkeypatch)


@pytest.mark.parametrize("first", USES)
def test_the_first_use_warns_with_the_cost_and_the_fix_and_no_other_does(missing, warned, photos, first):
    USES[first](photos)
    [warning] = warned()
    assert warning.filename == __file__
    assert "hardly faster than torch" in str(warning.message) and "C compiler" in str(warning.message)
    for use in USES.values():
        use(photos)
    assert warned() == [warning]


@pytest.mark.parametrize("first", USES)
def test_a_build_without_vector_code_says_so_once(warned, photos, monkeypatch, first):
    monkeypatch.setattr(native.kernel, "instruction_sets", lambda: ("portable",))
    for use in (USES[first], *USES.values()):
        use(photos)
    [warning] = warned()
    assert "no vector code" in str(warning.message) and "GCC or Clang" in str(warning.message)


def test_without_vector_code_a_dataset_of_ones_own_runs_as_it_is(warned, photos, monkeypatch):
    monkeypatch.setattr(native.kernel, "instruction_sets", lambda: ("portable",))
    data = datasets.ImageFolder(photos, transforms.ToTensor(), loader=lambda path: Image.open(path).resize((8, 8)))
    assert len(list(loader := loaders.DataLoader(data, 7))) == 3
    assert "without vector code" in loader.explain() and "We watched 0 of 3 batches" in loader.explain()


def test_loaders_that_lose_nothing_do_not_warn(missing, warned, small):
    loaders.create("prefetch", small)
    loaders.create("threads", range(4))
    loaders.DataLoader(range(4))
    assert not warned()


def test_nothing_is_said_when_the_native_code_is_there(warned, photos):
    for use in USES.values():
        use(photos)
    assert not warned()


@pytest.mark.parametrize(("is_built", "is_checkout"), [(True, False), (False, True)])
def test_the_cause_and_the_fix_are_named_once_however_many_workers_start(
    python, photos, tmp_path, is_built, is_checkout
):
    ignored = shutil.ignore_patterns("_kernel*", "__pycache__")
    shutil.copytree(Path(loaders.__file__).parent, tmp_path / "loaders", ignore=ignored)
    if is_built:
        (tmp_path / "loaders/native/_kernel.abi3.so").write_bytes(b"for another CPU")
    if is_checkout:
        (tmp_path / "setup.py").touch()
    script = """
        import sys, loaders
        from torchvision import transforms

        recipe = loaders.compile(transforms.Compose([transforms.CenterCrop(8), transforms.ToTensor()]))
        if __name__ == "__main__":
            data = loaders.ImageDataset(sys.argv[1], transform=recipe)
            with loaders.create("pipeline", data, num_workers=1, multiprocessing_context="spawn") as loader:
                print(len(list(loader)))
    """
    done = python(script, photos)
    assert done.stdout == "21\n", done.stderr
    [line] = [line for line in done.stderr.splitlines() if "native code is missing" in line]
    assert ("cannot be loaded" if is_built else "not compiled") in line and str(tmp_path / "loaders/native") in line
    assert ("from another folder" if is_checkout else "--force-reinstall") in line


@pytest.mark.filterwarnings("ignore:loaderbench's native code is missing")
@pytest.mark.parametrize("fit", ["stretch", "crop", "letterbox"])
def test_pillow_takes_over_and_gives_the_same_batches(
    make, own_strategy, paint, tmp_path, monkeypatch, fit, assert_same_pixels
):
    for orientation in range(1, 9):
        (exif := Image.Exif())[0x0112] = orientation
        paint(190, 111).save(tmp_path / f"{orientation}.jpg", exif=exif)
    data = loaders.ImageDataset(tmp_path, loaders.Preprocess((30, 41), fit=fit), augment=loaders.Augment(flip=True))
    (expected,) = make("threads", data, batch_size=8)
    hide_the_native_code(monkeypatch)
    (found,) = make(own_strategy, data, batch_size=8)
    assert_same_pixels(found.images, expected.images, level=1 / 255)
