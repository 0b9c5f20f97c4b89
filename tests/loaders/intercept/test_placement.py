"""Writing a sample straight into its batch, and decoding a file late, change nothing that code can see."""

import io

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils import data as td
from torchvision.transforms import functional as F

import loaders
from loaders import native
from loaders.engine.batch_pickle import SlotWriter
from loaders.engine.placement import Placement
from loaders.intercept import Interception, Tally, why_not
from loaders.intercept.files import PendingFile

from .test_bounds import Calls
from .test_programs import described, files  # noqa: F401

pytestmark = pytest.mark.skipif(bool(why_not()), reason=why_not())


def floats(image):
    return F.to_tensor(image.resize((90, 80)))


def twice(image):
    return [tensor := floats(image), tensor, tensor[:]]


def in_grey(image):
    return floats(image.convert("L").resize((9, 9))), F.to_tensor(image.convert("L").resize((150, 140)))


def sometimes_more(image):
    for _ in range(int(torch.randint(3, ()))):
        floats(image.rotate(90))
    return floats(image), F.normalize(floats(image), 0.5, 0.2)


def with_whole_pixels(image):
    return floats(image).permute(1, 2, 0).contiguous().permute(2, 0, 1)


class Remembers(Calls):
    """From its third batch on, by when its samples lie in the slot."""

    def __init__(self, photos, call):
        super().__init__(photos, call)
        self.calls, self.kept = 0, {}

    def __getitem__(self, index):
        self.calls += 1
        sample = self.kept[index] if index in self.kept else super().__getitem__(index)
        return self.kept.setdefault(index, sample) if self.calls > 8 else sample


def mixed(samples):
    return torch.stack(samples).mul_(0.5).add_(td.default_collate(samples[::-1]).mul_(2)).add_(samples[0])


@pytest.mark.parametrize(
    ("kind", "call", "collate_fn"),
    [
        *((Calls, call, None) for call in (floats, in_grey, twice, sometimes_more, with_whole_pixels)),
        *((Calls, floats, collate_fn) for collate_fn in (mixed, tuple)),
        (Calls, with_whole_pixels, mixed),
        (Remembers, floats, None),
    ],
)
def test_batches_are_torchs_even_if_the_loop_writes_to_them(photos, kind, call, collate_fn):
    def epochs(make):
        torch.manual_seed(0)
        loader = make(kind(photos, call), 4, num_workers=1, persistent_workers=True, collate_fn=collate_fn)
        for batch in (batch for _ in range(3) for batch in loader):
            for tensor in [batch] if torch.is_tensor(batch) else batch:
                yield described(tensor.add_(1)), tensor.stride()

    is_same = list(epochs(loaders.DataLoader)) == list(epochs(td.DataLoader))
    assert is_same


def test_a_tensor_and_its_array_stay_apart(photos):
    data = Calls(photos, lambda image: (tensor := floats(image), tensor.numpy()))
    for batch in loaders.DataLoader(data, 4, num_workers=1, collate_fn=list, multiprocessing_context="fork"):
        assert not any(np.shares_memory(tensor.numpy(), array) for tensor, array in batch)


def test_from_the_second_batch_on_a_stack_needs_no_copy():
    placement, found = Placement(), []
    for _ in range(3):
        placement.begin(SlotWriter(np.empty(1 << 20, np.uint8)))
        made = [placement.empty((3, 80, 80), (6400, 80, 1)).fill_(number) for number in range(4)]
        stack = placement.stacked(made[1::2])
        found.append(None if stack is None else stack[:, 0, 0, 0].tolist())
        del made, stack
        assert not placement.end()
    assert found == [None, [1, 3], [1, 3]]


@pytest.mark.skipif(not native.decodes_jpeg, reason="libjpeg-turbo decodes here")
def test_code_that_makes_several_views_has_each_file_decoded_once(files, monkeypatch):  # noqa: F811
    def views():
        image = Image.open(io.BytesIO(files["jpeg"])).convert("RGB")
        return [floats(image.crop((0, top, 50, 60))) for top in range(3)]

    def decodes():
        run, decode, count = native.kernel.run, native.kernel.decode, []
        with monkeypatch.context() as patch:
            patch.setattr(
                native.kernel, "run", lambda *given: count.append(type(given[0][0][1]) is bytes) or run(*given)
            )
            patch.setattr(native.kernel, "decode", lambda *given: count.append(True) or decode(*given))
            Interception().run(Tally(), views)
        return sum(count)

    Interception().run(Tally(), views)
    monkeypatch.setattr(PendingFile, "_whole_ones_left", 0)
    assert [decodes() for _ in range(20)] == [2] + [1] * 19
