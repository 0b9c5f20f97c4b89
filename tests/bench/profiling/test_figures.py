"""From logs with made-up times to figures, predictions and verdicts. No clock runs here."""

from datetime import datetime, timezone

import pytest

from bench.profiling import advice, edit, limits, passes, report, summary
from bench.profiling.hooks.log import ITER, NEXT, Log
from bench.profiling.job import Run, Settings
from bench.profiling.trials.request import DROP_IN, Answer, Candidate, Timing

FACTS = {"pid": 2, "rank": 0, "file": "a.py", "library": None, "type": "DataLoader", "dataset": "D", "dataset_size": 9}


class Job:
    def __init__(self, folder):
        self.folder, self.log, self.now, self.cpu, self.passes = folder, Log(str(folder)), 100.0, 0.0, 0

    def loader(self, number, workers=0, **facts):
        facts = FACTS | {"key": str(number), "line": number + 1, "num_workers": workers, "threads": 1} | facts
        self.log.event("loader", loader=number, **facts)

    def begin(self, loader, wait=0.0):
        self.passes += 1
        self.call((loader, self.passes), wait, images=-1, kind=ITER)
        return loader, self.passes

    def call(self, iterator, wait, step=0.0, images=10, kind=NEXT, idle=-1, computes=False):
        record = self.log.call(kind, *iterator, self.cpu, self.cpu, self.now)
        for name, value in {"end": self.now + wait, "images": images, "idle": idle}.items():
            record.set(name, value)
        self.now += wait + step
        self.cpu += step * computes

    def epoch(self, loader, wait, step, batches=100, first=0.0, **options):
        iterator = self.begin(loader, first)
        for _ in range(batches):
            self.call(iterator, wait, step, **options)
        self.call(iterator, 0, images=-1)

    def next_process(self, starts_at):
        self.log, self.now = Log(str(self.folder)), starts_at

    def profile(self, limited=False):
        run = Run(datetime.now(timezone.utc), 100.0, self.now + 1e-6, limited=limited)
        return summary.summarise(Settings(["job"]), run, *passes.read(self.folder, run.start, run.end))


@pytest.fixture
def job(tmp_path, monkeypatch):
    monkeypatch.setattr(summary, "usable_cpus", lambda: 2)
    return Job(tmp_path)


def answer(now, *changed):
    """Each is (changes, workers, the period in each round)."""

    def candidate(changes, workers, periods, first=0.0):
        rounds = [Timing(first=first, period=each, overhead=first, cpu=each * max(1, workers)) for each in periods]
        return Candidate(
            changes=changes, num_workers=workers, persistent="persistent_workers" in changes, rounds=rounds
        )

    return Answer(stages={"decode": 0.003}, candidates=[candidate(*each) for each in (now, *changed)])


def verdict(profile):
    return " ".join(report.document(profile).verdict)


@pytest.mark.parametrize("share", [0, 0.25, 0.75])
def test_the_share_leaves_out_the_time_between_epochs(job, share):
    job.loader(0)
    for _ in range(2):
        job.epoch(0, 0.1 * share, 0.1 * (1 - share), batches=3000)  # more records than one chunk of the log holds
        job.now += 50
    (entry,) = job.profile().loaders
    assert (entry.data_wait_share, entry.images_per_second) == pytest.approx((share, 100))
    shares = entry.timeline.data_wait_share
    assert None in shares
    assert all(each == pytest.approx(share, abs=0.05) for each in shares if each is not None)


def test_validation_within_an_epoch_is_no_part_of_a_step(job):
    job.loader(0)
    job.loader(1)
    training = job.begin(0)
    job.epoch(1, 0.5, 0.5, batches=2)
    for _ in range(4):  # counted, as Lightning does: nothing asks past the last
        job.call(training, 1, 3)
        job.epoch(1, 0.5, 0.5, batches=5)
    assert [entry.data_wait_share for entry in job.profile().loaders] == pytest.approx([0.25, 0.5])


def test_a_wait_that_never_ends_counts_until_the_job_does(job):
    job.loader(0)
    iterator = job.begin(0, wait=2)
    job.call(iterator, 1, 7)
    job.log.call(NEXT, *iterator, 0, 0, job.now)
    job.now += 90
    (entry,) = job.profile().loaders
    assert (entry.data_wait_share, entry.epochs[0].first_batch_seconds) == pytest.approx((0.93, 3))
    assert (entry.stalls[0].batch, entry.stalls[0].seconds) == pytest.approx((1, 90))


