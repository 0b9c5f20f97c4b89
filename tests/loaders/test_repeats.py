"""A repeated index, or a second view of a sample, gets other draws. A first occurrence keeps its own."""

import shutil

import pytest
import torch
from torch.utils.data import BatchSampler, Dataset, DistributedSampler, StackDataset
from torchvision import transforms

from loaders import Augment, DetectionDataset, ImageDataset, Preprocess

BYTES = Preprocess(16, dtype=torch.uint8)
CROPS = Augment(crop_scale=(0.08, 0.6), flip=True)


@pytest.fixture(scope="module")
def cropped(photos):
    return ImageDataset(photos, BYTES, augment=CROPS)


@pytest.fixture(scope="module")
def scenes(tmp_path_factory, paint):
    folder = tmp_path_factory.mktemp("scenes")
    for number in range(4):
        paint(60, 40, number).save(folder / f"{number}.jpg")
        (folder / f"{number}.txt").write_text("0 0.5 0.5 0.4 0.4")
    return DetectionDataset(folder, 32, augment=True)


class Noise(Dataset):
    def __len__(self):
        return 21

    def __getitem__(self, index):
        return torch.rand(2)


class Views(Dataset):
    def __init__(self, *datasets):
        self.datasets = datasets

    def __len__(self):
        return 4

    def __getitem__(self, index):
        return torch.stack([data[index][0] for data in self.datasets])


def images(batches):
    return torch.cat([getattr(batch, "images", batch) for batch in batches])


def distinct(images):
    return len(images.flatten(1).unique(dim=0))


def on_rank(monkeypatch, rank, ranks=2):
    monkeypatch.setenv("RANK", str(rank))
    monkeypatch.setenv("WORLD_SIZE", str(ranks))


@pytest.mark.parametrize("kind", ["cropped", "scenes"])
def test_repeats_differ_whatever_the_workers_and_after_a_resume(make, strategy, kind, request):
    data, options = request.getfixturevalue(kind), {"stored_size": 48}
    loader = make(strategy, data, sampler=[3] * 32, batch_size=16, **options)
    batches = iter(loader)
    first, state = next(batches), loader.state_dict()
    whole = images([first, *batches])
    assert distinct(whole) == 32
    assert images(make(strategy, data, batch_sampler=[[3] * 16] * 2, num_workers=0, **options)).equal(whole)
    resumed = make(strategy, data, sampler=[3] * 32, batch_size=16, num_workers=1, **options)
    resumed.load_state_dict(state)
    assert images(resumed).equal(whole[16:])


def test_a_first_occurrence_has_the_draw_that_it_has_without_a_sampler(make, cropped):
    plain, sampled = images(make("threads", cropped)), images(make("threads", cropped, sampler=[3, 3, 5, 3, 0, 5]))
    assert sampled[[0, 2, 4]].equal(plain[[3, 5, 0]])
    assert distinct(sampled) == 6


@pytest.mark.parametrize("name", ["prefetch", "pipeline"])
def test_repeats_differ_under_a_users_transform(make, photos, name):
    recipe = transforms.Compose([transforms.RandomResizedCrop(16), transforms.PILToTensor()])
    data = ImageDataset(photos, transform=recipe)
    found = images(make(name, data, sampler=[3] * 16))
    assert distinct(found) == 16
    assert found.equal(images(make("baseline", data, sampler=[3] * 16, batch_size=5)))


@pytest.mark.parametrize("key", [-1, 99, "cat", (3, 224), [1, 2]], ids=repr)
def test_repeats_of_any_kind_of_key_differ(make, key):
    assert distinct(images(make("baseline", Noise(), sampler=[key] * 6))) == 6


def test_repeats_differ_in_a_dataset_that_loads_whole_batches(make):
    class Table(Noise):
        def __getitems__(self, indices):
            return list(torch.rand(len(indices), 2))

    assert distinct(images(make("baseline", Table(), sampler=[3] * 16))) == 16


@pytest.mark.parametrize("sampler", [[3] * 8, range(8)], ids=["within ranks too", "once on each rank"])
def test_repeats_on_different_ranks_differ(make, cropped, monkeypatch, sampler):
    found = []
    for rank in (0, 1, 2, 1):
        on_rank(monkeypatch, rank, 3)
        found.append(images(make("threads", cropped, sampler=sampler)))
    assert distinct(torch.cat(found[:3])) == 24
    assert found[3].equal(found[1])


def test_a_samplers_own_rank_counts_before_the_processs(make, monkeypatch):
    class Repeating(DistributedSampler):
        def __iter__(self):
            return iter(range(4))

    def draws(process, rank):
        on_rank(monkeypatch, process)
        return images(make("baseline", Noise(), sampler=Repeating(Noise(), 2, rank)))

    assert draws(0, 0).equal(draws(1, 0))
    assert distinct(torch.cat([draws(0, 0), draws(0, 1)])) == 8


@pytest.mark.parametrize("batched", [False, True])
def test_a_distributed_sampler_changes_only_the_draws_of_its_padding(make, monkeypatch, batched):
    plain, found = images(make("baseline", Noise())), []
    for rank in range(2):
        on_rank(monkeypatch, rank)
        sampler = DistributedSampler(Noise(), 2, rank, shuffle=False)
        options = {"batch_sampler": BatchSampler(sampler, 4, False)} if batched else {"sampler": sampler}
        found.append(images(make("baseline", Noise(), **options)))
    assert found[0].equal(plain[0::2]) and found[1][:-1].equal(plain[1::2])
    assert distinct(torch.cat(found)) == 22


@pytest.mark.filterwarnings("ignore:Skipped")
def test_images_that_stand_in_for_a_bad_batch_get_other_draws(make, cropped):
    data = ImageDataset(["gone.jpg"] * 8 + cropped.paths[:4], BYTES, augment=CROPS)
    assert distinct(images(make("threads", data, shard="even", on_error="skip"))) == 12


@pytest.mark.parametrize("kind", ["cropped", "scenes"])
def test_views_of_one_sample_differ_repeatably(make, general_strategy, kind, request):
    data = request.getfixturevalue(kind)
    views = images(make(general_strategy, Views(data, data, data), decoder="turbo"))
    assert distinct(views.flatten(0, 1)) == 12
    assert views.equal(images(make("baseline", Views(data, data, data), decoder="turbo", batch_size=3)))
    assert views[:, :1].equal(images(make("baseline", Views(data), decoder="turbo")))


def test_an_image_and_its_mask_keep_the_same_draws(make, cropped, photos, tmp_path):
    masks = ImageDataset(shutil.copytree(photos, tmp_path / "masks"), BYTES, augment=CROPS)
    same_files = ImageDataset(photos, BYTES, augment=CROPS)
    image, mask, view = images(make("threads", Views(cropped, masks, same_files))).unbind(1)
    assert image.equal(mask)
    assert distinct(torch.cat([image, view])) == 8


def test_a_view_without_augmentation_uses_up_no_draw(make, cropped, small):
    assert images(make("baseline", Views(small, cropped)))[:, 1].equal(images(make("baseline", Views(cropped)))[:, 0])


def test_views_that_are_loaded_as_whole_batches_differ_repeatably(make, general_strategy, cropped):
    def views(name):
        loader = make(name, StackDataset(cropped, cropped))
        return torch.cat([view for batch in loader for view, _ in batch])

    found = views(general_strategy)
    assert distinct(found) == 42
    assert found.equal(views("baseline"))
