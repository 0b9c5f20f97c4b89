"""`loaders.install()` and `python -m loaders` reach torch's own class."""

import os
import re
import subprocess
import sys
import textwrap

import pytest
import timm.data
import torch
from PIL import Image, ImageOps
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook
from torch.utils import data as td
from torchvision import transforms as T
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

import loaders
from loaders import seeds
from loaders.dataloader import install, iterators
from loaders.intercept import Tally, why_not


@pytest.fixture
def installed():
    def run(make):
        """Two epochs with us, which must be those without us. Gives the summary."""
        found = []
        for is_installed in (False, True):
            seeds.seed_globals(1)
            loaders.install() if is_installed else None
            loader = make()
            before = type(loader), loader.dataset, loader.collate_fn, loader.worker_init_fn
            found.append(torch.cat([batch[0] for _ in range(2) for batch in loader]))
            assert (type(loader), loader.dataset, loader.collate_fn, loader.worker_init_fn) == before
            getattr(getattr(loader, "iterator", loader._iterator), "_shutdown_workers", list)()
        assert torch.equal(*found)
        return "\n".join(install.summary())

    install._tallies.clear()
    yield run
    loaders.uninstall()


def all_of(count):
    """Without the stand-ins, as with an old Pillow, nothing counts the fallbacks."""
    return f"Our C loaded {count} images" if why_not() else f"100% of {count} images"


def crops():
    return T.Compose([T.RandomResizedCrop(16), T.ToTensor()])


@pytest.mark.parametrize("options", [{}, {"num_workers": 2}, {"num_workers": 2, "persistent_workers": True}], ids=str)
def test_torchs_own_loader_gives_its_batches_from_our_c(installed, photos, options):
    text = installed(lambda: td.DataLoader(ImageFolder(photos, crops()), 4, shuffle=True, **options))
    assert text.startswith("ImageFolder at test_install.py:") and all_of(42) in text
    assert "Loading was sped up for " in text


@pytest.mark.parametrize("workers", [0, 1])
def test_a_known_data_set_is_reported_without_the_stand_ins_too(installed, photos, monkeypatch, workers):
    monkeypatch.setattr("loaders.intercept.pillow.HAS_CORE_PROPERTY", False)
    text = installed(lambda: td.DataLoader(ImageFolder(photos, crops()), 4, num_workers=workers))
    assert "Our C loaded 42 images" in text and "sped up for the data sets that we know" in text and "Pillow 11" in text


def test_the_wait_is_a_share_of_the_loop_without_the_time_between_epochs(installed, monkeypatch):
    now = [1.0]
    monkeypatch.setattr(iterators, "perf_counter", lambda: now[0])

    def slow_collate(samples):
        now[0] += 1
        return samples

    loaders.install()
    loader = td.DataLoader(range(2), collate_fn=slow_collate)
    for _ in range(2):
        for _ in loader:
            now[0] += 3
        now[0] += 100
    assert "The loop ran for 16.0 s, and waited for data 25% of that time." in install.summary()[1]


@pytest.mark.parametrize("persistent", [False, True])
def test_the_start_of_an_epoch_is_a_wait_too(installed, monkeypatch, persistent):
    now = [1.0]
    monkeypatch.setattr(iterators, "perf_counter", lambda: now[0])

    class SlowSampler(td.SequentialSampler):
        def __iter__(self):
            now[0] += 2
            yield from range(2)

    loaders.install()
    loader = td.DataLoader(range(2), sampler=SlowSampler(range(2)), num_workers=1, persistent_workers=persistent)
    for _ in range(2):
        for _ in loader:
            now[0] += 1
        now[0] += 100
    assert "The loop ran for 8.0 s, and waited for data 50% of that time." in install.summary()[1]


def test_no_wait_is_given_for_single_batches(installed):
    loaders.install()
    for _ in range(2):
        next(iter(td.DataLoader(range(2))))
    assert "waited" not in "".join(install.summary())


