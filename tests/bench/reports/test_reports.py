"""Reports, from results that are made up so that the right answer is known."""

import csv
import json
import re
import sys
from pathlib import Path
from xml.etree import ElementTree

import openpyxl
import pytest
from rich.text import Text

from bench import cli, reports
from bench.reports import comparison, run, verdict
from bench.results import combine_ranks, statistics
from bench.results.schema import Data, EncoderFacts, Machine, Rank, Results, Row, Window
from bench.telemetry import Reading, Trace

STAGES = {"pillow": {"read": 0.0001, "decode": 0.002, "resize": 0.003}, "turbo": {"read": 0.0001, "decode": 0.001}}
WOBBLE = (1.0, 1.01, 0.99)
HOSTILE = "=1+1|<script>alert(1)</script>[bold]$\\x$ \x1b[2J\udcff猫"


def windows(rate, wait=0.0, wobble=WOBBLE, busy=90.0):
    trace = Trace(seconds=1, readings=[Reading(0.5, busy, 100, 10), Reading(1, busy, 100, 10)], joules=100)
    return [Window(images=round(rate * w), seconds=1, waits=[wait], cpu_seconds=2, telemetry=trace) for w in wobble]


def row(loader, alone, fed=None, ceiling=1000, **more):
    wait = fed and 1 - fed / ceiling
    fields = {"batch_size": 16, "num_workers": 2, "decoder": "turbo", "pixel_distance": 0.1, **more}
    return Row(
        loader=loader, alone=windows(alone), fed=windows(fed, wait, busy=100 * (1 - wait)) if fed else [], **fields
    )


def results(*rows, ceiling=1000, source="photos"):
    machine = Machine(
        cpu="CPU",
        usable_cpus=2,
        memory_bytes=1 << 30,
        system="Linux",
        device="cuda:0",
        device_name="GPU",
        resize="avx2",
        versions={"pillow": "12"},
    )
    alone = {16: windows(ceiling)}
    encoder = EncoderFacts(label="yolov8n", size=(256, 256), preprocess="loaders.Preprocess(256)", alone=alone)
    data = Data(source=source, found=1000, used=1000)
    return Results(started="2026-01-01", machine=machine, data=data, encoder=encoder, stages=STAGES, rows=list(rows))


def usual():
    return [row("baseline", 200, 160, num_workers=0, decoder="pillow"), row("prefetch", 400, 390, decoder="pillow")]


def said(results):
    document = run.document(results)
    return " ".join(document.verdict + document.notes)


