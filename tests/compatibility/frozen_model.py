"""The model behind the stored features. Its names, weights and attributes are in their fingerprints: don't edit it."""

import torch

import loaders


class Sampled(torch.nn.Module):
    """Every third pixel, times a power of two. It adds nothing up, so every CPU gives the same bits."""

    def __init__(self):
        super().__init__()
        self.gains = torch.nn.Parameter(torch.tensor([1.0, 0.5, -1.0]).view(3, 1, 1))
        self.register_buffer("sign", torch.tensor(-1.0))
        self.after = torch.nn.Sequential(torch.nn.Flatten(2))
        self.step = 3
        self.preprocess = loaders.Preprocess(8)

    def forward(self, images):
        return self.after(images[:, :, :: self.step, :: self.step] * (self.gains * self.sign).to(images.dtype))


def top_rows(images):
    return images[:, :, 0]
