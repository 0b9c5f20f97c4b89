import json
import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path
from types import SimpleNamespace

import pytest
from PIL import Image

import bench

ROOT = Path(bench.__file__).parent.parent


class Workspace:
    """A folder in which the real command profiles job.py."""

    def __init__(self, folder):
        self.folder, self.script, self.out = folder, folder / "job.py", folder / "out"
        self.process = None

    def start(self, source, *options, command=(sys.executable, "job.py"), environ=None):
        self.script.write_text(textwrap.dedent(source))
        self.process = subprocess.Popen(
            [sys.executable, "-m", "bench", "profile", "--out", "out", *options, "--", *command],
            cwd=self.folder,
            env=os.environ | {"PYTHONPATH": os.pathsep.join([str(self.folder / "path"), str(ROOT)])} | (environ or {}),
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a shell's `&` has it ignored
        )
        return self.process

    def finish(self):
        stdout, stderr = self.process.communicate(timeout=200)
        assert (self.out / "profile.html").exists(), stderr
        profile, trace = (json.loads((self.out / name).read_text()) for name in ("profile.json", "trace.json"))
        status, page = self.process.returncode, (self.out / "profile.html").read_text()
        return SimpleNamespace(status=status, stdout=stdout, stderr=stderr, page=page, trace=trace, **profile)

    def run(self, *arguments, **options):
        self.start(*arguments, **options)
        return self.finish()

    def name_of(self, comment):
        lines = self.script.read_text().splitlines()
        return f"job.py:{next(at for at, line in enumerate(lines, 1) if line.endswith(f'# {comment}'))}"

    def add_photos(self, count):
        for number in range(count):
            path = self.folder / "photos" / str(number % 2) / f"{number}.jpg"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.effect_noise((200, 150), 20 + number).convert("RGB").save(path)

    def close(self):
        if self.process and self.process.poll() is None:
            self.process.terminate()
            self.process.communicate(timeout=60)


@pytest.fixture
def workspace(tmp_path):
    yield (made := Workspace(tmp_path))
    made.close()


@pytest.fixture(scope="module")
def shared_workspace(tmp_path_factory):
    yield (made := Workspace(tmp_path_factory.mktemp("job")))
    made.close()
