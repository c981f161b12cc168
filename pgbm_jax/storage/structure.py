"""Models and their parameters as JSON data beside arrays, and back.

A description names classes. They are looked up among the terms and units that the program has defined already, so
reading one imports nothing, and calls nothing but those classes.
"""

import contextlib
import dataclasses
import enum
import inspect
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from pgbm_jax.energy import AllPairs, Block, Edges, Offsets, Term, Unit, View

_SEQUENCES = {"list": list, "tuple": tuple, "frozenset": frozenset}


class UnknownClassError(ValueError):
    """A description names a class that is not at hand."""


def describe(value: Any, place: str, arrays: dict[str, Any]) -> Any:
    """JSON data for `value`, whose arrays are put in `arrays` under the names of their places."""
    kind = type(value)
    if value is None or kind in (bool, int, float, str):
        return value
    if isinstance(value, np.generic) and value.dtype.kind in "biufU":
        return {"scalar": value.item(), "dtype": value.dtype.str}
    if isinstance(value, np.ndarray | jax.Array) and not isinstance(value.dtype, np.dtypes.ObjectDType):
        while place in arrays:
            place += "_"
        arrays[place] = value
        return {"array": place}
    if kind in _SEQUENCES.values():
        return {kind.__name__: [describe(part, f"{place}.{at}", arrays) for at, part in enumerate(value)]}
    if isinstance(value, Mapping):
        pairs = [(key, f"{place}.{key}", part) for key, part in value.items()]
        return {"dict": [[describe(key, at, arrays), describe(part, at, arrays)] for key, at, part in pairs]}
    named = {"module": kind.__module__, "class": kind.__qualname__}
    if isinstance(value, enum.Enum):
        return {**named, "member": value.name}
    fields = {name: describe(getattr(value, name), f"{place}.{name}", arrays) for name in _field_names(value, place)}
    return {**named, "fields": fields}


def rebuild(description: Any, arrays: Mapping[str, Any], classes: Sequence[type]) -> Any:
    """What `describe` was given. `classes` may be used too, and come before any others of their names."""

    def build(node: Any) -> Any:
        match node:
            case None | bool() | int() | float() | str():
                return node
            case {"scalar": number, "dtype": dtype}:
                return np.dtype(dtype).type(number)
            case {"array": place}:
                return arrays[place]
            case {"dict": pairs}:
                return {build(key): build(part) for key, part in pairs}
            case {"module": module, "class": name, "member": member}:
                return _find(module, name, classes).__members__[member]
            case {"module": module, "class": name, "fields": fields}:
                return _find(module, name, classes)(**{field: build(part) for field, part in fields.items()})
        ((kind, parts),) = node.items()
        return _SEQUENCES[kind](map(build, parts))

    return build(description)


def _field_names(value: Any, place: str) -> Sequence[str]:
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return value._fields
    # A subclass that is no dataclass itself may have an __init__, and state, that the fields do not tell.
    maker = next(kind for kind in type(value).__mro__ if "__init__" in vars(kind))
    if "__dataclass_fields__" in vars(maker):
        names = [field.name for field in dataclasses.fields(value) if field.init]
        with contextlib.suppress(TypeError):  # The fields alone must make it again, which an InitVar can prevent.
            inspect.signature(type(value)).bind(**dict.fromkeys(names))
            return names
    raise ValueError(
        f"{place} is a {type(value).__name__}, which cannot be saved without pickling. Make terms and units "
        "dataclasses that hold only numbers, text, arrays, blocks, other dataclasses, and tuples or dicts of these."
    )


def _find(module: str, name: str, classes: Sequence[type]) -> Any:
    defined = [kind for base in (Term, Unit) for kind in _subclasses(base) if dataclasses.is_dataclass(kind)]
    namesakes = [kind for kind in (Block, View, Edges, Offsets, AllPairs, *defined) if kind.__qualname__ == name]
    is_ours = _is_ours(module)
    given = [kind for kind in classes if kind.__name__ == name.rpartition(".")[2] and not is_ours]
    # The library's own classes are known by name alone, so that they may move between its modules.
    exact = [kind for kind in namesakes if (_is_ours(kind.__module__) if is_ours else kind.__module__ == module)]
    # A script's classes have the module "__main__" when it runs, and the script's name when it is imported.
    scripted = [
        kind
        for kind in namesakes
        if "__main__" in (module, kind.__module__) and not is_ours and not _is_ours(kind.__module__)
    ]
    for found in ([kind for kind in given if kind.__module__ == module], given, exact):
        if found:
            return found[-1]  # The latest, where a notebook has defined it more than once.
    if len({kind.__module__ for kind in scripted}) == 1:
        return scripted[-1]
    raise UnknownClassError(
        f"needs the class {name} of {module}. If that is a term or a unit, import or define it first. "
        f"Otherwise, or if it has moved, give it as load_model(path, classes=[{name.rpartition('.')[2]}])."
    )


def _is_ours(module: str) -> bool:
    return module.startswith("pgbm_jax.")


def _subclasses(base: type) -> Iterator[type]:
    direct: list[type] = base.__subclasses__()
    for kind in direct:
        yield kind
        yield from _subclasses(kind)
