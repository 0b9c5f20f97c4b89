"""A loader stands in for DataLoader, with the user's own dataset, samplers and functions."""

import multiprocessing
from collections import namedtuple

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils import _pytree
from torch.utils.data import (
    BatchSampler,
    DataLoader,
    DistributedSampler,
    IterableDataset,
    Subset,
    TensorDataset,
    WeightedRandomSampler,
    get_worker_info,
)
from torchvision import datasets, transforms, tv_tensors

from loaders import ImageDataset
from loaders.codecs import any_format

RECIPE = transforms.Compose([transforms.Resize((96, 96)), transforms.ToTensor()])
Pair = namedtuple("Pair", "left right")


class Computed(torch.utils.data.Dataset):
    def __init__(self, compute, size=10):
        self.compute = compute
        self.size = size

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        return self.compute(index)


def assert_same_batches(loader, reference):
    (ours, our_shape), (theirs, their_shape) = (_pytree.tree_flatten(list(each)) for each in (loader, reference))
    assert our_shape == their_shape
    for a, b in zip(ours, theirs, strict=True):
        assert type(a) is type(b)
        if isinstance(a, torch.Tensor):
            torch.testing.assert_close(a, b, rtol=0, atol=0)
        else:
            assert np.array_equal(a, b)


def test_an_image_folder_gives_what_dataloader_gives(make, general_strategy, photos):
    data = datasets.ImageFolder(photos, RECIPE)
    assert_same_batches(make(general_strategy, data), DataLoader(data, 4))


def test_an_image_dataset_takes_a_transform_here_and_in_dataloader(make, general_strategy, photos):
    data, reference = ImageDataset(photos, transform=RECIPE), DataLoader(datasets.ImageFolder(photos, RECIPE), 4)
    assert_same_batches(map(list, make(general_strategy, data)), reference)
    assert_same_batches(DataLoader(data, 4), reference)


def test_nested_samples_keep_their_types(make, general_strategy):
    def sample(index):
        large = torch.full((3, 64, 64), index, dtype=torch.bfloat16)
        return {"pair": Pair(large, np.arange(index, index + 9000)), "name": str(index), "even": index % 2 == 0}

    assert_same_batches(make(general_strategy, Computed(sample)), DataLoader(Computed(sample), 4))


def test_any_collate_fn_is_obeyed(make, general_strategy):
    def sample(index):
        turned = torch.arange(30000.0 + 100 * index).view(100, -1).T
        return turned, torch.empty(0, 4), tv_tensors.Mask(torch.ones(2, index + 1)), np.ones(index), None

    data = Computed(sample)
    assert_same_batches(make(general_strategy, data, collate_fn=tuple), DataLoader(data, 4, collate_fn=tuple))


def test_a_dataset_that_loads_whole_batches_is_asked_for_them(make, general_strategy):
    class Table(Computed):
        def __getitems__(self, indices):
            return {"rows": torch.tensor(indices)}

    assert_same_batches(
        make(general_strategy, Table(None), collate_fn=dict), DataLoader(Table(None), 4, collate_fn=dict)
    )


def test_a_dataset_inside_your_own_is_decoded_by_the_chosen_decoder(make, small, decoder, monkeypatch):
    monkeypatch.setattr(any_format, "decode", lambda *_: Image.new("RGB", (9, 9), (7, 7, 7)))
    images, _ = next(iter(make("threads", Computed(small.__getitem__), decoder=decoder)))
    assert bool((images == 7).all()) == (decoder == "pillow")


@pytest.mark.parametrize(
    "options",
    [
        lambda: {"sampler": WeightedRandomSampler(range(21), 50, generator=torch.Generator().manual_seed(0))},
        lambda: {"sampler": torch.tensor([3, 3, 20, 0, 1]), "drop_last": True},
        lambda: {"sampler": np.arange(21)[::-2]},
        lambda: {"batch_sampler": BatchSampler(range(21), 17, False)},
        lambda: {"batch_sampler": [[0], [5, 4, 3], list(range(21)) * 15, [-1]]},
    ],
    ids=["weighted", "tensor", "array", "batches", "ragged"],
)
def test_samplers_decide_the_batches(make, strategy, small, options, assert_same_pixels):
    reference = DataLoader(small, **options(), **{} if "batch_sampler" in options() else {"batch_size": 4})
    loader = make(strategy, small, **options())
    assert len(loader) == len(reference)
    for batch, (images, labels) in zip(loader, reference, strict=True):
        assert_same_pixels(batch.images, images)
        assert torch.equal(batch.labels, labels)


def test_an_empty_batch_from_a_sampler_is_passed_over(make, strategy, small):
    assert [batch.indices.tolist() for batch in make(strategy, small, batch_sampler=[[], [2], [], []])] == [[2]]


def test_an_empty_dataset_has_no_batches(make, general_strategy):
    assert list(make(general_strategy, [], shuffle=True)) == []


def test_set_epoch_reaches_the_sampler(make, small):
    sampler = DistributedSampler(small, 2, 0)
    make("threads", small, sampler=sampler).set_epoch(3)
    assert sampler.epoch == 3
    make("threads", small, batch_sampler=BatchSampler(sampler, 2, False)).set_epoch(4)
    assert sampler.epoch == 4


@pytest.mark.parametrize("name", ["prefetch", "pipeline"])
def test_worker_init_fn_sees_its_own_copy_of_the_dataset(make, name):
    def initialise(number):
        info = get_worker_info()
        info.dataset.compute = lambda index: torch.tensor([number, info.id, info.num_workers])

    rows = torch.cat(list(make(name, Computed(None, 16), worker_init_fn=initialise)))
    assert rows.unique(dim=0).tolist() == [[0, 0, 2], [1, 1, 2]]


