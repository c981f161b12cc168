"""Settings as fields of frozen dataclasses, the parts. Flags, their checks and their documentation derive from them.

Every setting has a flat name, which is its flag and its key in a workdir: the field's name, after the prefixes of the
groups around it and the `prefix` of its own class, if that has one. One part declares a setting. Another part reads it
through a field of the same name that has no default. A subclass changes only the default with `name: type = value`.
"""

import abc
import dataclasses
import math
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

_Part = TypeVar("_Part")


class Rules(NamedTuple):
    """The arguments of `setting`. The defaults hold for a field that was declared without it."""

    description: str = ""
    choices: Collection[str] | None = None
    least: float = -math.inf
    most: float = math.inf
    below: float = math.inf
    positive: bool = False
    used_if: Callable[[Any], object] | None = None

    def allows(self, number: float) -> bool:
        """Whether a number is within the limits. NaN and infinity never are."""
        return self.least <= number <= self.most and number < self.below and (number != 0 or not self.positive)

    @property
    def limits(self) -> str:
        """The limits in words."""
        lower = "above 0" if self.positive else f"at least {self.least}"
        upper = {"at most": self.most, "below": self.below}
        return " and ".join([lower, *(f"{words} {bound}" for words, bound in upper.items() if bound < math.inf)])


class Entry(NamedTuple):
    """A setting under its flat name."""

    name: str
    value: Any
    rules: Rules


def setting(
    default: Any,
    description: str,
    *,
    choices: Collection[str] | None = None,
    least: float = 0,
    most: float = math.inf,
    below: float = math.inf,
    positive: bool = False,
    used_if: Callable[[Any], object] | None = None,
) -> Any:
    """A field of a part, which becomes a flag.

    Args:
        default: A bool, a number, a string or a tuple. Its type is the flag's.
        description: The flag's help.
        choices: The strings that are allowed.
        least: The lowest number that is allowed, also in a tuple.
        most: The highest.
        below: Numbers must stay below this.
        positive: Whether 0 is refused.
        used_if: Tells from the part whether its other settings leave this one any effect.
    """
    rules = Rules(description, choices, least, most, below, positive, used_if)
    return dataclasses.field(default=default, metadata={"rules": rules})


def group(default: Any, prefix: str = "") -> Any:
    """A field that holds other settings, whose flat names start with `prefix`. `default` is a frozen dataclass."""
    return dataclasses.field(default=default, metadata={"prefix": prefix})


def fixed(value: Any, compare: bool = True) -> Any:
    """A field that only code sets, and that has no flag. It may take the place of an inherited setting."""
    return dataclasses.field(default=value, metadata={"fixed": True}, repr=False, compare=compare)


class UnusedSettingsError(ValueError):
    """Settings were given that the model does not use."""

    def __init__(self, message: str, names: Iterable[str] = ()):
        super().__init__(message)
        self.names = set(names)


@dataclasses.dataclass(frozen=True, init=False)
class RecipeSettings(abc.ABC):
    """The few settings that choose a recipe's parts, and the `chosen` parts, which hold all other settings.

    The constructor takes the parts' settings and groups as keywords, and refuses those that no chosen part has. Each
    can be read back as an attribute. Under `dataclasses.replace`, a setting that is not at its default carries over.
    """

    chosen: tuple[Any, ...] = fixed(())

    @classmethod
    @abc.abstractmethod
    def catalogue(cls) -> Iterable[type]:
        """The class of every part that can be chosen."""

    @abc.abstractmethod
    def choose(self, values: Mapping[str, Any]) -> Iterable[type]:
        """The classes of the parts for these flat settings. Where two declare one name, the first gives its default."""

    def __init__(self, chosen: Iterable[Any] = (), **keywords: Any):
        for kind in (type(self), *self.catalogue()):
            for name, prefix, _ in _groups(kind):
                if name in keywords:
                    keywords = flatten(keywords.pop(name), prefix) | keywords
        if unknown := keywords.keys() - declared(type(self)).keys():
            raise TypeError(f"{type(self).__name__} has no setting {', '.join(sorted(unknown))}.")
        self._build(chosen, keywords)
        names = flatten(self)
        self._refuse([name for name in keywords if name not in names], dashes="")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in _changed(self).items())})"

    def stored(self) -> dict[str, Any]:
        """What a workdir keeps: the settings that have an effect."""
        return in_effect(self)

    @classmethod
    def restored(cls, stored: Mapping[str, Any]) -> Self:
        """The settings that were `stored`. Their parts must be in the catalogues."""
        try:
            return updated(cls(), stored)
        except ValueError as error:
            advice = "If it has a part of your own, add that to its catalogue first."
            raise ValueError(f"The stored model cannot be opened: {error} {advice}") from error

    def unused(self) -> set[str]:
        """The flat names of the catalogue's settings that have no effect on this model."""
        return declared(self).keys() - in_effect(self).keys()

    def refuse_unused(self, given: Iterable[str], dashes: str = "--") -> None:
        """Refuses those of the given names that have no effect, and says under which choices they have one."""
        unused = self.unused()
        self._refuse([name for name in given if name in unused], dashes)

    def _build(self, earlier: Iterable[Any], given: Mapping[str, Any]) -> None:
        """Sets the fields, from the `given` values over what the `earlier` parts had changed."""
        vars(self).update(_keywords(type(self), given))
        check(self)
        values = {name: value for part in earlier for name, value in _changed(part).items()}
        values |= {**given, **flatten(self)}
        defaults = {name: entry.value for name, entry in declared(type(self)).items()}
        parts = []
        for kind in self.choose(values):
            parts.append(kind(**_keywords(kind, defaults | flatten(kind) | values)))
            values = flatten(parts[-1]) | values
        vars(self).update(chosen=tuple(parts))
        vars(self).update(flatten(self), **{name: value for part in parts for name, _, value in _groups(part)})

    def _refuse(self, names: list[str], dashes: str) -> None:
        choices = {name: rules.choices for name, _, rules in walk(type(self)) if rules.choices}
        model = " ".join(f"{dashes}{choice}={getattr(self, choice)}" for choice in choices)
        lines = []
        for name in names:
            having = []
            for choice, options in choices.items():
                if found := [one for one in options if name in in_effect(updated(self, {choice: one}))]:
                    having.append(f"{dashes}{choice}={', '.join(found)}")
            remedy = f". Leave it out, or choose one that does: {'; '.join(having)}."
            ending = remedy if having and name not in flatten(self) else " beside its other settings. Leave it out."
            lines.append(f"The model ({model}) does not use {dashes}{name}{ending}")
        if lines:
            raise UnusedSettingsError("\n".join(lines), names)


