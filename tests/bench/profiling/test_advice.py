"""The trials on real data sets. Their times are never judged, but for sleeps that no machine can shorten."""

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.timeout(300)]

HEAD = """
    import threading, time, torch
    from PIL import Image
    from torch.utils.data import DataLoader, Dataset
    from torchvision import datasets, transforms as T

    def slow(image):
        time.sleep(0.01)
        return image
"""


def test_an_image_folder_is_timed_by_stage_and_tried_with_the_drop_in(workspace):
    workspace.add_photos(24)
    job = """
    steps = T.Compose([T.RandomResizedCrop(32), slow, T.RandomHorizontalFlip(), T.ToTensor()])
    for _ in DataLoader(datasets.ImageFolder("photos", steps), batch_size=4):
        pass
    """
    result = workspace.run(HEAD + job)
    (entry,) = result.loaders
    stages = entry["stages"]
    assert list(stages)[:6] == ["read", "decode", "RandomResizedCrop", "slow", "RandomHorizontalFlip", "ToTensor"]
    assert stages["slow"] >= 0.01 and stages["collate"] > 0
    assert [trial["changes"] for trial in entry["trials"]][:2] == [{}, {"drop_in": True}]
    assert all(len(trial["gains"]) == 3 for trial in entry["trials"])
    assert entry["trials"][0]["loader_images_per_second"] <= 100
    assert "Changes tried for" in result.page and "Loading is the limit" in result.stderr


def test_a_decoder_that_was_imported_by_name_is_a_stage(workspace):
    workspace.add_photos(1)
    job = """
    from torchvision.io import read_image

    class Own(Dataset):
        def __len__(self):
            return 3
        def __getitem__(self, index):
            return read_image("photos/0/0.jpg")

    for _ in DataLoader(Own()):
        time.sleep(0.2)
    """
    (entry,) = workspace.run(HEAD + job).loaders
    assert entry["stages"]["read and decode"] > 0


def test_under_accelerate_a_loader_keeps_its_line_and_ours_is_not_advised_again(workspace):
    workspace.add_photos(24)
    job = """
    import accelerate, loaders
    data = datasets.ImageFolder("photos", T.Compose([T.Resize((16, 16)), T.ToTensor()]))
    ours = loaders.DataLoader(data, batch_size=4)  # ours
    other = DataLoader(data, batch_size=12)  # other
    for loader in accelerate.Accelerator(cpu=True).prepare(ours, other):
        list(loader)
    """
    ours, other = workspace.run(HEAD + job).loaders
    assert [ours["name"], other["name"]] == [workspace.name_of("ours"), workspace.name_of("other")]
    assert ours["trials"] and not any("drop_in" in trial["changes"] or trial["error"] for trial in ours["trials"])


def test_a_users_own_data_set_is_tried_with_the_drop_in_and_one_that_cannot_be_copied_says_why(workspace):
    workspace.add_photos(2)
    job = """
    class Own(Dataset):
        def __init__(self, extra=None):
            self.transform, self.extra = T.Compose([T.Resize((16, 16)), T.ToTensor()]), extra
        def __len__(self):
            return 24
        def __getitem__(self, index):
            return self.transform(slow(Image.open("photos/0/0.jpg").convert("RGB")))

    def in_pairs(samples):
        assert len(samples) % 2 == 0  # as timm's FastCollateMixup does
        return torch.stack(samples)

    list(DataLoader(Own(), batch_size=4, collate_fn=in_pairs))
    list(DataLoader(Own(threading.Lock()), batch_size=4))
    """
    result = workspace.run(HEAD + job)
    own, locked = result.loaders
    assert [trial["changes"] for trial in own["trials"]][:2] == [{}, {"drop_in": True}]
    assert own["trials"][1]["same_batches"]
    assert not any(trial["error"] for trial in own["trials"])
    assert not locked["trials"] and not locked["advice"]
    assert "could not be copied out of the job (TypeError: cannot pickle '_thread.lock' object)" in result.stderr


def test_a_loader_that_is_built_for_each_epoch_is_not_told_to_keep_its_workers(workspace):
    job = """
    for epoch in range(4):
        list(DataLoader(range(40), batch_size=4, num_workers=1, worker_init_fn=lambda _: time.sleep(0.1)))
    """
    (entry,) = workspace.run(HEAD + job).loaders
    assert entry["trials"] and not any("persistent_workers" in trial["changes"] for trial in entry["trials"])


def test_a_data_set_that_makes_its_own_batches_is_timed_for_each_image(workspace):
    job = """
    class Batches(torch.utils.data.IterableDataset):
        def __iter__(self):
            return (slow(torch.zeros(100, 3, 2, 2)) for _ in range(20))

    list(DataLoader(Batches(), batch_size=None))
    """
    (entry,) = workspace.run(HEAD + job).loaders
    assert 0.01 / 100 <= sum(entry["stages"].values()) < 0.01
