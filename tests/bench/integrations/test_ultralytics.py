"""What Ultralytics is given in place of its downloads."""

from importlib.util import find_spec

import numpy as np
import pytest

from bench.integrations import ultralytics

# `pytest.importorskip` would start Ultralytics online, with the developer's own settings, for all later tests.
NEEDS_YOLO = pytest.mark.skipif(not find_spec("ultralytics"), reason="needs the yolo extra")


def test_it_starts_offline_with_fonts_of_its_own():
    """This also fails if a test file imports it directly while the tests are collected."""
    utils = ultralytics.load("utils")
    assert not utils.ONLINE and not utils.SETTINGS["sync"]
    assert all((utils.USER_CONFIG_DIR / font).is_file() for font in ultralytics.FONTS)


def test_its_charts_can_be_drawn_with_the_fonts_that_it_is_given(tmp_path):
    metrics = ultralytics.load("utils.metrics")
    with ultralytics.contained():
        metrics.plot_mc_curve(np.arange(100), np.ones((1, 100)), tmp_path / "chart.png", {0: "cat"})
    assert (tmp_path / "chart.png").stat().st_size