def main(monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", ["loaderbench", *map(str, arguments)])
    with pytest.raises(SystemExit) as stopped:
        cli.main()
    return stopped.value.code


def test_the_verdict_names_the_slow_side_the_loader_and_the_cores():
    found = results(*usual(), row("threads", 2000, 980))
    text = said(found)
    assert "With prefetch, the run is bound by resizing" in text
    assert "With threads, the run is bound by the model" in text
    assert "with prefetch, cuda:0 is only 39% busy" in text and "with threads, cuda:0" not in text
    assert "Use threads: with the encoder it is 2.51 times as fast as prefetch" in text
    assert "about 1 core for" in text
    on_cpu = found.model_copy(update={"machine": found.machine.model_copy(update={"device": "cpu"})})
    assert "loading needs 1.00 cores; it shares 2 with the model" in said(on_cpu)
    assert verdict.code(found)[-1] == (
        'loader = loaders.create("threads", data, batch_size=16, num_workers=2, device="cuda")'
    )


@pytest.mark.parametrize(("augment", "shard"), [(False, "exact"), (True, "even")])
def test_the_code_from_several_ranks_divides_the_images_among_them(augment, shard):
    found = results(row("threads", 2000, 980)).model_copy(update={"world_size": 2, "settings": {"augment": augment}})
    assert f'shard="{shard}"' in verdict.code(found)[-1]


def crowd(found, phase="fed", outside=1.0, idle=0.0, rounds=3):
    for window in (window for each in found.rows for window in getattr(each, phase)[:rounds]):
        window.outside_cores, window.idle_cores = outside, idle
    return found


@pytest.mark.parametrize("phase", ["alone", "fed"])
def test_a_busy_machine_gets_no_verdict(phase):
    found = crowd(results(*usual(), row("threads", 2000, 980)), phase)
    for document in (run.document(found), run.brief(found)):
        assert document.verdict[0].startswith("The machine was busy: other programs used 1.0 cores, 100% of the time")
        assert not re.search("Use |bound by|ceiling|larger batch", " ".join(document.verdict))
        assert not document.code and document.table.best is None


@pytest.mark.parametrize("load", [{"outside": 0.2}, {"idle": 0.8}, {"rounds": 1}])
def test_a_light_or_brief_load_or_one_with_cores_to_spare_leaves_the_verdict(load):
    assert "Use threads" in said(crowd(results(*usual(), row("threads", 2000, 980)), **load))


@pytest.mark.parametrize(
    ("device", "workers", "cause"),
    [
        ("cpu", 2, "the cores that the model and the loader share"),
        ("cuda:0", 2, "loading, which delays the model"),
        ("cpu", 0, "loading and the model, which take turns"),
    ],
)
@pytest.mark.parametrize("ceiling", [1000, 550])
def test_a_row_that_another_loader_clearly_beats_is_not_bound_by_the_model(device, workers, cause, ceiling):
    slow, fast = row("prefetch", 1500, 500, num_workers=workers), row("threads", 5000, 800)
    slow.fed, fast.fed = windows(500, wait=0.05, busy=50), windows(800, wait=0.01)
    found = results(slow, fast, ceiling=ceiling)
    found.machine.device = device
    text = said(found)
    assert f"With prefetch, the run is bound by {cause}:" in text and "1.60 times as fast" in text
    assert "not the cause" not in text and "With threads, the run is bound by the model" in text
    assert ("must share with the loader" in " ".join(run.brief(found).verdict)) == (device == "cpu")


def test_a_lone_row_at_half_of_the_ceiling_is_not_bound_by_the_model():
    only = row("threads", 5000, 500)
    only.fed = windows(500, wait=0.01)
    assert verdict.bound_by(results(only), only) != "the model"


def test_the_terminal_shows_the_table_the_verdict_and_one_step_and_the_report_has_the_rest(capsys, tmp_path):
    found = results(usual()[1], row("threads", 2000, 980))
    found.notes = [f"Remark {number}." for number in range(15)]
    reports.show(found)
    under = [line for line in capsys.readouterr().out.split("980 ±1%")[1].splitlines()[1:] if line.strip()]
    assert [line.split()[0] for line in under] == ["The", "With", "Use", "import", "#", "data", "loader"]
    assert "Remark 14." in run.document(found).notes


def test_no_row_is_said_to_pass_the_ceiling():
    text = said(results(*usual(), row("threads", 2000, 980), ceiling=800))
    assert "bound by the model: it keeps up with the encoder alone" in text
    assert "it reaches 49% of the ceiling" in text


def test_wrong_pixels_a_cache_a_ceiling_or_a_failed_row_never_win():
    rivals = [
        row("blurry", 9000, 999, kind="user", pixel_distance=0.6),
        row("pixel-cache", 9000, 999, cache="warm"),
        row("decode-only", 9000, kind="ceiling", pixel_distance=None),
        row("pipeline", 9000, 999, error="it hung"),
    ]
    document = run.document(results(*usual(), *rivals, row("threads", 800, 790)))
    assert document.table.rows[document.table.best][0] == "threads"
    assert document.table.rows[2][0] == "blurry †"


def test_a_peer_that_is_fastest_is_recommended():
    found = results(*usual(), row("threads", 800, 790), row("dali", 1500, 990, kind="peer"))
    assert "Use dali" in said(found)
    assert verdict.code(found)[0] == "# The best of loaderbench's own loaders:"


def test_in_a_sweep_the_winner_is_set_against_dataloader_at_its_best():
    rows = [row("prefetch", 200 * n, 200 * n, num_workers=n) for n in (2, 4, 1)]
    found = results(*rows, row("prefetch", 900, 900, batch_size=8), row("threads", 2000, 1000))
    assert "1.25 times as fast as prefetch, batch 16, 4 workers" in said(found)
    assert "Gain is over prefetch, 2 workers at the same batch size," in run.document(found).table.caption


def test_a_noisy_top_row_does_not_let_a_beaten_one_win():
    noisy = row("pipeline", 900, 900)
    noisy.fed = windows(900, wobble=(0.3, 1, 2))
    assert "Use prefetch." in said(results(noisy, row("prefetch", 1000, 800), row("threads", 2000, 600)))


def test_speed_alone_breaks_a_tie_between_loaders_but_not_between_batch_sizes():
    large = row("threads", 3000, 700, batch_size=64)
    large.fed = windows(700, wobble=(0.5, 1, 1.5))
    found = results(large, row("pipeline", 1500, 900), row("threads", 2000, 900))
    assert "Use threads, batch 16" in said(found)


def test_a_gain_that_comes_from_the_first_batch_of_short_epochs_is_called_so():
    late = row("prefetch", 1500, 500, decoder="pillow")
    late.fed = [Window(images=1000, seconds=2, waits=[1] + [0] * 62)] * 3
    text = said(results(late, row("threads", 4000, 990)))
    assert "With prefetch, the run is bound by the start of each epoch" in text
    assert "50% of these short epochs" in text and "could reach 1,000 img/s" in text
    assert "short epochs" not in said(results(*usual(), row("threads", 4000, 990)))


def test_loading_is_not_both_blamed_and_cleared():
    slow, fast = row("threads", 900, 890), row("threads", 2000, 890)
    slow.fed = fast.fed = windows(890, wait=0.1, busy=40)
    assert "bound by decoding" in said(results(slow)) and "not the cause" not in said(results(slow))
    assert "not the cause" in said(results(fast))


def test_a_draft_wins_only_by_a_clear_gain_and_is_not_given_the_times_of_a_full_decode():
    full = row("threads", 800, 790)
    assert "Use threads." in said(results(full, row("threads", 820, 790, draft=True)))
    text = said(results(full, row("threads", 900, 890, draft=True)))
    assert "Use threads draft:" in text and "draft, the run is bound by loading:" in text and "at full size" in text


def test_epochs_too_short_for_the_batch_or_the_workers_are_named():
    text = said(results(row("threads", 8), row("prefetch", 20), row("dali", 40, kind="peer")))
    assert "fill one batch for threads." in text and "leave some idle, for prefetch." in text


def test_rows_within_the_noise_are_called_so():
    close = row("threads", 400, 390)
    close.alone, close.fed = windows(410, wobble=(0.9, 1.1, 1.0)), windows(395, wobble=(0.9, 1.1, 1.0))
    text = said(results(*usual(), close))
    assert "can't be told apart: threads and prefetch" in text and "these rounds can't tell them apart" in text


def test_ratios_are_taken_round_by_round_so_that_shared_noise_cancels():
    noise = (1.0, 0.5, 2.0)
    ours, theirs = windows(1100, wobble=noise), windows(1000, wobble=noise)
    assert statistics.paired(ours, theirs) == statistics.Ratio(pytest.approx(1.1), True, pytest.approx((1.1,) * 3))
    assert not statistics.unpaired(ours, theirs).significant
    assert not statistics.paired(windows(9000)[:1], theirs[:1]).significant


def test_a_missing_reading_is_n_a_with_its_reason():
    blind = row("threads", 800, 790)
    for window in blind.fed:
        window.telemetry = Trace(seconds=1, missing={"power": "no sensor", "utilisation": "no tool"})
    document = run.document(results(blind))
    assert document.table.rows[0][-1] == "n/a" and document.details[1].rows[0][-2:] == ["n/a", "n/a"]
    assert "Power is n/a: no sensor." in document.notes
    blind.fed += windows(790)
    assert "n/a" not in said(results(blind))


def test_a_narrow_terminal_breaks_sentences_between_words_and_code_nowhere(capsys, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("COLUMNS", "80")
    reports.show(results(*usual(), row("threads", 2000, 980)))
    lines = Text.from_ansi(capsys.readouterr().out).plain.splitlines()
    assert [line.split()[0] for line in lines if len(line) > 80] == ["#", "loader"]


def test_totals_add_images_over_the_slowest_time_and_count_a_shared_device_once():
    a, b = windows(100, busy=30)[0], windows(300, busy=40)[0].model_copy(update={"seconds": 2})
    separate, shared = combine_ranks.combine([a, b]), combine_ranks.combine([a, b], ["host", "host"])
    assert (separate.rate, separate.telemetry.joules, separate.telemetry.mean_utilisation) == (200, 200, 35)
    assert (shared.telemetry.joules, shared.telemetry.mean_utilisation) == (100, 70)


def test_a_straggling_rank_is_named():
    ranks = [Rank(rank=0, host="a", fed=windows(500)), Rank(rank=1, host="b", fed=windows(250))]
    assert "rank 1 on b runs at 50%" in said(results(row("threads", 800, 500, ranks=ranks)))


def test_users_text_stays_text_everywhere(tmp_path, capsys):
    found = results(row("threads", 800, 790, title=HOSTILE, error=HOSTILE), *usual(), source=HOSTILE)
    reports.write(found, tmp_path)
    reports.show(found)
    shown = capsys.readouterr().out
    assert "[bold]" in shown and "\x1b" not in shown
    assert "<script" not in (tmp_path / "report.html").read_text(encoding="utf-8")
    markdown = (tmp_path / "report.md").read_text(encoding="utf-8")
    assert r"=1+1\|\<script\>" in markdown and "<script>" not in markdown
    assert "=1+1|<script>" in "".join(ElementTree.parse(tmp_path / "throughput.svg").getroot().itertext())
    with open(tmp_path / "report.csv", encoding="utf-8", newline="") as file:
        assert next(csv.DictReader(file))["row"].startswith("'=1+1")
    assert openpyxl.load_workbook(tmp_path / "report.xlsx").active["A2"].data_type == "s"


def test_sweeps_get_scaling_charts_and_report_rebuilds_the_same_files(tmp_path, monkeypatch):
    rows = [row("threads", 400 * n, 90 * n, num_workers=n, batch_size=size) for n in (1, 2) for size in (16, 32)]
    reports.write(results(*rows), tmp_path / "a")
    assert not main(monkeypatch, "report", tmp_path / "a", "--out", tmp_path / "b")
    for name in ("report.md", "report.html", "report.csv", "workers.svg", "batch-size.svg", "device.svg"):
        assert (tmp_path / "a" / name).read_bytes() == (tmp_path / "b" / name).read_bytes()


def test_a_second_run_into_one_folder_keeps_the_first(tmp_path, monkeypatch):
    monkeypatch.setattr(reports.folder, "rebuild", lambda results, folder: None)
    for source in ("first", "second", "third"):
        reports.write(results(source=source), tmp_path)
    assert {Results.load(path).data.source for path in tmp_path.glob("*.json")} == {"first", "second", "third"}
    assert Results.load(tmp_path).data.source == "third"


@pytest.mark.parametrize(
    ("later", "words"),
    [
        ([row("threads", 790, 780)], None),
        ([row("threads", 600, 780)], "25% slower alone"),
        ([row("threads", 800, 790, pixel_distance=2)], "no longer equivalent"),
        ([row("threads", 800, 790, error="it hung")], "failed in B"),
        ([row("pipeline", 800, 790)], "not measured in B"),
        ([row("threads", 800)], "not measured with the encoder in B"),
    ],
)
def test_compare_fails_on_a_regression_only(tmp_path, monkeypatch, capsys, later, words):
    a, b = results(row("threads", 800, 790)).save(tmp_path / "a"), results(*later).save(tmp_path / "b")
    assert main(monkeypatch, "compare", a, b, "--fail-slower", 10) == (1 if words else 0)
    assert (words or "No row of B") in capsys.readouterr().out
    assert main(monkeypatch, "compare", a, b) == 0


@pytest.mark.parametrize(
    ("wobble", "rate", "is_busy", "words"),
    [
        ((1,), 600, False, "from one round"),
        ((1,), 260, False, "from one round"),
        ((1,), 800, False, "from one round"),
        ((0.9, 1.1), 600, False, "drop of 25% is within the noise"),
        (WOBBLE, 600, True, "the machine was busy in B"),
    ],
)
def test_compare_has_a_status_for_when_it_cannot_tell(tmp_path, monkeypatch, capsys, wobble, rate, is_busy, words):
    a, b = results(row("threads", 800)), results(row("threads", rate))
    a.rows[0].alone, b.rows[0].alone = windows(800, wobble=wobble), windows(rate, wobble=wobble)
    crowd(b, "alone", outside=is_busy)
    assert main(monkeypatch, "compare", a.save(tmp_path / "a"), b.save(tmp_path / "b"), "--fail-slower", 10) == 3
    shown = capsys.readouterr().out
    assert "Can't tell" in shown and words in shown and "No row of B" not in shown


@pytest.mark.parametrize("rate", [400, 1600])
@pytest.mark.parametrize(
    ("words", "change"),
    [
        ("data", lambda run: setattr(run.data, "source", "thumbnails")),
        ("size", lambda run: setattr(run.encoder, "size", (32, 32))),
        ("page cache", lambda run: run.settings.update(cold=True)),
    ],
)
def test_compare_cannot_tell_from_runs_that_did_other_work(tmp_path, monkeypatch, capsys, words, change, rate):
    a, b = results(row("threads", 800)), results(row("threads", rate))
    b.data.used = 500  # which follows the machine's speed
    assert not list(comparison.doubts(a, b, 0.1))
    change(b)
    assert main(monkeypatch, "compare", a.save(tmp_path / "a"), b.save(tmp_path / "b"), "--fail-slower", 10) == 3
    assert f"the runs differ in {words}. " in capsys.readouterr().out


@pytest.mark.parametrize("lost", [[], [row("pipeline", 800, error="it hung")]])
def test_a_row_that_is_lost_fails_the_comparison_even_from_a_busy_machine(tmp_path, monkeypatch, lost):
    a, b = results(row("threads", 800), row("pipeline", 800)), crowd(results(row("threads", 800), *lost), "alone")
    assert main(monkeypatch, "compare", a.save(tmp_path / "a"), b.save(tmp_path / "b"), "--fail-slower", 10) == 1


def test_compare_does_not_pass_against_a_run_that_measured_nothing():
    failed, good = results(row("threads", 800, error="it hung")), results(row("threads", 8))
    with pytest.raises(ValueError, match="nothing to check"):
        list(comparison.regressions(failed, good, 0.1))
    assert "In A, threads failed: it hung." in comparison.document(failed, good).notes


def test_compare_gives_images_per_watt_and_says_what_differs():
    document = comparison.document(results(row("threads", 800, 700)), results(row("threads", 800, 900), source="other"))
    assert document.table.rows[0][-2:] == ["7.00", "9.00"]
    assert "differ in data" in document.notes[0]


@pytest.mark.parametrize(
    ("content", "words"),
    [("{", "not JSON"), ("[]", "no format"), ('{"format": 99}', "Upgrade"), ('{"format": 1}', "damaged at started")],
)
def test_a_file_that_is_no_results_is_refused(tmp_path, monkeypatch, content, words):
    (tmp_path / "results.json").write_text(content)
    assert words in main(monkeypatch, "report", tmp_path)


def test_a_window_of_no_length_is_refused(tmp_path, monkeypatch):
    found = results(row("threads", 800, 790))
    found.encoder.alone[16][0].seconds = 0
    assert "no length" in main(monkeypatch, "report", found.save(tmp_path))


def test_results_of_format_1_open_whole():
    path = Path(__file__).with_name("results-format-1.json")

    def within(stored, read):
        if isinstance(stored, dict):
            return all(within(value, read[key]) for key, value in stored.items() if key != "format")
        return all(map(within, stored, read)) if isinstance(stored, list) else stored == read

    found = Results.load(path)
    assert within(json.loads(path.read_text()), json.loads(found.model_dump_json()))
    assert run.document(found).table.rows
