"""However the job ends, its reports are written."""

import os
import signal
import sys

import psutil
import pytest
from typer.testing import CliRunner

from bench.cli import app

pytestmark = [pytest.mark.slow, pytest.mark.timeout(240)]

ENDLESS = """
    import itertools, os, signal, sys, time
    from torch.utils.data import DataLoader
    for step, _ in enumerate(DataLoader(range(10**6), batch_size=2, num_workers=int(sys.argv[1]))):
        time.sleep(0.005)
        if step == 5:
            print(os.getpid(), flush=True)
            if len(sys.argv) > 2:
                os.kill(os.getpid(), signal.SIGKILL)
"""


def test_a_job_that_is_killed_leaves_every_batch_and_still_gets_its_stages(workspace):
    result = workspace.run(ENDLESS, command=[sys.executable, "job.py", "0", "die"])
    assert result.status == 128 + signal.SIGKILL
    assert result.loaders[0]["images"] == 12
    assert "collate" in result.loaders[0]["stages"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_reaches_the_job(workspace, number):
    options = ["--no-advice"] if number == signal.SIGINT else []
    process = workspace.start(ENDLESS, *options, command=[sys.executable, "job.py", "0"])
    process.stdout.readline()
    process.send_signal(number)
    result = workspace.finish()
    assert (result.status, result.ended_by) == (128 + number, "signal")
    assert result.loaders[0]["batches"] >= 6
    assert not result.loaders[0]["stages"]


def test_a_limit_on_steps_ends_a_shell_script_and_all_that_it_started(workspace):
    script = f"'{sys.executable}' job.py 1; echo went on"
    result = workspace.run(ENDLESS, "--steps", "20", "--no-advice", command=["sh", "-c", script])
    assert (result.status, result.ended_by, result.loaders[0]["batches"]) == (0, "limit", 20)
    assert "is killed by signal" not in result.stderr
    pid = int(result.stdout)
    assert not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE


def test_a_limit_on_seconds_ends_any_command_and_earlier_reports_are_kept(workspace):
    workspace.out.mkdir()
    (workspace.out / "profile.json").write_text("earlier")
    command = ["sh", "-c", "sleep 600", "<script>.sh", os.fsdecode(b"\xff.sh")]
    for name in command[3:]:
        (workspace.folder / name).touch()
    result = workspace.run("", "--seconds", "0.2", command=command)
    assert (result.status, result.ended_by, result.format, result.loaders) == (0, "limit", 1, [])
    assert "No loader was asked for a batch" in result.stderr
    assert "&lt;script&gt;" in result.page and "<script>" not in result.page
    assert [path.read_text() for path in workspace.out.glob("profile-*.json")] == ["earlier"]


def test_each_rank_of_lightning_has_an_entry_at_the_users_line(workspace):
    source = """
        import lightning, torch
        from torch.utils.data import DataLoader

        class Model(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.layer = torch.nn.Linear(2, 1)
            def train_dataloader(self):
                return DataLoader(torch.zeros(24, 2), batch_size=4)  # train
            def training_step(self, batch):
                return self.layer(batch).sum()
            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters(), 0.1)

        options = dict(accelerator="cpu", devices=2, strategy="ddp_fork", logger=False, enable_checkpointing=False)
        lightning.Trainer(max_epochs=2, **options).fit(Model())
    """
    result = workspace.run(source, "--no-advice")
    found = [(each["name"], each["rank"], len(each["epochs"]), each["images"]) for each in result.loaders]
    assert found == [(workspace.name_of("train"), rank, 2, 24) for rank in (0, 1)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--", "no-such-program"], "not a program on PATH"),
        (["--", __file__], "Name its interpreter first: python "),
        (["--", "sh train.sh"], "without quotes"),
        (["--", "../no-first-line"], "first line must name an interpreter"),
        (["--", "../wrong-first-line"], "first line must name an interpreter"),
        (["--seconds", "nan", "--", "sh"], "--seconds must be a number above 0"),
        (["--out", __file__, "--", "sh"], "is a file"),
    ],
)
def test_bad_input_is_refused_before_the_job_starts(tmp_path, monkeypatch, arguments, message):
    for name, text in {"no-first-line": "exit", "wrong-first-line": "#!/no/such/shell"}.items():
        (tmp_path / name).write_text(f"{text}\n")
        (tmp_path / name).chmod(0o755)
    (here := tmp_path / "here").mkdir()
    monkeypatch.chdir(here)
    assert message in str(CliRunner().invoke(app, ["profile", *arguments]).exception)
    assert not list(here.iterdir())