def walk(part: Any, prefix: str = "", only_in_effect: bool = False) -> Iterator[Entry]:
    """Every setting of a part, with those of its groups and chosen parts. A class gives those that have defaults."""
    for name, field in _fields(part, prefix):
        if "prefix" in field.metadata:
            yield from walk(getattr(part, field.name), name, only_in_effect)
        elif hasattr(part, field.name):
            rules = _rules(part, field.name)
            if not only_in_effect or rules.used_if is None or rules.used_if(part):
                yield Entry(name, getattr(part, field.name), rules)
    if isinstance(part, RecipeSettings):
        for chosen in part.chosen:
            yield from walk(chosen, prefix, only_in_effect)


def flatten(part: Any, prefix: str = "") -> dict[str, Any]:
    """Every setting by its flat name."""
    return {name: value for name, value, _ in walk(part, prefix)}


def in_effect(part: Any) -> dict[str, Any]:
    """The same, without those settings that others leave no effect."""
    return {name: value for name, value, _ in walk(part, only_in_effect=True)}


def declared(config: Any) -> dict[str, Entry]:
    """The settings of a config or its class, and those of every part that it could choose. These are its flags."""
    holders = [config, *(value for _, _, value in _groups(config))]
    kinds = [kind for holder in holders if hasattr(holder, "catalogue") for kind in holder.catalogue()]
    entries: dict[str, Entry] = {}
    for part in (type(config) if isinstance(config, RecipeSettings) else config, *kinds):
        if any(isinstance(value, dataclasses.Field) for value in vars(part).values()):
            raise TypeError(f"{part.__name__} declares settings, so it needs @dataclasses.dataclass(frozen=True).")
        for entry in walk(part):
            entries.setdefault(entry.name, entry)
    return entries


def updated(part: _Part, values: Mapping[str, Any], prefix: str = "") -> _Part:
    """A copy with the values that `values` has under flat names. Other names are passed over."""
    if not isinstance(part, RecipeSettings):
        return dataclasses.replace(part, **_keywords(part, values, prefix))  # type: ignore[type-var]
    settings = object.__new__(type(part))
    settings._build(part.chosen, {**{name: getattr(part, name) for name in flatten(type(part))}, **values})
    return settings


def check(part: Any) -> None:
    """Refuses the first setting that breaks its rules."""
    for name, value, rules in walk(part):
        rules = declared(part)[name].rules if rules == Rules() else rules  # Another part may have declared it.
        if rules.choices and value not in rules.choices:
            raise ValueError(f"{name} must be one of {', '.join(rules.choices)}, not {value!r}.")
        for number in plain(value if isinstance(value, tuple) else (value,)):
            if isinstance(number, int | float) and not rules.allows(number):
                raise ValueError(f"{name} must be {rules.limits}, not {number}.")


def plain(value: Any) -> Any:
    """JSON gives lists and grid searches give NumPy's types, while settings have to be hashed and stored."""
    value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
    value = os.fspath(value) if isinstance(value, os.PathLike) else value
    return tuple(map(plain, value)) if isinstance(value, list | tuple) else value


def _fields(part: Any, prefix: str = "") -> Iterator[tuple[str, dataclasses.Field[Any]]]:
    """The settings and groups of a part or its class, each with its flat name, which for a group is its prefix."""
    prefix += getattr(part, "prefix", "")
    for field in dataclasses.fields(part):
        if "fixed" not in field.metadata:
            yield prefix + field.metadata.get("prefix", field.name), field


def _groups(part: Any, prefix: str = "") -> Iterator[tuple[str, str, Any]]:
    """The name, the prefix and the value of each group, at any depth."""
    for own_prefix, field in _fields(part, prefix):
        if "prefix" in field.metadata:
            yield field.name, own_prefix, getattr(part, field.name)
            yield from _groups(getattr(part, field.name), own_prefix)


def _keywords(part: Any, values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """The keywords that give a part, or its class, the flat `values`."""
    keywords = {}
    for name, field in _fields(part, prefix):
        if "prefix" in field.metadata:
            keywords[field.name] = updated(getattr(part, field.name), values, name)
        elif name in values:
            keywords[field.name] = plain(values[name])
    return keywords


def _changed(part: Any) -> dict[str, Any]:
    """The settings that differ from their defaults in the part's class, or in its chosen parts' classes."""
    defaults = flatten(type(part))
    for chosen in getattr(part, "chosen", ()):
        defaults = flatten(type(chosen)) | defaults
    return {name: value for name, value in flatten(part).items() if value != defaults.get(name)}


def _rules(part: Any, name: str) -> Rules:
    """Those of the nearest class that declared the field with `setting`."""
    for kind in (part if isinstance(part, type) else type(part)).__mro__:
        field = getattr(kind, "__dataclass_fields__", {}).get(name)
        if field and "rules" in field.metadata:
            return field.metadata["rules"]
    return Rules()
