"""Read the transforms that hold others. Each reader gives a step, and the settings that belong in its fingerprint."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import torch

from ..steps import groups
from ..steps.base import Step
from ..steps.groups import Choice, InOrder, Sometimes
from .settings import is_v2, number, reader, require, whole

Read = Callable[[Any], Step]
Found = tuple[Step, object]


def _each(held: Iterable[Any], read: Read) -> tuple[Step, ...]:
    require(isinstance(held, list | tuple | torch.nn.ModuleList | torch.nn.Sequential), "it does not hold a list")
    return tuple(map(read, held))


def _weights(given: Any, count: int) -> tuple[float, ...] | None:
    weights = None if given is None else tuple(number(weight, 0) for weight in given)
    require(count and (weights is None or (len(weights) == count and sum(weights) > 0)), "it has nothing to choose")
    return weights


def _compose(transform: Any, read: Read) -> Found:
    return InOrder(_each(transform.transforms, read)), None


def _sequential(transform: Any, read: Read) -> Found:
    return InOrder(_each(transform, read)), None


def _random_apply(transform: Any, read: Read) -> Found:
    probability = (groups.below if is_v2(transform) else groups.up_to)(number(transform.p))
    return Sometimes(probability, InOrder(_each(transform.transforms, read))), probability


def _random_choice(transform: Any, read: Read) -> Found:
    weights = _weights(transform.p, len(transform.transforms))
    choose = groups.torch_multinomial if is_v2(transform) else groups.python_choices
    return Choice(_each(transform.transforms, read), choose, weights=weights), (weights, choose.__name__)


def _random_order(transform: Any, read: Read) -> Found:
    choose = groups.torch_permutation if is_v2(transform) else groups.python_shuffle
    return Choice(_each(transform.transforms, read), choose, len(transform.transforms)), choose.__name__


def _timm_rand_augment(transform: Any, read: Read) -> Found:
    count, weights = whole(transform.num_layers), _weights(transform.choice_weights, len(transform.ops))
    require(weights is None or count <= sum(map(bool, weights)), "it has more layers than operations")
    return Choice(_each(transform.ops, read), groups.numpy_choice, count, weights), (count, weights)


def _timm_auto_augment(transform: Any, read: Read) -> Found:
    _weights(None, len(transform.policy))
    pairs = tuple(InOrder(_each(pair, read)) for pair in transform.policy)
    return Choice(pairs, groups.python_choice), list(map(len, transform.policy))


READERS = {
    **{(version, "Compose"): reader(_compose, "transforms") for version in ("v1", "v2")},
    **{(version, "RandomApply"): reader(_random_apply, "transforms p") for version in ("v1", "v2")},
    **{(version, "RandomChoice"): reader(_random_choice, "transforms p") for version in ("v1", "v2")},
    **{(version, "RandomOrder"): reader(_random_order, "transforms") for version in ("v1", "v2")},
    ("torch", "Sequential"): reader(_sequential),
    ("timm", "RandAugment"): reader(_timm_rand_augment, "ops num_layers choice_weights"),
    ("timm", "AutoAugment"): reader(_timm_auto_augment, "policy"),
}
