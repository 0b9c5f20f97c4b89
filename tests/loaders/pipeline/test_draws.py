"""A thread's own draws are those that the global generators would give from the same seed."""

import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from loaders import seeds
from loaders.draws import GLOBAL, SeededDraws

ranges = st.tuples(st.floats(-9, 9), st.floats(-9, 9)).map(sorted) | st.just([1, 1 + 2e-7])
calls = st.one_of(
    st.tuples(st.just("uniform"), ranges),
    st.tuples(st.just("below"), st.tuples(st.integers(1, 999) | st.integers(1, 2**40))),
    st.tuples(st.just("permutation"), st.tuples(st.integers(0, 9) | st.just(700))),
    st.tuples(st.just("normal"), st.just([(2,)])),
    st.tuples(st.sampled_from(["sides", "python_sides"]), st.tuples(st.floats(1, 1e7), ranges)),
)


@settings(max_examples=300)
@given(seed=st.integers(0, 2**64 - 1), made=st.lists(calls, max_size=30))
def test_seeded_draws_are_the_global_generators(seed, made):
    def numbers(draws):
        found = [getattr(draws, name)(*arguments) for name, arguments in made]
        return [each.tolist() if torch.is_tensor(each) else each for each in found], draws.numpy.rand()

    seeds.seed_globals(seed)
    assert numbers(SeededDraws(seed)) == numbers(GLOBAL)


@pytest.mark.parametrize("seed", range(20))
def test_a_side_that_is_about_halfway_is_rounded_as_torchvision_rounds_it(seed):
    torch.manual_seed(seed)
    ratio = torch.exp(torch.empty(1).uniform_(-0.3, 0.3)).item()
    for area in (100.5**2 / ratio * (1 + step * 1e-8) for step in range(-4, 5)):
        assert SeededDraws(seed).sides(area, (-0.3, 0.3))[0] == round(math.sqrt(area * ratio))
