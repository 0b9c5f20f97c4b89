"""Link into the given site-packages what its loaderbench requires without extras, and nothing else that is here."""

import sys
from importlib.metadata import Distribution, distribution, distributions
from pathlib import Path

from packaging.requirements import Requirement

target = Path(sys.argv[1])
seen = set()


def borrow_for(package: Distribution, extras: set[str]) -> None:
    for needed in map(Requirement, package.requires or ()):
        applies = not needed.marker or any(needed.marker.evaluate({"extra": extra}) for extra in {"", *extras})
        if not applies or (key := (needed.name, frozenset(needed.extras))) in seen:
            continue
        seen.add(key)
        lender = distribution(needed.name)
        for name in {file.parts[0] for file in lender.files} - {"..", "__pycache__"}:
            if not (target / name).exists():
                (target / name).symlink_to(lender.locate_file(name))
        borrow_for(lender, needed.extras)


[installed] = distributions(name="loaderbench", path=[str(target)])
borrow_for(installed, set())