def test_a_wait_that_the_device_does_not_feel_is_not_the_limit(job):
    job.loader(0)
    job.log.event("device", name="cuda:0", choice={})
    job.epoch(0, 0.08, 0.02, idle=0.001)
    profile = job.profile()
    assert (profile.loaders[0].data_wait_share, profile.loaders[0].device_idle_share) == pytest.approx((0.8, 0.01))
    assert verdict(profile).startswith("Loading is not the limit")


def test_a_short_validation_that_waits_is_not_the_limit_of_a_long_job(job):
    job.loader(0)
    job.loader(1)
    job.epoch(0, 0, 1)
    job.epoch(1, 0.9, 0.1, batches=3)
    assert verdict(job.profile()).startswith("Loading is not the limit")


def test_many_loaders_that_each_lose_little_are_still_the_limit(job):
    for number in range(40):
        job.loader(number)
        job.epoch(number, 0.09, 0.01, batches=10 + (number == 37))
    document = report.document(job.profile())
    assert document.verdict[0].startswith("Loading is the limit at a.py:38: the loop waits for data 90%")
    assert len(document.table.rows) == 32 and "a.py:38" in [row[0] for row in document.table.rows]
    assert "profile.json has all 40" in document.table.caption


def test_two_loaders_in_one_loop_add_up_their_waits(job):
    job.loader(0)
    job.loader(1)
    one, other = job.begin(0), job.begin(1)
    for _ in range(100):
        job.call(one, 0.04)
        job.call(other, 0.03, 0.93)
    profile = job.profile()
    assert profile.loop_seconds == pytest.approx(100, abs=0.1)
    assert verdict(profile) == "Loading is the limit at a.py:1: the loop waits for data 4% of the time."


@pytest.mark.parametrize(
    ("limited", "size", "words"),
    [
        (True, 100_000, "Loading is not the limit: waiting for data costs 0.5% of the time"),
        (True, None, "The job ended within its first epoch"),
        (True, 1000, "33% of the time, mostly for an epoch's first batch"),
        (False, 100_000, "33% of the time, mostly for an epoch's first batch"),
    ],
)
def test_a_job_that_is_cut_short_is_not_blamed_for_starting_its_workers(job, limited, size, words):
    job.loader(0, workers=2, dataset_size=size)
    job.epoch(0, 0, 0.1, first=5)
    assert words in verdict(job.profile(limited))


def test_ranks_share_a_loaders_name_even_if_their_shards_differ_but_a_second_run_does_not(job):
    for key, rank, start in [("long", 0, 100), ("short", 1, 100), ("short", 2, 100), ("long", 0, 200)]:
        job.next_process(start)
        job.loader(0, key=key, rank=rank)
        job.epoch(0, 0.05, 0.05)
    profile = job.profile()
    found = [(entry.name, entry.rank, entry.ranks) for entry in profile.loaders]
    assert found == [("a.py:1", 0, 3), ("a.py:1", 1, 3), ("a.py:1", 2, 3), ("a.py:1 #2", 0, 1)]
    assert profile.loop_seconds == pytest.approx(20)


def test_a_look_at_one_batch_is_not_a_first_epoch(job):
    job.loader(0, workers=2, dataset_size=100_000)
    job.call(job.begin(0, 5), 0)
    job.epoch(0, 0, 0.1, first=5)
    cut, whole = job.profile(limited=True), job.profile()
    assert verdict(cut).startswith("Loading is not the limit")
    assert [limits.restarts_matter(each, each.loaders[0]) for each in (cut, whole)] == [False, True]


@pytest.mark.parametrize(("batches", "words"), [(8, "too few to judge"), (32, "Loading is not the limit")])
def test_batches_that_were_loaded_ahead_do_not_clear_the_loader(job, batches, words):
    job.loader(0, workers=8, dataset_size=100_000)
    job.epoch(0, 0, 0.05, batches=batches, first=4)
    assert words in verdict(job.profile(limited=True))


def test_compiling_the_model_hides_neither_the_wait_nor_the_gain(job):
    job.loader(0, workers=2)
    iterator = job.begin(0)
    for step in [300.025, 100.025] + [0.025] * 98:
        job.call(iterator, 0.075, step)
    profile = job.profile(limited=True)
    (entry,) = profile.loaders
    assert (entry.data_wait_share, entry.warm_up_seconds, profile.loop_seconds) == pytest.approx((0.75, 400, 10))
    assert profile.notes == ["The first steps took 400.0 s longer than later ones. That warm-up is left out."]
    advice.apply(entry, answer(({}, 2, [0.1] * 3), ({DROP_IN: True}, 2, [0.001] * 3)), 2)
    assert entry.advice.gain == pytest.approx(4, rel=0.02)


