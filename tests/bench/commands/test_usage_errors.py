"""A mistyped command line ends in one line that says what to do."""

import sys

import pytest

from bench import cli


@pytest.fixture
def refusal(monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.delenv("LOADERBENCH_DEBUG", raising=False)
        monkeypatch.setattr(sys, "argv", ["loaderbench", *arguments])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        assert stop.value.code == 2
        (line,) = capsys.readouterr().err.splitlines()
        return line

    return run


@pytest.mark.parametrize("command", [["extract", "--out", "features"], ["run", "--data"], ["tune", "--data"]])
def test_a_pattern_that_the_shell_expanded_gets_a_short_line_about_quotes(command, refusal):
    line = refusal(*command, *(f"train-{number:04}.tar" for number in range(1000)))
    assert "train-0001.tar" in line and "in quotes" in line
    assert len(line) < 300


def test_an_unknown_option_points_to_the_help(refusal):
    line = refusal("extract", "--data", "photos")
    assert "--data" in line and line.endswith("See --help.")
