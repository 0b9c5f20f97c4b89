"""The records of searches and experiments."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ..experiment.schema import Step

# In the record of an experiment. Those that 41fe4f8 began have none.
EXPERIMENT_REVISION = {"revision": 2}


def sizing(stored: dict[str, Any]) -> dict[str, Any]:
    """`tune`'s sizing.json. 41fe4f8 had no native decoder, and libjpeg-turbo's rate is the nearest."""
    rates = stored["decoding"]
    return stored if "native" in rates else stored | {"decoding": rates | {"native": rates["turbo"]}}


def experiment(record: dict[str, Any] | None, steps: dict[str, Step]) -> tuple[dict[str, Step], dict[str, Any]]:
    """The steps with which the run that `record` describes goes on, and the revision that its record has."""
    if not record or record.keys() & EXPERIMENT_REVISION:
        return steps, EXPERIMENT_REVISION
    return {name: _without_ignored_keys(step) for name, step in steps.items()}, {}


def _without_ignored_keys(step: Step) -> Step:
    """41fe4f8 ignored these keys if they were false, and new trials must be comparable with its own."""
    given = step.dataset.model_dump(exclude_unset=True)
    kept = {key: value for key, value in given.items() if value or key not in ("shuffle", "drop_last")}
    return step if kept == given else step.model_copy(update={"dataset": step.dataset.model_validate(kept)})