def test_a_long_step_that_recurs_is_no_warm_up(job):
    job.loader(0)
    iterator = job.begin(0)
    for step in range(100):
        job.call(iterator, 0.1, 0.1 if step % 50 else 5)
    profile = job.profile()
    assert not profile.notes and profile.loop_seconds == pytest.approx(29.8)


@pytest.mark.parametrize("in_step", [True, False])
def test_ranks_that_stall_by_turns_add_up_their_waits_if_they_wait_for_each_other(job, in_step):
    for rank in range(8):
        job.next_process(100)
        job.loader(0, rank=rank)
        iterator = job.begin(0)
        for batch in range(320):
            stall = 1.0 * (batch % 40 == 1)
            own = stall * (batch // 40 == rank)
            job.call(iterator, own, 0.075 + (stall - own) * in_step)
    profile = job.profile()
    assert [entry.model.seconds for entry in profile.loaders] == pytest.approx([0.075] * 8)
    if in_step:
        assert "waits for data 25% of the time. That includes 22% for other ranks' data" in verdict(profile)
    else:
        assert "Loading is not the limit: waiting for data costs 4.0%" in verdict(profile)


def test_the_rank_that_is_waited_for_is_the_one_named(job):
    for rank, wait in enumerate([0, 0.06, 0.01]):
        job.next_process(100)
        job.loader(0, rank=rank)
        job.epoch(0, wait, 0.1 - wait)
    assert verdict(job.profile()).startswith("Loading is the limit at a.py:1, rank 1: the loop waits for data 60% of")


def test_a_job_that_fails_before_its_first_batch_is_not_said_to_be_unwatched(job):
    profile = job.profile()
    assert "PYTHONPATH" in verdict(profile)
    profile.exit_status = 2
    assert verdict(profile) == "No loader was asked for a batch before the job ended."


@pytest.mark.parametrize(
    ("workers", "wait", "now", "changed", "gain", "capped"),
    [
        (0, 0.075, 0.075, 0.025, 2, False),  # without workers, the wait and the step add up
        (2, 0.075, 0.1, 0.05, 2, False),  # with them, the slower of the two decides
        (2, 0.075, 0.1, 0.001, 4, True),
        (2, 0.075, 0.08, 0.04, 2, False),  # the machine was faster after the job, for both loaders alike
    ],
)
def test_the_gain_is_the_measured_one_capped_by_the_model(job, workers, wait, now, changed, gain, capped):
    job.loader(0, workers)
    job.epoch(0, wait, 0.025)
    profile = job.profile()
    advice.apply(profile.loaders[0], answer(({}, workers, [now] * 3), ({DROP_IN: True}, workers, [changed] * 3)), 2)
    given = profile.loaders[0].advice
    assert (given.gain, given.images_per_second) == pytest.approx((gain, 100 * gain), rel=0.02)
    assert given.capped == capped
    assert "python -m loaders" in verdict(profile) and "unsure" not in verdict(profile)


def test_a_model_on_the_cpu_takes_its_share_of_the_cores(job):
    job.loader(0, workers=2)
    job.epoch(0, 0.06, 0.04, computes=True)
    profile = job.profile()
    advice.apply(profile.loaders[0], answer(({}, 2, [0.08] * 3), ({DROP_IN: True}, 2, [0.04] * 3)), 2)
    assert profile.loaders[0].advice.gain == pytest.approx((0.04 + 0.16) / (0.04 + 0.08), rel=0.02)
    assert "shares its cores" in verdict(profile)


def test_persistent_workers_save_the_start_of_every_epoch_but_the_first(job):
    job.loader(0, workers=2)
    for _ in range(4):
        job.epoch(0, 0, 0.1, batches=10, first=1)
    (entry,) = job.profile().loaders
    given = answer(({}, 2, [0.01] * 3, 1), ({"persistent_workers": True}, 2, [0.01] * 3))
    given.candidates[1].start_up = 1
    advice.apply(entry, given, 2)
    assert entry.advice.gain == pytest.approx(8 / 5, rel=0.02)


def test_advice_that_stays_well_below_the_model_says_why(job):
    job.loader(0, workers=2)
    job.epoch(0, 0.075, 0.025, first=2.5)
    profile, changes = job.profile(), {DROP_IN: True, "num_workers": 3, "prefetch_factor": 4}
    advice.apply(profile.loaders[0], answer(({}, 2, [0.1] * 3), (changes, 3, [0.001] * 3)), 2)
    assert "run the script with python -m loaders, and set num_workers=3 and prefetch_factor=4." in verdict(profile)
    assert "at which the model and the first batch of an epoch are the limit." in verdict(profile)


def test_the_smaller_edit_wins_a_near_tie_and_noise_wins_nothing(job):
    job.loader(0, workers=1)
    job.epoch(0, 0.075, 0.025)
    profile, now = job.profile(), ({}, 1, [0.1] * 3)
    advice.apply(profile.loaders[0], answer(now, ({DROP_IN: True}, 1, [0.07, 0.11, 0.08])), 2)
    assert not profile.loaders[0].advice and "No change that we can try" in verdict(profile)
    both = {DROP_IN: True, "num_workers": 2}
    advice.apply(profile.loaders[0], answer(now, ({DROP_IN: True}, 1, [0.026] * 3), (both, 2, [0.013] * 3)), 2)
    assert profile.loaders[0].advice.changes == {DROP_IN: True}


def test_an_iterable_data_set_is_to_be_divided_before_it_gets_more_workers(job):
    job.loader(0, dataset_size=None)
    job.epoch(0, 0.075, 0.025)
    profile = job.profile()
    advice.apply(profile.loaders[0], answer(({}, 0, [0.075] * 3)), 2)
    assert "No change that we can try applies to it. Divide the data set's samples" in verdict(profile)


def test_a_loader_that_is_much_faster_alone_makes_the_advice_unsure(job):
    job.loader(0, workers=2)
    job.epoch(0, 0.075, 0.025)
    profile = job.profile()
    advice.apply(profile.loaders[0], answer(({}, 2, [0.02] * 3), ({DROP_IN: True}, 2, [0.01] * 3)), 2)
    assert "unsure: by itself a.py:1 was 4.9 times as fast" in verdict(profile)


def test_trials_on_a_busy_machine_make_the_advice_unsure(job):
    job.loader(0, workers=2)
    job.epoch(0, 0.075, 0.025)
    profile, given = job.profile(), answer(({}, 2, [0.1] * 3))
    for timing in given.candidates[0].rounds:
        timing.free_cpus = 1.1
    advice.apply(profile.loaders[0], given, 2)
    assert "other programs were using the cores" in verdict(profile)


@pytest.mark.parametrize(
    ("source", "after"),
    [
        ("a = data.DataLoader(\n  d, num_workers=n,\n)", "data.DataLoader(d, num_workers=4)"),
        ("\ufeffa = DataLoader(Folder(x), 8)\r\n", "DataLoader(Folder(x), 8, num_workers=4)"),
        (
            "a = DataLoader(Web('.', f'http://bob:{x}s3@h', key=b'k'))",
            "DataLoader(Web('.', f'***{x}***', key='***'), num_workers=4)",
        ),
        (
            "a = DataLoader(d, multiprocessing_context='spawn')",
            "DataLoader(d, multiprocessing_context='spawn', num_workers=4)",
        ),
        ("a = DataLoader(sets['train'], cfg['bs'])", "DataLoader(sets['train'], cfg['bs'], num_workers=4)"),
        ("a = DataLoader(d, **options)", None),
        ("a = DataLoader(d), DataLoader(e)", None),
        ("a = (", None),
    ],
)
def test_a_line_is_rewritten_only_where_that_is_sure(job, tmp_path, source, after):
    (tmp_path / "a.py").write_bytes(source.encode())
    job.loader(0, file=str(tmp_path / "a.py"))
    job.epoch(0, 1, 1)
    assert edit.rewritten(job.profile().loaders[0], {DROP_IN: True, "num_workers": 4})[1] == after


@pytest.mark.parametrize(
    ("workers", "fastest", "expected"), [(2, 0.038, 0.038), (2, 0.02, 0.0368), (1, 0.02, 0.0398), (0, 0.02, 0.0398)]
)
def test_workers_are_blamed_only_for_slowing_the_part_of_a_step_that_computes(job, workers, fastest, expected):
    """Each step computes for 6 ms. Beside two workers on two cores, that can have taken 3 ms more."""
    job.loader(0, workers)
    iterator = job.begin(0)
    for step in [*[0.04] * 99, fastest]:
        job.call(iterator, 0.04, step, computes=0.006 / step)
    job.call(iterator, 0, images=-1)
    assert job.profile().loaders[0].model.seconds == pytest.approx(expected)


@pytest.mark.parametrize(
    ("command", "advised"),
    [
        ("python3.12 -u train.py --lr ***", "python3.12 -u -m loaders train.py --lr ***"),
        ("torchrun --nproc-per-node 2 -m my.train", "torchrun --nproc-per-node 2 -m loaders -m my.train"),
        ("bash train.sh", None),
    ],
)
def test_the_advised_command_is_the_jobs_own_under_loaders(command, advised):
    assert edit.under_loaders(command.split()) == advised
