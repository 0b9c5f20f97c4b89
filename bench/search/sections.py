"""What the sections of an experiment file share: unknown keys, names in any case, and errors that know their place."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator


class PlacedError(ValueError):
    """A mistake further down than the validator that found it. `place` leads from there to the key."""

    def __init__(self, message: str, *place: str | int) -> None:
        super().__init__(message)
        self.place = place


class Section(BaseModel):
    """A mapping with known keys. A key left empty has its default."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    # Vega's keys that have no meaning here, each with the nearest thing that we offer.
    refused: ClassVar[Mapping[str, str]] = {}

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        for key, value in given.items():
            if key in cls.refused:
                if value:
                    raise PlacedError(unsupported(key, cls.refused[key]), key)
            elif key not in cls.model_fields:
                raise PlacedError(f"unknown key. {likely(key, cls.model_fields)}", key)
        return {key: value for key, value in given.items() if value is not None}


def unsupported(name: str, nearest: str) -> str:
    return f"Vega's {name} is not supported. {nearest}"


def likely(word: object, choices: Iterable[str]) -> str:
    spelt = {choice.lower(): choice for choice in choices}
    close = get_close_matches(str(word).lower(), spelt, 1)
    guess = f"Did you mean {spelt[close[0]]}? " if close else ""
    return f"{guess}Choose from {', '.join(spelt.values())}."


def choose(value: object, choices: Iterable[str], refused: Mapping[str, str] | None = None) -> str:
    """The choice that `value` names, in any letter case."""
    choices, word = list(choices), str(value).strip().lower()
    for choice in choices:
        if choice.lower() == word:
            return choice
    for name, nearest in (refused or {}).items():
        if name.lower() == word:
            raise ValueError(unsupported(name, nearest))
    raise ValueError(f"{value!r} is unknown. {likely(value, choices)}")


def among(*choices: str, refused: Mapping[str, str] | None = None) -> BeforeValidator:
    return BeforeValidator(lambda value: choose(value, choices, refused))


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"must be a number, not {str(value).lower()}.")
    return value


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


Integer = Annotated[int, BeforeValidator(_not_boolean)]
Whole = Annotated[Integer, Field(ge=0)]
Count = Annotated[Integer, Field(ge=1)]
Real = Annotated[float, BeforeValidator(_not_boolean)]
ONE_OR_MORE = BeforeValidator(_listed)
