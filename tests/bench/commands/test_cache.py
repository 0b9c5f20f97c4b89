import pytest
import torch
from PIL import Image
from typer.testing import CliRunner

import loaders
from bench.cli import app


def command(*arguments):
    return CliRunner().invoke(app, ["cache", *map(str, arguments)], catch_exceptions=False)


@pytest.fixture
def filled(tmp_path):
    """Both stores, in the very folder that holds the images."""
    for number in range(3):
        Image.new("RGB", (9, 9), (number, 0, 0)).save(tmp_path / f"{number}.png")
    data = loaders.ImageDataset(tmp_path, loaders.Preprocess(8))
    with (
        loaders.create("pixel-cache", data, num_workers=0, cache_dir=tmp_path) as loader,
        loaders.FeatureCache(tmp_path, torch.nn.Flatten().eval()) as cache,
    ):
        list(cache.encode(loader))
    return tmp_path


def test_it_shows_what_each_store_holds(filled):
    lines = command(filled).output.splitlines()
    assert lines[0].startswith(f"{filled / 'feature-cache'}: format 3, ")
    assert lines[1] == "  3 entries, 2.4 kB: Flatten, 8 x 8, cpu"
    assert lines[3].startswith("  3 entries, 576 bytes: 8 x 8, stretch, bilinear")


def test_verify_fails_on_damage_and_deletes_nothing(filled):
    assert command(filled, "--verify").exit_code == 0
    pixels, database = next(filled.glob("*/*.pixels")), filled / "feature-cache/entries/cache.db"
    pixels.write_bytes(pixels.read_bytes()[:-1])
    result = command(filled, "--verify")
    assert result.exit_code == 1 and "3 entries, 1 damaged" in result.output
    database.write_bytes(b"ruined" * 1000)
    assert "The database cannot be read" in command(filled).output
    assert database.read_bytes() == b"ruined" * 1000


def test_clear_deletes_the_caches_and_nothing_else(filled):
    (filled / "pixel-cache/format-2").unlink()  # without its mark, it could be anyone's folder
    command(filled, "--clear")
    assert sorted(path.name for path in filled.iterdir()) == ["0.png", "1.png", "2.png", "pixel-cache"]
    assert "holds no cache" in command(filled).output


def test_checking_or_clearing_the_wrong_folder_is_a_failure(filled):
    (filled / "unmounted").mkdir()
    assert command(filled / "unmounted", "--verify").exit_code == 1
    assert command(filled / "unmounted", "--clear").exit_code == 0
    assert [command(filled / "pixel-cache", option).exit_code for option in ("--verify", "--clear")] == [1, 1]


def test_mistakes_are_explained(filled):
    with pytest.raises(FileNotFoundError, match="does not exist"):
        command(filled / "missing")
    assert "Give the folder above it" in command(filled / "pixel-cache").output
    (filled / "pixel-cache/format-3").touch()
    with pytest.raises(ValueError, match="has format 3"):
        command(filled, "--clear")
    assert (filled / "feature-cache/entries/cache.db").exists()
