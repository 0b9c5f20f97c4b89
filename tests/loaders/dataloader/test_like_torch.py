"""Whatever it is given, loaders.DataLoader gives what torch's gives."""

import copy
import inspect
import multiprocessing
import os
import pickle
from functools import partial
from itertools import islice

import numpy as np
import pytest
import timm.data
import torch
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from PIL import Image
from torch.utils import data as td
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.datasets import DatasetFolder, ImageFolder
from torchvision.datasets.folder import default_loader
from torchvision.transforms import v2

import loaders
from bench import recipes
from loaders import seeds
from loaders.intercept import why_not

pytestmark = pytest.mark.filterwarnings("ignore:.*(pin_memory|worker processes in total)")

FIXED = v1.Compose([v1.Resize(12), v1.CenterCrop(10), v1.ToTensor()])
CROPS = v1.Compose([v1.RandomResizedCrop(10), v1.RandomHorizontalFlip(), v1.ToTensor()])


class Relabelled(ImageFolder):
    def __getitem__(self, index):
        return {"image": super().__getitem__(index)[0], "index": index, "noise": torch.rand(())}


class Views(list):
    def __call__(self, image):
        return [each(image) for each in self]


class Stream(td.IterableDataset):
    def __iter__(self):
        worker = td.get_worker_info()
        return ((number, torch.rand(())) for number in range(worker.id if worker else 0, 11, 2))


def with_missing_files(dataset):
    samples = getattr(dataset, "reader", dataset).samples
    samples[4], samples[15] = (f"{samples[4][0]}.gone", 0), (__file__, 2)
    return dataset


DATASETS = {
    "ImageFolder": lambda root: ImageFolder(root, FIXED),
    "crops": lambda root: ImageFolder(root, CROPS),
    "v2 in bytes": lambda root: ImageFolder(root, v2.Compose([v2.ToImage(), v2.Resize((9, 7))])),
    "target_transform": lambda root: ImageFolder(
        root, CROPS, target_transform=lambda label: ("abc"[label], torch.rand(()))
    ),
    "a lambda": lambda root: ImageFolder(root, v1.Compose([FIXED, lambda image: image + torch.rand(())])),
    "own loader": lambda root: ImageFolder(root, FIXED, loader=lambda path: Image.open(path).convert("L")),
    "any size": lambda root: ImageFolder(root, v1.ToTensor()),
    "no transform": ImageFolder,
    "too small": lambda root: ImageFolder(
        root, v2.Compose([v2.ToImage(), v2.Pad(55, 0, "reflect"), v2.Resize((9, 7))])
    ),
    "bad files": lambda root: with_missing_files(ImageFolder(root, CROPS)),
    "DatasetFolder": lambda root: DatasetFolder(root, default_loader, (".jpg",), FIXED),
    "timm": lambda root: with_missing_files(timm.data.ImageDataset(str(root), transform=FIXED)),
    "ours": lambda root: loaders.ImageDataset(root, loaders.Preprocess(10)),
    "ours with views": lambda root: loaders.ImageDataset(root, transform=loaders.compile([FIXED, FIXED])),
    "wrapped": lambda root: td.Subset(
        ImageFolder(root, FIXED) + loaders.ImageDataset(root, transform=FIXED), torch.arange(-9, 30, 2)
    ),
    "subclass": lambda root: Relabelled(root, FIXED),
    "list": lambda root: [(number, str(number)) for number in range(17)],
    "iterable": lambda root: Stream(),
}
ORDERS = {
    "in order": lambda data, generator: {},
    "shuffle": lambda data, generator: {"shuffle": True},
    "generator": lambda data, generator: {"shuffle": True, "generator": generator},
    "weighted": lambda data, generator: {"sampler": td.WeightedRandomSampler([1.0] * 17, 9)},
    "distributed": lambda data, generator: {"sampler": td.DistributedSampler(range(17), 2, 1)},
    "odd indices": lambda data, generator: {"sampler": [3, -1, torch.tensor(2), 3, 99, 1, 1.5, 0]},
    "batch_sampler": lambda data, generator: {"batch_sampler": [[1, 2, 3], [5], [], (0, 0)], "batch_size": 1},
}


