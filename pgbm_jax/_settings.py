"""Settings as frozen dataclasses whose fields describe and check themselves. Flags and docs are made from them."""

import dataclasses
import math
import numbers
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

_Group = TypeVar("_Group")


def setting(
    default: Any,
    description: str,
    *,
    choices: tuple[str, ...] | None = None,
    least: float = 0,
    below: float = math.inf,
    positive: bool = False,
) -> Any:
    """A field. Numbers, also those in a tuple, must lie in [least, below), and above 0 if `positive`."""
    rules = {"description": description, "choices": choices, "least": least, "below": below, "positive": positive}
    return dataclasses.field(default=default, metadata=rules)


def group(default: Any, prefix: str = "") -> Any:
    """A field that holds other settings, whose flat names start with `prefix`."""
    return dataclasses.field(default=default, metadata={"prefix": prefix})


def walk(settings: Any, prefix: str = "") -> Iterator[tuple[str, Any, Mapping[str, Any]]]:
    """The flat name, the value and the rules of every setting."""
    for field in dataclasses.fields(settings):
        value = getattr(settings, field.name)
        if "prefix" in field.metadata:
            yield from walk(value, prefix + field.metadata["prefix"])
        else:
            yield prefix + field.name, value, field.metadata


def flatten(settings: Any) -> dict[str, Any]:
    return {name: value for name, value, _ in walk(settings)}


def updated(settings: _Group, values: Mapping[str, Any], prefix: str = "") -> _Group:
    """A copy with the values that `values` has under flat names."""
    changes = {}
    for field in dataclasses.fields(settings):  # type: ignore[arg-type]
        if "prefix" in field.metadata:
            changes[field.name] = updated(getattr(settings, field.name), values, prefix + field.metadata["prefix"])
        elif prefix + field.name in values:
            value = values[prefix + field.name]
            changes[field.name] = tuple(value) if isinstance(value, list) else value
    return dataclasses.replace(settings, **changes)  # type: ignore[type-var]


def check(settings: Any) -> None:
    """Refuses the first setting that breaks its rules."""
    for name, value, rules in walk(settings):
        if rules["choices"] and value not in rules["choices"]:
            raise ValueError(f"{name} must be one of {', '.join(rules['choices'])}, not {value!r}.")
        for number in value if isinstance(value, tuple) else (value,):
            if isinstance(number, numbers.Real) and not (
                rules["least"] <= number < rules["below"] and (number or not rules["positive"])
            ):
                lower = "above 0" if rules["positive"] else f"at least {rules['least']}"
                upper = f" and below {rules['below']}" if rules["below"] < math.inf else ""
                raise ValueError(f"{name} must be {lower}{upper}, not {number}.")
