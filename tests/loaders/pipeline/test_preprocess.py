"""Settings that can hardly be what was meant."""

import pytest

from loaders import Preprocess


@pytest.mark.parametrize(("mean", "std"), [((123.675, 116.28, 103.53), (58.395, 57.12, 57.375)), (127.5, 1)])
def test_a_mean_in_levels_of_255_is_refused(mean, std):
    with pytest.raises(ValueError, match="divide both by 255"):
        Preprocess(8, mean=mean, std=std)


@pytest.mark.parametrize(("mean", "std"), [(0.5, 0.5), (1, 2), (0, 1 / 255)])
def test_a_mean_within_the_values_gives_no_warning(mean, std, recwarn):
    Preprocess(8, mean=mean, std=std)
    assert not recwarn.list