def outcomes(loader_class, dataset, order, options, first_epoch):
    """Each batch or error of three epochs, the first of which may be left early, and then the generators' states."""
    torch.manual_seed(7)
    generator = torch.Generator().manual_seed(3)
    try:
        loader = loader_class(dataset, **{**options, **ORDERS[order](dataset, generator)})
    except ValueError as error:
        return [str(error).partition(" at 0x")[0]]
    found, iterators = [attempt(partial(len, loader))], []
    for limit in (first_epoch, 30, 2):
        iterators.append(batches := iter(loader))
        for _ in range(limit):
            found.append(attempt(batches.__next__))
            if found[-1] is StopIteration:
                break
    for batches in iterators:  # after an error, torch's iterator is in a cycle, and its workers would outlive the test
        getattr(batches, "_shutdown_workers", list)()
    return [*found, torch.rand(()), torch.rand((), generator=generator)]


def attempt(call):
    try:
        return call()
    except Exception as error:
        return type(error)


def assert_alike(ours, theirs):
    assert type(ours) is type(theirs)
    if isinstance(theirs, list | tuple | dict):
        assert len(ours) == len(theirs)
        for key in theirs if isinstance(theirs, dict) else range(len(theirs)):
            assert_alike(ours[key], theirs[key])
    elif torch.is_tensor(theirs):
        assert (ours.dtype, ours.stride()) == (theirs.dtype, theirs.stride()) and torch.equal(ours, theirs)
    else:
        assert ours == theirs


@pytest.mark.slow
@pytest.mark.parametrize("name", DATASETS)
@settings(max_examples=8, phases=[Phase.generate])  # shrinking would start thousands of workers
@given(
    order=st.sampled_from(list(ORDERS)),
    options=st.fixed_dictionaries(
        {"batch_size": st.sampled_from([4, 9, 1, None]), "num_workers": st.sampled_from([0, 2, 0, 1])},
        optional={
            "drop_last": st.booleans(),
            "persistent_workers": st.booleans(),
            "pin_memory": st.booleans(),
            "collate_fn": st.sampled_from([td.default_collate, copy.copy]),
        },
    ),
    first_epoch=st.integers(0, 5),
)
def test_the_same_batches_errors_and_generators_states(photos, name, order, options, first_epoch):
    dataset = DATASETS[name](photos)
    ours, theirs = (
        outcomes(kind, dataset, order, options, first_epoch) for kind in (loaders.DataLoader, td.DataLoader)
    )
    assert_alike(ours, theirs)


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("persistent", [False, True])
def test_every_order_is_followed_as_in_torch(photos, order, persistent):
    dataset, options = (
        DATASETS["bad files"](photos),
        {"batch_size": 4, "num_workers": 2, "persistent_workers": persistent},
    )
    assert "2 worker processes write" in loaders.DataLoader(dataset, **options).explain()
    assert_alike(*(outcomes(kind, dataset, order, options, 1) for kind in (loaders.DataLoader, td.DataLoader)))


@pytest.mark.parametrize(("workers", "persistent"), [(0, False), (2, False), (2, True), (3, False), (3, True)])
@pytest.mark.parametrize("recipe", recipes.PRESETS)
def test_the_published_recipes_give_torchs_batches_and_generators(photos, recipe, workers, persistent):
    def two_epochs(kind):
        seeds.seed_globals(11)
        loader = kind(data, 4, shuffle=True, num_workers=workers, persistent_workers=persistent)
        return [*loader, *loader], seeds.global_states()

    transform = getattr(recipes, recipe)()
    data = td.Subset(ImageFolder(photos, Views(transform) if recipe == "dino" else transform), range(0, 21, 2))
    expected = two_epochs(td.DataLoader)
    data.dataset.transform = loaders.compile(transform) if recipe == "dino" else transform
    assert "straight into each batch" in loaders.DataLoader(data, 4).explain()
    assert_alike(two_epochs(loaders.DataLoader), expected)


