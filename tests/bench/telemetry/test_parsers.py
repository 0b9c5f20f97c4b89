"""The parsers, on captures of the vendors' tools and on text made here."""

import json

import pytest

from bench.telemetry import Reading, Trace, ascend, intel
from bench.telemetry.tools import Unavailable

MIB = 2**20


@pytest.fixture
def capture(samples):
    return lambda name: (samples / "telemetry" / name).read_text()


def figures(sample):
    return sample.utilisation, sample.watts, sample.memory_bytes


@pytest.mark.parametrize(
    ("name", "chips"),
    [
        ("910b4", {0: ("0", "0"), 1: ("1", "0")}),
        ("910a", {n: (str(n), "0") for n in range(8)}),
        ("310p3", {0: ("4", "0")}),
        ("950", {0: ("0", "0")}),
    ],
)
def test_captured_maps_give_the_card_behind_each_device(capture, name, chips):
    assert ascend.parse_map(capture(f"npu-smi_map_{name}.txt")) == chips


def test_a_busy_npus_error_is_quoted(capture):
    with pytest.raises(Unavailable, match="ret is -8020"):
        ascend.parse_map(capture("npu-smi_error_device-busy.txt"))


@pytest.mark.parametrize(
    ("name", "chip", "mebibytes"),
    [
        ("910b1", "0", 65536),
        ("910a", "0", 32768),
        ("310p3-duo", "0", 44278),
        ("310p3-duo", "1", 43693),
        ("950", "0", 131072),
    ],
)
def test_captured_capacities_are_the_chips_own(capture, name, chip, mebibytes):
    assert ascend.parse_capacity(capture(f"npu-smi_usages_{name}.txt"), chip) == mebibytes * MIB


@pytest.mark.parametrize(
    ("name", "chip", "expected"),
    [
        ("common_910b1", "0", (0, 93.4, 4)),
        ("common_310p3-duo", "0", (0, 42.8, 2)),
        ("common_310p3-duo", "1", (0, 42.8, 3)),
        ("power_310p3-duo", "0", (None, 42.9, None)),
        ("power_910-family", "0", (None, 90.3, None)),
        ("power_950", "0", (None, 296.5, None)),
        ("usages_950", "0", (0, None, 3)),
    ],
)
def test_captured_npu_figures_are_found_under_every_label(capture, name, chip, expected):
    assert figures(ascend.parse_common(capture(f"npu-smi_{name}.txt"), chip, 100)) == expected


def test_a_power_rating_is_not_a_measurement():
    chip = "Chip ID : 0\r\nAicore Usage Rate(%) : 61\r\nRated Power Dissipation(W) : 12.8\r\n\r\n"
    sample = ascend.parse_common(chip, "0", None)
    assert figures(sample) == (61, None, None)
    assert set(sample.missing) == {"power", "memory"}
    assert ascend.parse_common(chip + "Chip Name : mcu\r\nPower Dissipation(W) : 31.5", "0", None).watts == 31.5


@pytest.mark.parametrize(
    ("visible", "index", "expected"),
    [("2,5", 1, 5), ("1, 2,3", 0, 1), ("1, 2,3", 1, None), ("1,3,8", 2, None), ("", 0, None), ("3,1", 0, None)],
)
def test_visible_npus_are_read_as_the_runtime_reads_them(monkeypatch, visible, index, expected):
    monkeypatch.setenv("ASCEND_RT_VISIBLE_DEVICES", visible)
    if expected is None:
        with pytest.raises(Unavailable, match="ASCEND_RT_VISIBLE_DEVICES"):
            ascend.logical_id(index, list(range(8)))
    else:
        assert ascend.logical_id(index, list(range(8))) == expected


@pytest.mark.parametrize(
    ("name", "utilisation", "watts"),
    [
        ("xpu-smi_dump_v1-guide", 0, [14.61, 14.59, 14.61, 14.61, 14.61]),
        ("xpu-smi_dump_max1550-util-na", None, [281.13, 293.78, 409.54]),
        ("xpu-smi_dump_flex140-power-na", None, [None]),
        ("xpumcli_dump_blank-cells", None, [44.60, 44.60, 44.61, 44.62]),
    ],
)
def test_captured_dumps_give_one_devices_rows(capture, name, utilisation, watts):
    found = intel.parse_dump(capture(f"{name}.csv").splitlines(), 0)
    assert [figures(sample) for sample in found] == [(utilisation, power, None) for power in watts]


def test_version_two_columns_are_found_by_name():
    lines = [
        "a, warning",
        "Timestamp, DeviceId, power.draw (W), utilization.gpu (%), memory.used (MiB)",
        "t, 1, 80, nan, 2",
    ]
    assert [figures(sample) for sample in intel.parse_dump(lines, 1)] == [(None, 80, 2 * MIB)]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("one-sample-with-power.json", [(96.092944, 2.233528, None)]),
        ("two-samples-no-brackets.txt", [(0, None, None)] * 2),
    ],
)
def test_captured_gpu_top_samples_leave_out_video_and_the_package(capture, name, expected):
    found = intel.parse_gpu_top(capture(f"intel_gpu_top_{name}").splitlines(keepends=True))
    assert [figures(sample) for sample in found] == expected


@pytest.mark.parametrize("indent", [None, "\t", 2])
@pytest.mark.parametrize(("opening", "between"), [("", ","), ("[\n", ",\n"), ("a {warning\n", "\n")])
def test_gpu_top_is_read_however_it_is_framed(indent, opening, between):
    reports = [{"period": {}, "engines": {"Compute/0": {"busy": n}, "Video/0": {"busy": 99}}} for n in (1, 2, 3)]
    text = opening + between.join(json.dumps(report, indent=indent) for report in reports)
    assert [sample.utilisation for sample in intel.parse_gpu_top(text.splitlines(keepends=True))] == [1, 2, 3]


def test_a_trace_weights_by_time_and_survives_json():
    readings = [Reading(1, 100, memory_bytes=5), Reading(4, 20, memory_bytes=3), Reading(5)]
    trace = Trace.model_validate_json(Trace(seconds=5, readings=readings, joules=50).model_dump_json())
    assert trace.readings == readings
    assert (trace.mean_utilisation, trace.mean_watts, trace.peak_memory_bytes) == (40, 10, 5)
