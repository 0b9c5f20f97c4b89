"""Under Lightning and Accelerate, epochs and batches are what they are in a plain loop."""

from itertools import islice

import pytest
import torch
from torch.utils.data import BatchSampler, DistributedSampler

from loaders import Augment, DetectionBatch, FeatureBatch, ImageDataset

ORDERS = {
    "shuffle": lambda data: {"shuffle": True},
    "sampler": lambda data: {"sampler": DistributedSampler(data, 1, 0)},
    "batch_sampler": lambda data: {"batch_sampler": BatchSampler(DistributedSampler(data, 1, 0), 4, False)},
}
STEPS = 6


@pytest.fixture(params=ORDERS)
def new_loader(request, make, small):
    data = ImageDataset(small.paths, small.preprocess, augment=Augment(crop_scale=(0.1, 1)))
    return lambda: make("threads", data, num_workers=1, **ORDERS[request.param](data))


def summary(batch):
    return batch.indices.tolist(), batch.images.sum().item()


@pytest.fixture
def unbroken(new_loader):
    loader, batches = new_loader(), []
    for epoch in range(4):
        loader.set_epoch(epoch)
        batches += map(summary, loader)
    return batches


def as_lightning(new_loader, epochs, *, reload=False, state=None, done=0):
    """The calls that Lightning's fit loop makes. It yields each batch, with the loader's state after it."""
    for epoch in epochs:
        first = epoch == epochs[0]
        if first or reload:
            loader = new_loader()
            if first and state:
                loader.load_state_dict(state)
            iter(loader)  # to see whether it is iterable
            batches = iter(loader)
        if tell := getattr(getattr(loader, "sampler", None), "set_epoch", None):
            tell(epoch)
        if not first:
            batches = iter(loader)
        for batch in islice(batches, len(loader) - done * first):
            yield summary(batch), loader.state_dict()


@pytest.mark.parametrize("reload", [False, True])
def test_lightnings_calls_give_an_unbroken_run_from_any_step(new_loader, unbroken, reload):
    batches, states = zip(*as_lightning(new_loader, range(4), reload=reload), strict=True)
    assert list(batches) == unbroken
    for taken in (2 * STEPS, STEPS + 2):
        epoch, done = divmod(taken, STEPS)
        rest = as_lightning(new_loader, range(epoch, 4), reload=reload, state=states[taken - 1], done=done)
        assert [batch for batch, _ in rest] == unbroken[taken:]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("reload", [0, 1])
@pytest.mark.integration
def test_lightning_gives_an_unbroken_run_from_any_checkpoint(new_loader, unbroken, reload, tmp_path):
    lightning = pytest.importorskip("lightning.pytorch")

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight, self.seen = torch.nn.Parameter(torch.ones(())), []

        def training_step(self, batch):
            self.seen.append(summary(batch))
            return self.weight * 1

        def train_dataloader(self):
            return new_loader()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters())

    def fit(start=None, callbacks=()):
        quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
        saving = {"callbacks": list(callbacks), "enable_checkpointing": bool(callbacks)}
        trainer = lightning.Trainer(
            accelerator="cpu", max_epochs=4, reload_dataloaders_every_n_epochs=reload, **quiet, **saving
        )
        trainer.fit(model := Model(), ckpt_path=start and tmp_path / f"{start}.ckpt")
        return model.seen

    save = lightning.callbacks.ModelCheckpoint
    savers = [save(tmp_path, "{epoch}", save_top_k=-1), save(tmp_path, "{step}", save_top_k=-1, every_n_train_steps=4)]
    assert fit(callbacks=savers) == unbroken
    for checkpoint, taken in [("epoch=1", 12), ("step=8", 8), ("step=12", 12)]:
        assert fit(checkpoint) == unbroken[taken:], checkpoint


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("stage", "options", "steps"),
    [("validate", {}, STEPS), ("test", {}, STEPS), ("predict", {}, STEPS), ("fit", {"overfit_batches": 2}, 2)],
)
@pytest.mark.integration
def test_lightning_takes_a_loader_at_every_stage(make, small, stage, options, steps):
    lightning = pytest.importorskip("lightning.pytorch")
    seen = []

    class Model(lightning.LightningModule):
        def training_step(self, batch):
            seen.append(summary(batch))

        validation_step = test_step = predict_step = training_step

        def configure_optimizers(self):
            return None

    quiet = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False}
    trainer = lightning.Trainer(accelerator="cpu", max_epochs=1, **quiet, **options)
    getattr(trainer, stage)(Model(), make("threads", small))
    assert seen == list(map(summary, make("threads", small)))[:steps]


def test_a_loaders_own_set_epoch_leaves_earlier_iterators_alone(new_loader, unbroken):
    loader = new_loader()
    batches = iter(loader)
    loader.set_epoch(0)
    assert list(map(summary, loader)) == list(map(summary, batches)) == unbroken[:STEPS]


@pytest.mark.parametrize("by", ["itself", "accelerate", "lightning"])
@pytest.mark.integration
def test_a_batch_is_moved_and_its_host_fields_stay(make, small, by):
    if by == "accelerate":
        move = pytest.importorskip("accelerate.utils").send_to_device
    elif by == "lightning":
        move = pytest.importorskip("lightning.fabric.utilities").move_data_to_device
    else:
        move = lambda batch, device: batch.to(device, non_blocking=True)  # noqa: E731
    batch = next(iter(make("threads", small)))
    features = FeatureBatch(**{"features" if name == "images" else name: each for name, each in vars(batch).items()})
    for each, count in [(batch, 2), (features, 2), (DetectionBatch(*torch.zeros(8, 4), batch.paths), 4)]:
        moved = move(each, "meta")
        *tensors, paths = (value for name, value in vars(moved).items() if name != "fields")
        assert [tensor.device.type for tensor in tensors] == ["meta"] * count + ["cpu"] * (len(tensors) - count)
        assert (type(moved), paths) == (type(each), batch.paths)
    assert (len(batch), len(features), batch.images.device.type) == (2, 2, "cpu")