def test_images_and_masks_from_two_loaders_get_the_same_crops(paint, tmp_path):
    def crops(suffix, interpolation):
        (tmp_path / suffix / "all").mkdir(parents=True)
        ramps = np.dstack([*np.mgrid[:250, :250], np.zeros((250, 250))]).astype(np.uint8)
        for number in range(24):
            Image.fromarray(ramps).save(tmp_path / suffix / "all" / f"{number}.{suffix}")
        data = ImageFolder(
            tmp_path / suffix, v1.Compose([v1.RandomResizedCrop(32, interpolation=interpolation), v1.PILToTensor()])
        )
        loader = loaders.DataLoader(data, 4, shuffle=True, num_workers=2, generator=torch.Generator().manual_seed(1))
        return torch.cat([images for images, _ in loader]).float()

    images, masks = crops("jpg", v1.InterpolationMode.LANCZOS), crops("png", v1.InterpolationMode.NEAREST)
    assert (images - masks).abs().mean((1, 2, 3)).max() < 2 and len(masks.unique(dim=0)) == 24


def test_a_shuffled_datapipe_gets_a_new_order_from_persistent_workers():
    def epochs(kind):
        torch.manual_seed(0)
        pipe = td.datapipes.iter.IterableWrapper(range(20)).shuffle().sharding_filter()
        loader = kind(pipe, 20, shuffle=True, num_workers=2, persistent_workers=True)
        return [torch.cat(list(loader)).tolist() for _ in range(2)]

    first, second = found = epochs(loaders.DataLoader)
    assert found == epochs(td.DataLoader) and first != second


@pytest.mark.parametrize("workers", [0, 1])
def test_a_batch_of_images_has_the_type_that_torchvision_is_told_to_give(photos, workers):
    data = ImageFolder(photos, v2.Compose([v2.Resize((9, 7)), v2.ToImage()]))
    with tv_tensors.set_return_type("TVTensor"):
        ours, theirs = (list(kind(data, 8, num_workers=workers)) for kind in (loaders.DataLoader, td.DataLoader))
    assert_alike(ours, theirs)


def test_batches_of_any_structure_and_size_come_back_and_can_be_kept():
    def collate(numbers):
        large = torch.arange(9000.0 * (1 + sum(numbers))).view(-1, 2, 3)
        return {"turned": large.permute(2, 0, 1), "rest": [large[0, 0].long(), ("text", None)], "twice": large * 2}

    assert_alike(
        *(list(kind(range(40), 2, num_workers=2, collate_fn=collate)) for kind in (loaders.DataLoader, td.DataLoader))
    )


def test_a_program_ends_quietly_while_a_daemon_thread_loads(python, photos):
    source = """
        import os, sys, threading, warnings
        import loaders
        from torchvision import datasets, transforms

        warnings.filterwarnings("ignore", "This process .* is multi-threaded")  # Python 3.12, of this script's forks
        data = datasets.ImageFolder(sys.argv[1], transforms.Compose([transforms.CenterCrop(8), transforms.ToTensor()]))
        list(loaders.DataLoader(data, 8))
        batches = threading.Semaphore(0)

        def load():
            while True:
                for _ in loaders.DataLoader(data, 8, num_workers=2, multiprocessing_context="fork"):
                    batches.release()

        for count in range(1, 7):  # each child is a program that ends at another point
            if not os.fork():
                threading.Thread(target=load, daemon=True).start()
                sys.exit(not all(batches.acquire(timeout=60) for _ in range(count)))
            print(os.wait()[1], end="", flush=True)
    """
    done = python(source, photos)
    assert (done.stdout, done.stderr) == ("000000", "")


def test_it_has_torchs_signature_and_is_one():
    assert inspect.signature(loaders.DataLoader) == inspect.signature(td.DataLoader)
    assert isinstance(loaders.DataLoader([1]), td.DataLoader)


def test_an_error_from_a_worker_reads_as_torchs(photos):
    batches = iter(loaders.DataLoader(DATASETS["bad files"](photos), 4, num_workers=2))
    with pytest.raises(FileNotFoundError, match=r"(?s)Caught FileNotFoundError in DataLoader worker process.*\.gone"):
        list(batches)
    batches._shutdown_workers()


