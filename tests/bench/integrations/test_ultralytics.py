"""What Ultralytics is given in place of its downloads."""

import numpy as np

from bench.integrations import ultralytics


def test_its_charts_can_be_drawn_with_the_fonts_that_it_is_given(tmp_path):
    metrics = ultralytics.load("utils.metrics")
    with ultralytics.contained():
        metrics.plot_mc_curve(np.arange(100), np.ones((1, 100)), tmp_path / "chart.png", {0: "cat"})
    assert (tmp_path / "chart.png").stat().st_size
