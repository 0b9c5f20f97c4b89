"""The README's examples and those of the pages on loading run as they stand, and no link in the docs is broken."""

import re
from pathlib import Path

import pytest
import torch
from PIL import Image

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "results/README.md", ROOT / "datasets/README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize(
    ("page", "root", "most"),
    [
        ("README.md", "photos", None),
        ("docs/guide.md", "train", 1),
        ("docs/recipes.md", "train", None),
        ("docs/dataloader.md", "train", None),
    ],
)
def test_the_examples_run(tmp_path, monkeypatch, page, root, most):
    examples = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)[:most]
    for number in range(6):
        folder = tmp_path / root / ("cats", "dogs")[number % 2]
        folder.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (300, 200), (40 * number, 90, 200)).save(folder / f"{number}.jpg")
    Image.new("P", (300, 200)).save(tmp_path / "mask.png")
    monkeypatch.chdir(tmp_path)
    seen = []
    model = torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten()).eval()
    model.register_forward_hook(lambda module, inputs, output: seen.append(len(output)))
    names = {"model": model, "train_step": lambda images, labels: model(images)}
    assert examples
    for example in examples:
        seen.clear()
        exec(example, names)
        assert sum(seen) >= 6 or "for " not in example, example


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for target, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if heading:
            titles = re.findall(r"^#+ (.+)", path.read_text(encoding="utf-8"), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles], target