@pytest.mark.skipif(bool(why_not()), reason=why_not())
@pytest.mark.parametrize("is_known", [True, False])
@pytest.mark.parametrize(
    "ending, options", [("tif", {}), ("tif", {"compression": "tiff_lzw"}), ("bmp", {}), ("ppm", {}), ("gif", {})]
)
def test_a_format_that_pillow_decodes_is_not_called_ours(installed, paint, tmp_path, ending, options, is_known):
    (tmp_path / "all").mkdir()
    paint(80, 80).save(tmp_path / f"all/0.{ending}", **options)
    own = {} if is_known else {"loader": lambda path: Image.open(path).convert("RGB")}
    text = installed(lambda: td.DataLoader(ImageFolder(tmp_path, crops(), is_valid_file=bool, **own)))
    assert ": 0% of 2 images" in text and "Pillow decodes" in text and "decoded no image" in text


@pytest.mark.parametrize(
    "tally, said",
    [
        (Tally(), "Nothing was sped up"),
        (Tally(images=4, fallen_back=3), "in part: our C decoded 4 of the 4"),
        (Tally(other_calls=9), "decoded no image"),
        (Tally(decoded=1, left_to_opencv=3), "in part: our C decoded 1 of the 4"),
        (Tally(images=4, fallen_back=2), "at least half"),
        (Tally(images=2, decoded=2), "for all of the images that we saw"),
    ],
)
def test_the_conclusion_claims_no_more_than_was_counted(tally, said):
    assert said in install._conclusion(tally)


class Heads(torch.overrides.TorchFunctionMode):
    """Changes torch's draws, as a default device does."""

    def __torch_function__(self, function, types, arguments=(), options=None):
        result = function(*arguments, **options or {})
        return result * 0 if function is torch.rand else result


def mirrored(module, inputs):
    return ImageOps.mirror(inputs[0]) if type(module).__name__ == "Resize" else None


AROUND_EVERY_CALL = {
    "a hook": lambda: register_module_forward_hook(lambda _, __, out: out * 2 if torch.is_tensor(out) else None),
    "a pre-hook": lambda: register_module_forward_pre_hook(mirrored),
    "a function mode": Heads,
}


@pytest.mark.parametrize("change", AROUND_EVERY_CALL)
@pytest.mark.parametrize("is_known", [True, False])
@pytest.mark.parametrize("library", [T, v2], ids=["v1", "v2"])
@pytest.mark.parametrize("kind", [td.DataLoader, loaders.DataLoader], ids=["installed", "ours"])
def test_what_torch_runs_around_every_call_counts_from_the_next_batch(
    installed, photos, change, is_known, library, kind
):
    def batches(kind):
        seeds.seed_globals(1)
        steps = [library.Resize((16, 16)), library.RandomHorizontalFlip(), library.PILToTensor()]
        steps += [library.ConvertImageDtype(torch.float32), library.Normalize([0.5], [0.5])]
        own = {} if is_known else {"loader": lambda path: Image.open(path).convert("RGB")}
        epoch = iter(kind(ImageFolder(photos, library.Compose(steps), **own), 5))
        found = [next(epoch)]
        with AROUND_EVERY_CALL[change]():
            found += [next(epoch), next(epoch)]
        return torch.cat([images for images, _ in (*found, *epoch)])

    theirs = batches(td.DataLoader)
    loaders.install()
    assert torch.equal(batches(kind), theirs)


def test_only_a_default_device_other_than_the_cpu_keeps_us_out():
    usual = why_not()
    with torch.device("cpu"):
        assert why_not() == usual
    with torch.device("meta"):
        assert why_not() == (usual or "torch's default device is meta")


@pytest.mark.parametrize("repeats", [False, True])
def test_timms_loaders_are_reached(installed, photos, repeats):
    def make():
        options = {"num_workers": 1, "use_prefetcher": False, "use_multi_epochs_loader": repeats}
        return timm.data.create_loader(
            timm.data.ImageDataset(str(photos)), 16, 4, True, auto_augment="rand-m9", **options
        )

    assert all_of(40) in installed(make)