def test_an_image_folder_is_not_turned_upright(paint, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    (tmp_path / "a").mkdir()
    paint(60, 40).save(tmp_path / "a" / "photo.jpg", exif=exif)
    paint(60, 40).convert("RGBA").rotate(20).save(tmp_path / "a" / "clear.png")
    data = ImageFolder(tmp_path, FIXED)
    assert_alike(list(loaders.DataLoader(data, 2)), list(td.DataLoader(data, 2)))


RANDOM_WAYS = [
    {},
    {"num_workers": 2},
    {"num_workers": 2, "persistent_workers": True},
    {"num_workers": 2, "persistent_workers": True, "worker_init_fn": int},
]


@pytest.mark.parametrize("options", RANDOM_WAYS, ids=str)
def test_draws_are_fresh_for_each_epoch_and_sample_and_follow_the_seed(photos, options):
    def images(seed):
        torch.manual_seed(seed)
        data = ImageFolder(photos, v1.Compose([v1.RandomResizedCrop(8), v1.ToTensor()]))
        loader = loaders.DataLoader(data, 2, sampler=[5] * 6, **options)
        return torch.cat([images for _ in range(3) for images, _ in loader])

    assert torch.equal(first := images(0), images(0))
    assert len(torch.cat([first, images(1)]).unique(dim=0)) == 36


def test_persistent_workers_keep_their_transform_as_in_torch_and_say_so(photos):
    loader = loaders.DataLoader(data := ImageFolder(photos, FIXED), 21, num_workers=1, persistent_workers=True)
    expected = list(loader)
    data.transform = CROPS
    with pytest.warns(UserWarning, match="persistent workers keep the one that they started with"):
        assert_alike(list(loader), expected)


@pytest.mark.parametrize("options", RANDOM_WAYS[:2], ids=str)
def test_changes_between_epochs_take_effect(photos, options):
    data = ImageFolder(photos, v1.Compose([v1.Resize((8, 8)), v1.ToTensor()]))
    loader = loaders.DataLoader(td.Subset(data, [20]), **options)
    shapes = [next(iter(loader))[0].shape[2]]
    data.transform.transforms[0].size = (6, 6)
    shapes.append(next(iter(loader))[0].shape[2])
    loader.dataset.dataset.transform = FIXED
    data.targets[20], data.samples[20] = 8, (data.samples[0][0], 9)
    data.target_transform = float
    ((images, labels),) = loader
    assert [*shapes, images.shape[2], labels.item()] == [8, 6, 10, 9.0]
    assert_alike(images[0], data[0][0])


def test_several_iterators_live_side_by_side_and_batches_can_be_kept(photos):
    loader = loaders.DataLoader(data := ImageFolder(photos, FIXED), 2, num_workers=2)
    expected = list(td.DataLoader(data, 2))
    first, second = iter(loader), iter(loader)
    assert_alike(next(first), expected[0])
    assert_alike(list(zip(first, second, strict=False)), list(zip(expected[1:], expected, strict=False)))


def test_workers_end_with_their_epoch_or_their_iterator(photos):
    def running():
        return len(multiprocessing.active_children())

    before, loader = running(), loaders.DataLoader(ImageFolder(photos, FIXED), 2, num_workers=2)
    list(batches := iter(loader))
    assert running() == before
    next(batches := iter(loader))
    assert running() == before + 2
    del batches
    assert running() == before


def test_the_users_functions_run_in_workers_with_their_information(photos):
    def start(number):
        td.get_worker_info().dataset.transform = v1.Compose([FIXED, v1.CenterCrop(3 + number)])

    def collate(samples):
        return samples[0][0].shape[1], td.get_worker_info().id, os.getpid() != parent

    parent, data = os.getpid(), ImageFolder(photos, FIXED)
    loader = loaders.DataLoader(data, 11, num_workers=2, worker_init_fn=start, collate_fn=collate)
    assert list(loader) == [(3, 0, True), (4, 1, True)]
    assert data.transform is FIXED


def test_a_timeout_raises_as_torchs_does(photos, monkeypatch, python_reads):
    released, read = multiprocessing.Event(), loaders.sources.local.read
    monkeypatch.setattr(loaders.sources.local, "read", lambda path: released.wait(20) and read(path))
    batches = iter(loaders.DataLoader(ImageFolder(photos, FIXED), 4, num_workers=1, timeout=0.1))
    with pytest.raises(RuntimeError, match=r"DataLoader timed out after 0\.1 seconds"):
        next(batches)
    released.set()
    batches._shutdown_workers()


def test_loader_dataset_stands_in_for_the_users(photos):
    data = ImageFolder(photos, FIXED)
    before, stand_in = dict(vars(data)), loaders.DataLoader(data).dataset
    assert (len(stand_in), stand_in.classes, stand_in[3][1], stand_in) == (21, data.classes, 0, data)
    assert isinstance(stand_in, ImageFolder)
    copy.copy(stand_in).transform = None
    assert len(pickle.loads(pickle.dumps(stand_in)).__getitems__([1, 2])) == 2
    assert vars(data) == before
    plain = [1, 2]
    assert loaders.DataLoader(plain).dataset is plain


def test_torchs_own_loader_is_native_on_loader_dataset(photos, monkeypatch):
    data = ImageFolder(photos, FIXED)
    expected, stand_in = list(td.DataLoader(data, 8)), loaders.DataLoader(data).dataset
    assert loaders.compile(FIXED).native
    monkeypatch.setattr(Image, "preinit", None)  # which `Image.open` calls
    assert_alike(list(td.DataLoader(stand_in, 8, num_workers=1)), expected)
    assert_alike(list(loaders.DataLoader(td.Subset(stand_in, range(21)), 8)), expected)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("ImageFolder", ["Every step is native", "2 worker processes write"]),
        ("a lambda", ["<lambda>: it is your own code", "worker processes"]),
        ("own loader", ["it has its own loader=", why_not() or "Our C stands in"]),
        ("subclass", ["Relabelled gives its own samples: it has its own __getitem__", "Load some batches"]),
        ("target_transform", ["your target_transform runs between them"]),
    ],
)
def test_explain_says_what_is_native_and_why(photos, name, words):
    text = loaders.DataLoader(DATASETS[name](photos), 4, num_workers=2).explain()
    assert all(each in text for each in words), text


