import json

import pytest

import loaders
from bench.output import saved_settings

SETTINGS = {"name": "threads", "batch_size": 3, "num_workers": 1, "prefetch_factor": 4}


def test_the_saved_file_is_keyword_arguments_for_create(tmp_path):
    path = saved_settings.save(tmp_path / "new" / "settings.json", {**SETTINGS, "pin_memory": None})
    with loaders.create(dataset=list(range(6)), **json.loads(path.read_text())) as loader:
        assert [batch.tolist() for batch in loader] == [[0, 1, 2], [3, 4, 5]]
    assert saved_settings.load(path) == SETTINGS


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(tmp_path, encoding):
    (tmp_path / "s.json").write_text(json.dumps(SETTINGS, indent=2), encoding=encoding, newline="\r\n")
    assert saved_settings.load(tmp_path / "s.json") == SETTINGS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"format": 2, "name": "threads"}', "format 2.*Upgrade"),
        ('{"name": "thread"}', "name must be one of .*threads"),
        ('{"batch_size": 4}', "name must be one of"),
        ('{"name": "threads", "batch_size": 0}', "batch_size must be a whole number"),
        ('{"name": "threads", "workers": 2}', "num_workers.*not 'workers'"),
        ('{"name": "threads", "pin_memory": "no"}', "true or false"),
        ("[]", "one JSON object"),
        ("name: threads", "not JSON"),
        pytest.param(" " * 70_000, "too large", id="large"),
    ],
)
def test_bad_settings_are_refused_with_the_cause(tmp_path, text, message):
    (tmp_path / "s.json").write_text(text)
    with pytest.raises(ValueError, match=rf"s\.json.*{message}"):
        saved_settings.load(tmp_path / "s.json")
