"""The README's figures and samples of output are those of the published runs."""

import json
import re

from bench.jobs import catalog
from bench.jobs.schema import JobResults

from .pages import README, ROOT, text_of

PUBLISHED = ROOT / re.search(r"\((results/[\w-]+)/jobs/", text_of(README))[1]  # the machine of its chart
EXAMPLE, PROFILE = (
    each["extra_info"] for each in json.loads((PUBLISHED / "benchmarks/readme.json").read_text())["benchmarks"]
)


def on_one_line(text):
    return " ".join(text.split())


def test_what_the_readme_shows_as_printed_was_printed():
    samples = [block for block in text_of(README).split("```")[1::2] if block.startswith("\n")]
    for sample, run in zip(samples, (EXAMPLE, PROFILE), strict=True):
        assert on_one_line(sample) in on_one_line(run["printed"])


def test_the_readmes_figures_were_measured():
    jobs, text = JobResults.load(PUBLISHED / "jobs/jobs.json"), on_one_line(text_of(README))
    assert f"Pillow gain {jobs.mean(catalog.PILLOW):.1f} times" in text
    assert f"tensors {jobs.mean(catalog.ARRAYS):.1f} times" in text
    theirs, ours = EXAMPLE["torch's img/s"], EXAMPLE["our img/s"]
    assert f"{theirs:,.0f} photos a second under `python`, and {ours:,.0f} under" in text
    assert f"rounds is {EXAMPLE['ratio']:.1f} times" in text