def test_each_thread_runs_worker_init_fn_once(make, small):
    calls = []
    with make("threads", small, num_workers=3, worker_init_fn=calls.append) as loader:
        list(loader), list(loader)
    assert sorted(calls) == [0, 1, 2]


@pytest.mark.parametrize("where", ["dataset", "collate_fn", "worker_init_fn"])
def test_the_users_error_keeps_its_type_and_the_loader_lives_on(make, general_strategy, where, tmp_path):
    def fail(value):
        if not (tmp_path / "mended").exists():
            raise ZeroDivisionError("the user's own")
        return value

    if (general_strategy, where) in [("baseline", "worker_init_fn")]:
        pytest.skip("it has no workers")
    loader = (
        make(general_strategy, Computed(fail))
        if where == "dataset"
        else make(general_strategy, range(10), **{where: fail})
    )
    with pytest.raises(ZeroDivisionError, match="the user's own"):
        list(loader)
    (tmp_path / "mended").touch()
    assert sum(map(len, loader)) == 10


def test_what_cannot_cross_processes_is_an_error_and_no_hang(make):
    class Local(Exception):
        pass

    def fail(index):
        raise Local("why")

    with pytest.raises(RuntimeError, match="Local: why"):
        list(make("pipeline", Computed(fail)))
    with pytest.raises(Exception, match=r"local object|pickle"):
        list(make("pipeline", range(3), collate_fn=lambda samples: fail))


def test_a_dataset_changed_between_epochs_takes_effect(make, general_strategy):
    inner = Computed(int)
    loader = make(general_strategy, wrapper := Subset(inner, range(10)))
    next(iter(loader))
    inner.compute = lambda index: -index
    assert torch.cat(list(loader)).tolist() == [-index for index in range(10)]
    wrapper.indices = [1, 2]
    assert (len(loader), torch.cat(list(loader)).tolist()) == (1, [-1, -2])


def test_labels_of_your_own_take_effect_in_the_next_epoch(make, strategy, small):
    data = ImageDataset(small.paths[:3], small.preprocess)
    loader = make(strategy, data, num_workers=1)
    assert [batch.labels.tolist() for batch in loader] == [[-1, -1, -1]]
    data.labels = [7, 5, 6]
    assert [batch.labels.tolist() for batch in loader] == [[7, 5, 6]]
    for wrong in ([7, 5], [[7, 5, 6]], 7):
        with pytest.raises(ValueError, match="labels must be 3 whole numbers"):
            data.labels = wrong


def test_a_stray_stop_iteration_does_not_end_the_epoch_quietly(make, general_strategy, small):
    data = ImageDataset(small.paths[:3], transform=lambda image: next(iter(())))
    with pytest.raises(RuntimeError, match="StopIteration"):
        list(make(general_strategy, data, num_workers=1))


def test_workers_that_are_not_persistent_see_any_change_even_after_a_break(make, general_strategy):
    values = [0] * 30
    loader = make(general_strategy, values, persistent_workers=False)
    next(iter(loader))
    values[:] = [1] * 30
    assert torch.cat(list(loader)).tolist() == values


def test_other_kinds_of_dataset_are_refused(make, photos):
    class Stream(IterableDataset):
        def __len__(self):
            return 1

        def __iter__(self):
            yield 0

    for dataset in (Stream(), str(photos), iter([1])):
        with pytest.raises(TypeError, match="needs a map-style dataset"):
            make("threads", dataset)
    with pytest.raises(ValueError, match="PIL images cannot be stacked"):
        make("threads", ImageDataset(photos))


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_workers_start_without_fork(make, small, method):
    context = multiprocessing.get_context(method)
    if method == "spawn":  # a lock can be pickled only while a process starts
        data = TensorDataset(torch.arange(200_000.0).view(8, -1))
        data.lock = context.Lock()
    else:
        data = small
    loader = make("pipeline", data, num_workers=1, multiprocessing_context=context, timeout=60)
    assert_same_batches(map(list, loader), map(list, make("threads", data)))


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
@pytest.mark.parametrize("name", ["prefetch", "pipeline"])
def test_a_lambda_is_explained_before_anything_starts(make, photos, name, method):
    with pytest.raises(ValueError, match=rf"cannot be pickled for {method} workers.*lambda.*top level"):
        make(name, ImageDataset(photos, transform=lambda image: 0), multiprocessing_context=method)


def test_a_script_without_a_main_guard_is_told_so(python):
    script = """
        if __name__ != "__main__":
            raise SystemExit(1)  # where an unguarded script would fail, but without importing torch first
        import loaders
        list(loaders.create("pipeline", list(range(100_000)), num_workers=2, multiprocessing_context="spawn"))
    """
    assert "while starting. Unless workers are forked, a script must keep its work under `if" in python(script).stderr


def test_opencv_works_in_workers_forked_after_it_ran_threads(make):
    cv2 = pytest.importorskip("cv2")
    large, before = np.ones((1500, 1500, 3), np.uint8), cv2.getNumThreads()
    cv2.setNumThreads(4)
    try:
        cv2.resize(large, (1400, 1400))
        data = Computed(lambda index: (cv2.resize(large, (900, 900))[0, 0, 0], cv2.getNumThreads()), 8)
        assert _pytree.tree_map(torch.Tensor.tolist, list(make("pipeline", data, timeout=30))) == [[[1] * 4] * 2] * 2
        assert cv2.getNumThreads() == 4
    finally:
        cv2.setNumThreads(before)
