"""Nothing that the job was given is in a report, a message or a temporary file."""

import os
import signal
import sys

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.timeout(300)]

SECRETS = ["hf_dummy1", "swordfish", "dummy/Signature2", "4815162342", "marmalade", "from-a-file-3"]
URL = "https://bob:swordfish@127.0.0.1/a.tar?sig=dummy/Signature2"


def leaks(folder, *texts):
    files = [path for path in folder.rglob("*") if path.is_file() and path.name != "job.py"]
    found = {str(path): path.read_bytes() for path in files} | {text: text.encode() for text in texts}
    return [(place, secret) for place, content in found.items() for secret in SECRETS if secret.encode() in content]


@pytest.mark.parametrize(
    ("words", "shown"),
    [
        (
            [
                "job.py",
                "--hf-token",
                "hf_dummy1",
                URL,
                "--key=4815162342",
                "-pswordfish",
                "a.b=marmalade",
                "-m",
                "hf_dummy1",
            ],
            "job.py --hf-token *** *** --key=*** *** *** -m ***",
        ),
        (["-u", "-m", "job", "swordfish"], "-u -m job ***"),
        (["-c", "token = 'hf_dummy1'"], "-c ***"),
    ],
)
def test_a_report_names_the_script_and_its_options_but_no_value(workspace, words, shown):
    result = workspace.run("", command=["env", "ANY=marmalade", sys.executable, *words])
    assert result.command == ["env", "***", sys.executable, *shown.split()]
    assert not leaks(workspace.folder, result.stderr)


def test_the_errors_of_a_data_set_are_told_without_its_secrets(workspace):
    job = """
        import os, sys, time
        from torch.utils.data import DataLoader
        JOB = os.getpid()

        class Remote:
            def __len__(self):
                return 12
            def __getitem__(self, index):
                time.sleep(0.01)
                return index if os.getpid() == JOB else self.fail()
            def fail(self, given=sys.argv[1:]):
                raise OSError(f"refused {given[0]} and {given[1]} as {os.environ['ANY']} with from-a-file-3")

        class Unpicklable(Remote):
            __getstate__ = Remote.fail

        class Unmeasurable(list):
            shape = property(Remote.fail)

        list(DataLoader(Remote()))
        list(DataLoader(Unpicklable()))
        list(DataLoader(range(2), collate_fn=Unmeasurable))
    """
    script = f"ANY=marmalade '{sys.executable}' job.py '{URL}' swordfish"
    result = workspace.run(job, command=["sh", "-c", script])
    reasons = [result.loaders[0]["unmeasured"], result.loaders[1]["unmeasured"], result.notes[0]]
    assert all("OSError: refused *** and *** as *** with ***" in reason for reason in reasons), reasons
    assert not leaks(workspace.folder, result.stderr)


def test_sigkill_leaves_neither_the_environment_nor_the_data_set_on_disk(workspace):
    job = """
        import glob, os, sys, time
        from torch.utils.data import DataLoader
        list(DataLoader([sys.argv[1]] * 3 + ["padding" * 100_000]))
        while glob.glob(os.environ["LOADERBENCH_PROFILE_FOLDER"] + "/*.partial"):  # the copy is being made
            time.sleep(0.01)
        print("copied", flush=True)
        time.sleep(200)
    """
    (temporary := workspace.folder / "tmp").mkdir()
    environ = {"TMPDIR": str(temporary), "ANY": "marmalade"}
    process = workspace.start(job, command=[sys.executable, "job.py", URL], environ=environ)
    assert process.stdout.readline() == "copied\n"
    os.killpg(process.pid, signal.SIGKILL)
    process.communicate()
    assert list(temporary.rglob("*.calls")) and not leaks(workspace.folder)