def test_an_endless_sampler_is_read_only_as_far_as_it_is_needed(photos):
    loader = loaders.DataLoader(ImageFolder(photos, FIXED), 2, sampler=iter(int, 1), num_workers=1)
    assert len(list(islice(loader, 30))) == 30


@pytest.mark.parametrize("workers", [0, 1])
def test_edits_within_an_epoch_count_as_in_torch(photos, workers):
    def batches(kind):
        subset = td.Subset(data := ImageFolder(photos, FIXED), list(range(21)))
        for step, batch in enumerate(kind(subset, 2, num_workers=workers)):
            yield batch
            subset.indices.reverse()
            data.samples[step] = data.samples[-1]
            data.transform, data.target_transform = v1.Compose([FIXED, v1.CenterCrop(9 - step % 2)]), float

    assert_alike(list(batches(loaders.DataLoader)), list(batches(td.DataLoader)))


def test_without_workers_crops_follow_the_global_generator_and_not_the_loaders(photos):
    data, generator = ImageFolder(photos, v1.Compose([v1.RandomResizedCrop(8), v1.ToTensor()])), torch.Generator()
    loader = loaders.DataLoader(data, 21, generator=generator)
    first, second = (generator.manual_seed(0) and next(iter(loader))[0].detach_() for _ in range(2))
    assert not torch.equal(first, second)


def test_a_preset_that_only_calls_its_pipeline_is_seen_through(photos):
    class Preset:
        def __init__(self):
            self.pipeline = FIXED

        def __call__(self, img):
            return self.pipeline(img)

    class Flipping(Preset):
        def __call__(self, img):
            return self.pipeline(img).flip(1)

    assert loaders.compile(Preset()).native and not loaders.compile(Flipping()).native
    data = ImageFolder(photos, Flipping()) + ImageFolder(photos, Preset()) + [(torch.zeros(3, 10, 10), 7)]
    assert_alike(list(loaders.DataLoader(data, 8)), list(td.DataLoader(data, 8)))


def test_a_subclass_keeps_its_own_names_and_iterator():
    class Own(loaders.DataLoader):
        _start = _position = 0

    class Empty(loaders.DataLoader):
        def _get_iterator(self):
            return iter(())

    assert (len(list(Own(range(3)))), list(Empty(range(3)))) == (3, [])


def test_a_tensor_in_shared_memory_stays_shared():
    shared = torch.zeros(3).share_memory_()
    next(iter(loaders.DataLoader([shared], None, num_workers=1))).add_(1)
    assert shared.all()
