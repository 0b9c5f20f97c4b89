"""A search space in Vega's vocabulary: hyperparameters, conditions between them and forbidden combinations."""

from __future__ import annotations

from collections.abc import Mapping
from graphlib import CycleError, TopologicalSorter
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field, model_validator

from .sections import ONE_OR_MORE, PlacedError, Section, among, likely

if TYPE_CHECKING:
    from optuna.trial import BaseTrial

Sample = dict[str, Any]

NO_NAS = "Architecture search is BackboneNas, over a YOLO's network.backbone.depth and base_channel."
TYPES = ("CATEGORY", "BOOL", "INT", "INT_EXP", "FLOAT", "FLOAT_EXP")
NAS_TYPES = dict.fromkeys(("BINARY_CODE", "ADJACENCY_LIST", "HALF"), NO_NAS)


class Parameter(Section):
    key: str
    type: Annotated[str, among(*TYPES, refused=NAS_TYPES)]
    range: Annotated[list[Any], ONE_OR_MORE] = [False, True]

    @property
    def numeric(self) -> bool:
        return self.type not in ("CATEGORY", "BOOL")

    @property
    def values(self) -> list[Any]:
        """The categories, or both ends of a numeric range. As in Vega, [n] means 0 to n."""
        return [0, *self.range][-2:] if self.numeric else list(dict.fromkeys(self.range))

    def allows(self, value: Any) -> bool:
        if not self.numeric:
            return value in self.values
        return self._fits_type(value) and self.values[0] <= value <= self.values[1]

    def draw(self, trial: BaseTrial) -> Any:
        if not self.numeric:
            return trial.suggest_categorical(self.key, self.values)
        (low, high), log = self.values, self.type.endswith("_EXP")
        if self.type.startswith("INT"):
            return trial.suggest_int(self.key, int(low), int(high), log=log)
        return trial.suggest_float(self.key, low, high, log=log)

    def _fits_type(self, value: Any) -> bool:
        return _is_number(value) and (self.type.startswith("FLOAT") or value == int(value))

    @model_validator(mode="after")
    def _check(self) -> Parameter:
        if not self.range or (self.type != "BOOL" and "range" not in self.model_fields_set):
            raise PlacedError(f"{self.key} needs a range.", "range")
        if not all(isinstance(value, str | int | float) for value in self.range):
            raise PlacedError("must hold single values: numbers, names, true or false.", "range")
        if self.type == "BOOL" and not all(isinstance(value, bool) for value in self.range):
            raise PlacedError(f"BOOL takes true and false, not {self.range}. Use CATEGORY.", "range")
        if self.numeric:
            if len(self.range) > 2 or not all(map(self._fits_type, self.range)) or self.values[0] > self.values[1]:
                numbers = "whole numbers" if self.type.startswith("INT") else "numbers"
                raise PlacedError(f"{self.type} takes two {numbers}, [low, high], not {self.range}.", "range")
            if self.type.endswith("_EXP") and self.values[0] <= 0:
                raise PlacedError(f"{self.type} takes values above 0, not exponents: write [1e-4, 1e-1].", "range")
        return self


class Condition(Section):
    key: str | int = ""  # only a label
    child: str
    parent: str
    type: Annotated[str, among("EQUAL", "NOT_EQUAL", "IN")]
    range: Annotated[list[Any], ONE_OR_MORE, Field(min_length=1)]

    def holds(self, parent: Parameter, value: Any) -> bool:
        if self.type == "IN" and parent.numeric:
            return bool(self.range[0] <= value <= self.range[1])
        return (value in self.range) != (self.type == "NOT_EQUAL")


class Space(Section):
    refused = {"modules": NO_NAS}

    type: Annotated[str, among("SearchSpace")] = "SearchSpace"
    hyperparameters: Annotated[list[Parameter], Field(min_length=1)]
    condition: list[Condition] = []
    forbidden: list[dict[str, Any]] = []

    @property
    def parameters(self) -> dict[str, Parameter]:
        return {parameter.key: parameter for parameter in self.hyperparameters}

    def draw(self, trial: BaseTrial) -> Sample:
        """A child is drawn if any of its conditions holds, and is otherwise left out, with its own children."""
        sample: Sample = {}
        parameters = self.parameters
        for key in self._parents_first():
            rules = [rule for rule in self.condition if rule.child == key]
            if not rules or any(r.parent in sample and r.holds(parameters[r.parent], sample[r.parent]) for r in rules):
                sample[key] = parameters[key].draw(trial)
        return sample

    def forbids(self, settings: Mapping[str, Any]) -> bool:
        return any(all(k in settings and settings[k] == v for k, v in rule.items()) for rule in self.forbidden)

    def _parents_first(self) -> list[str]:
        parents = {key: [rule.parent for rule in self.condition if rule.child == key] for key in self.parameters}
        return list(TopologicalSorter(parents).static_order())

    @model_validator(mode="after")
    def _check(self) -> Space:
        keys = [parameter.key for parameter in self.hyperparameters]
        for number, key in enumerate(keys):
            if key in keys[:number]:
                raise PlacedError(f"{key} is given twice.", "hyperparameters", number, "key")
        for number, rule in enumerate(self.condition):
            self._parameter(rule.child, "condition", number, "child")
            parent, place = self._parameter(rule.parent, "condition", number, "parent"), ("condition", number, "range")
            if rule.type == "EQUAL" and len(rule.range) != 1:
                raise PlacedError("EQUAL takes one value. Use IN for several.", *place)
            if rule.type != "IN" or not parent.numeric:
                for value in rule.range:
                    _check_value(parent, value, *place)
            elif len(rule.range) != 2 or not all(map(_is_number, rule.range)) or rule.range[0] > rule.range[1]:
                raise PlacedError(f"IN takes [low, high] for a parent of type {parent.type}.", *place)
        for number, combination in enumerate(self.forbidden):
            if not combination:
                raise PlacedError(
                    "is empty. Give the keys and values that must not occur together.", "forbidden", number
                )
            for key, value in combination.items():
                _check_value(self._parameter(key, "forbidden", number, key), value, "forbidden", number, key)
        try:
            self._parents_first()
        except CycleError as error:
            raise PlacedError(f"the conditions form a circle: {' > '.join(error.args[1])}.", "condition") from None
        return self

    def _parameter(self, key: str, *place: str | int) -> Parameter:
        if key not in self.parameters:
            raise PlacedError(f"{key} is not among the hyperparameters. {likely(key, self.parameters)}", *place)
        return self.parameters[key]


def _check_value(parameter: Parameter, value: Any, *place: str | int) -> None:
    if not parameter.allows(value):
        raise PlacedError(f"{parameter.key} is never {value!r}: its range is {parameter.values}.", *place)


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 2**63
