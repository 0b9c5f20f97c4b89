"""Train for three epochs in a framework, and write down the indices that this rank saw. Run by test_trainers.py.

Usage: trainers.py FRAMEWORK PHOTOS OUT
"""

import json
import os
import sys
import warnings
from pathlib import Path

import torch
from torchvision import transforms
from torchvision.datasets import ImageFolder

import loaders

FRAMEWORK, PHOTOS, OUT = sys.argv[1], sys.argv[2], Path(sys.argv[3])
RANKS = int(os.environ.get("WORLD_SIZE", "1"))
STEPS = -(-21 // (3 * RANKS))  # in an epoch
seen = []


def new_loader(kind, **options):
    """Each label is its sample's index."""
    data = ImageFolder(PHOTOS, transforms.Compose([transforms.RandomResizedCrop(4), transforms.ToTensor()]))
    data.samples = [(path, index) for index, (path, _) in enumerate(data.samples)]
    return kind(data, 3, shuffle=True, num_workers=1, generator=torch.Generator().manual_seed(0), **options)


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(48, 1)

    def forward(self, pixel_values, labels):
        seen.append(labels.tolist())
        return {"loss": self.layer(pixel_values.flatten(1)).mean()}


def in_lightning(kind, resume_at=None, reload=0, saved_by="steps", limit=None):
    import lightning.pytorch as lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = Model()

        def train_dataloader(self):
            return new_loader(kind)

        def training_step(self, batch, _):
            return self.model(*batch)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    when = {"every_n_train_steps": 1} if not resume_at else {"every_n_train_steps": 0, "every_n_epochs": 0}
    callbacks = [
        lightning.callbacks.ModelCheckpoint(
            OUT / "steps", "{step}", save_top_k=-1, enable_version_counter=False, **when
        )
    ]
    if not resume_at:
        callbacks.append(
            lightning.callbacks.ModelCheckpoint(OUT / "epochs", "{step}", save_top_k=-1, enable_version_counter=False)
        )
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=RANKS,
        strategy="ddp" if RANKS > 1 else "auto",
        max_epochs=3,
        limit_train_batches=limit,
        reload_dataloaders_every_n_epochs=reload,
        callbacks=callbacks,
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    trainer.fit(Module(), ckpt_path=resume_at and OUT / saved_by / f"step={resume_at}.ckpt")


def in_accelerate(kind, resume_at=None):
    from accelerate import Accelerator, DataLoaderConfiguration

    accelerator = Accelerator(
        cpu=True, dataloader_config=DataLoaderConfiguration(use_seedable_sampler=True, data_seed=1)
    )
    model, loader = accelerator.prepare(Model(), new_loader(kind))
    first, taken = divmod(resume_at or 0, STEPS)
    for epoch in range(first, 3):
        loader.set_epoch(epoch)
        for batch in accelerator.skip_first_batches(loader, taken) if epoch == first and taken else loader:
            accelerator.backward(model(*batch)["loss"])


def as_dict(samples):
    return dict(zip(("pixel_values", "labels"), torch.utils.data.default_collate(samples), strict=True))


def in_transformers(kind, resume_at=None):
    from transformers import Trainer, TrainingArguments

    arguments = TrainingArguments(
        str(OUT / "trainer"),
        per_device_train_batch_size=3,
        num_train_epochs=3,
        use_cpu=True,
        ddp_backend="gloo" if RANKS > 1 else None,
        dataloader_num_workers=1,
        save_strategy="no" if resume_at else "steps",
        save_steps=1,
        report_to=[],
        disable_tqdm=True,
    )
    trainer = Trainer(Model(), arguments, data_collator=as_dict, train_dataset=new_loader(kind).dataset)
    trainer.train(resume_at and str(OUT / "trainer" / f"checkpoint-{resume_at}"))


def indices_of(kind, **options):
    seen.clear()
    torch.manual_seed(0)
    globals()[f"in_{FRAMEWORK}"](kind, **options)
    return list(seen)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    found = {"torch": indices_of(torch.utils.data.DataLoader), "ours": indices_of(loaders.DataLoader)}
    for step in (STEPS, STEPS + 2):
        found[f"resumed at {step}"] = found["ours"][:step] + indices_of(loaders.DataLoader, resume_at=step)
    if FRAMEWORK == "lightning":
        # After an epoch's end Lightning restores no loader, so even torch's differs from an unbroken run.
        for options in ({"reload": 1}, {"resume_at": STEPS, "saved_by": "epochs"}):
            theirs, ours = (indices_of(kind, **options) for kind in (torch.utils.data.DataLoader, loaders.DataLoader))
            assert ours == theirs, (options, ours, theirs)
        unbroken = indices_of(loaders.DataLoader, limit=2)
        for step in (2, 3):
            resumed = indices_of(loaders.DataLoader, limit=2, resume_at=step)
            assert len(resumed) == len(unbroken) - step and resumed[: step % 2] == unbroken[step : step + step % 2]
    (OUT / f"{os.environ.get('RANK', 0)}.json").write_text(json.dumps(found))