def test_uninstall_puts_torchs_iterator_back_and_both_may_be_repeated():
    before = td.DataLoader._get_iterator
    loaders.install(), loaders.install()
    assert type(iter(td.DataLoader([1]))).__module__.startswith("loaders")
    next(iter(ours := loaders.DataLoader([1, 2])))
    assert ours.state_dict()["position"]["taken"] == 1
    loaders.uninstall(), loaders.uninstall()
    assert td.DataLoader._get_iterator is before


@pytest.fixture
def command(tmp_path):
    def run(source, *arguments, python=()):
        (tmp_path / "job").mkdir(exist_ok=True)
        (tmp_path / "job/train.py").write_text(textwrap.dedent(source))
        words = [sys.executable, *python, "-m", "loaders", *map(str, arguments)]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
        return subprocess.run(
            words, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=110, check=False
        )

    return run


@pytest.mark.parametrize("how", [["job/train.py"], ["-m", "job.train"]])
def test_a_script_runs_as_python_would_run_it(command, tmp_path, how):
    source = """
        import os, sys
        print(__name__, sys.argv[1:], os.path.basename(sys.path[0]), "torch" in sys.modules, sys.flags.optimize)
        sys.exit(7)
    """
    done = command(source, "--quiet", *how, "--quiet", "a b", python=["-O"])
    folder = "job" if len(how) == 1 else tmp_path.name
    assert (done.returncode, done.stdout, done.stderr) == (7, f"__main__ ['--quiet', 'a b'] {folder} False 1\n", "")
    assert "No DataLoader was used" in command("", *how).stderr


@pytest.mark.parametrize("arguments", [[], ["-m"], ["--fast", "job/train.py"]])
def test_a_wrong_command_gets_the_usage(command, arguments):
    done = command("", *arguments)
    assert done.returncode == 2 and "usage: python -m loaders" in done.stderr


@pytest.mark.slow
@pytest.mark.skipif(bool(why_not()), reason=why_not())
@pytest.mark.parametrize("has_own_loaders", [False, True])
def test_it_reaches_a_spawned_rank_and_its_spawned_workers_and_reports(command, photos, tmp_path, has_own_loaders):
    (tmp_path / "job").mkdir()
    if has_own_loaders:
        (tmp_path / "job/loaders.py").write_text("OWN = True")
    source = f"""
        import glob, sys, torch
        from PIL import Image
        from torchvision.transforms.functional import pil_to_tensor

        class Photos:
            paths = sorted(glob.glob(sys.argv[1] + "/*/*.jpg"))
            def __len__(self):
                return len(self.paths)
            def __getitem__(self, index):
                return pil_to_tensor(Image.open(self.paths[index]).resize((8, 8)))

        def train(rank):
            batches = torch.cat(list(torch.utils.data.DataLoader(Photos(), 4, num_workers=1)))
            assert torch.equal(batches, torch.stack([Photos()[index] for index in range(21)]))
            import loaders
            assert hasattr(loaders, "OWN") == {has_own_loaders}

        if __name__ == "__main__":
            torch.multiprocessing.spawn(train)
    """
    done = command(source, "job/train.py", photos)
    assert done.returncode == 0, done.stderr
    assert "loaders: Photos at train.py:14: 100% of 21 images went from file to tensor in our C." in done.stderr


@pytest.mark.slow
def test_our_own_loader_is_reported_too_and_a_wrapper_of_torchs_method_stays(command):
    source = """
        import loaders
        from torch.utils.data import DataLoader

        theirs = DataLoader._get_iterator
        DataLoader._get_iterator = lambda loader: print("epoch") or theirs(loader)
        for _ in range(2):
            list(DataLoader(range(3)))
        list(loaders.DataLoader([1, 2]))
    """
    done = command(source, "job/train.py")
    assert done.stdout == "epoch\n" * 2
    watched = [f"{0 if why_not() else count} of {count}" for count in (6, 2)]
    assert re.findall(r": We watched (\d of \d)", done.stderr) == watched
    assert done.stderr.splitlines()[-1].startswith("loaders: Nothing was sped up: ")
