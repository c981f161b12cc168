"""The settings of all of a recipe's parts side by side, as keywords, flags and workdirs have them."""

import abc
import dataclasses
import functools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, ClassVar, Self

from pgbm_jax.support import configs


class UnusedSettingsError(ValueError):
    """Settings were given that the model does not use."""

    def __init__(self, message: str, names: Iterable[str] = ()):
        super().__init__(message)
        self.names = set(names)


@dataclasses.dataclass(frozen=True, init=False, repr=False, eq=False)
class FlatSettings(abc.ABC):
    """A subclass declares only the settings that choose its parts, or that belong to none, and needs no decorator.

    Every setting and every group of the parts in `kinds` is a keyword, an attribute and a name for
    `dataclasses.replace`. `others` holds the values that were given, as (flat name, value) pairs.
    """

    prefix: ClassVar[str] = ""
    built_in: ClassVar[frozenset[str]]
    others: tuple[tuple[str, Any], ...] = configs.fixed(())

    @classmethod
    @abc.abstractmethod
    def kinds(cls) -> Iterable[type]:
        """The class of every part that can be chosen. Where two declare one name, the first counts."""

    @abc.abstractmethod
    def parts(self) -> Iterable[Any]:
        """The chosen parts, each made by `configs.part_from`."""

    def preferred(self) -> Iterable[type]:
        """Those of `kinds` whose defaults and rules count first, given this one's own choices."""
        return ()

    def defaults(self) -> Mapping[str, Any]:
        """Values that take the place of the parts' own defaults, given this one's own choices."""
        return {}

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(cls, frozen=True, init=False, repr=False, eq=False, kw_only=True)  # type: ignore[call-overload]
        cls.built_in = frozenset(_declared(cls, *cls.kinds()))

    def __init__(self, *, others: Iterable[tuple[str, Any]] = (), **keywords: Any):
        declared, groups = _declared(type(self), *self.kinds()), _groups(type(self), *self.kinds())
        values = dict(others)
        for name in [name for name in groups if name in keywords]:
            values |= configs.flatten(keywords.pop(name), groups[name][0])
        if unknown := [name for name in keywords if self.prefix + name not in declared]:
            raise TypeError(f"{type(self).__name__} has no setting {', '.join(unknown)}.")
        values |= {self.prefix + name: value for name, value in keywords.items()}
        values = {name: configs.plain(value) for name, value in values.items()}
        own = configs.changes(type(self), values)
        taken = configs.flatten(type(self))
        vars(self).update(own, others=tuple(sorted(pair for pair in values.items() if pair[0] not in taken)))

    def __getattr__(self, name: str) -> Any:
        if "others" in vars(self):  # Not so while it is being unpickled.
            if group := _groups(type(self), *self.kinds()).get(name):
                return configs.updated(group[1], configs.flatten(self), group[0])
            if self.prefix + name in (values := configs.flatten(self)):
                return values[self.prefix + name]
        raise AttributeError(f"{type(self).__name__} has no setting {name}.")

    def __getstate__(self) -> dict[str, Any]:
        """Defaults too, since they may change."""
        return {"others": tuple(configs.flatten(self).items())}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A pickle is read as keywords, so it opens after a setting has been added or has moved to another part."""
        FlatSettings.__init__(self, **state)

    def __repr__(self) -> str:
        keywords = (f"{name.removeprefix(self.prefix)}={value!r}" for name, value in self._changed())
        return f"{type(self).__name__}({', '.join(keywords)})"

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self._changed() == other._changed()

    def __hash__(self) -> int:
        return hash(self._changed())

    def _changed(self) -> tuple[tuple[str, Any], ...]:
        """The settings that differ from their defaults. A part that joins a catalogue leaves these as they are."""
        defaults = {name: entry.value for name, entry in _declared(type(self), *self.kinds()).items()}
        defaults.update(self.defaults())
        return tuple((name, value) for name, value, _ in configs.walk(self) if value != defaults[name])

    def used(self) -> set[str]:
        """The flat names of the settings that have an effect, given the chosen parts and their other settings."""
        return set().union(configs.used(self), *map(configs.used, self.parts()))

    def unused(self) -> set[str]:
        """The flat names of all other settings."""
        return configs.flatten(self).keys() - self.used()

    def without_effect(self, given: Mapping[str, Any]) -> list[str]:
        """The flat names in `given` that would have no effect on this model."""
        unused = self.unused()
        return [name for name in given if name in unused]

    def is_record(self, given: Mapping[str, Any]) -> bool:
        """Whether these are the settings that a run recorded. It names all, but for those that were added since."""
        return 2 * len(given.keys() & self.built_in) > len(self.built_in)

    def refuse_unused(
        self, given: Mapping[str, Any], dashes: str = "--", presets: Mapping[str, Self] | None = None
    ) -> None:
        """Refuses the settings in `given` that would have no effect, and names the choices under which they have one.

        Those choices are the other parts in the catalogues, and the `presets`.
        """
        if self.is_record(given) or not (names := self.without_effect(given)):
            return
        choices = {name: rules.choices for name, _, rules in configs.walk(type(self)) if rules.choices}
        others = {name: {one: configs.updated(self, {name: one}) for one in own} for name, own in choices.items()}
        model = " ".join(f"{dashes}{name}={getattr(self, name)}" for name in choices if name in self.used())
        lines = []
        for name in names:
            having = [
                f"{dashes}{choice}={', '.join(found)}"
                for choice, own in {"preset": presets or {}, **others}.items()
                if (found := [one for one, other in own.items() if not other.without_effect({name: given[name]})])
            ]
            context = "" if self.without_effect({name: given[name]}) and having else " beside its other settings"
            remedy = f", or choose one that does: {'; '.join(having)}" if having and not context else ""
            lines.append(f"The model ({model}) does not use {dashes}{name}{context}. Leave it out{remedy}.")
        raise UnusedSettingsError("\n".join(lines), names)

    def stored(self) -> dict[str, Any]:
        """What a workdir keeps. Parts that a user added count only if chosen, so a run resumes without the others."""
        kept = self.built_in.union(*map(configs.flatten, self.parts()))
        return {name: value for name, value in configs.flatten(self).items() if name in kept}

    @classmethod
    def restored(cls, stored: Mapping[str, Any]) -> Self:
        """The settings that were `stored`. Their parts must be in the catalogues."""
        settings = configs.updated(cls(), stored)
        try:
            configs.check(settings)
        except ValueError as error:
            advice = "If it has a part of your own, add that to its catalogue first."
            raise ValueError(f"The stored model cannot be opened: {error} {advice}") from error
        return settings


@configs.walk.register
def _walk(settings: FlatSettings, prefix: str = "") -> Iterator[configs.Entry]:
    own = {entry.name: entry.value for entry in configs.walk.dispatch(object)(settings)}
    values = {**settings.defaults(), **dict(settings.others), **own}
    declared = _declared(type(settings), *settings.kinds()) | _declared(type(settings), *settings.preferred())
    for name, default, rules in declared.values():
        yield configs.Entry(prefix + name, values.get(name, default), rules)


@configs.changes.register
def _changes(settings: FlatSettings, values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    names = [name for name in _declared(type(settings), *settings.kinds()) if prefix + name in values]
    return {name.removeprefix(settings.prefix): values[prefix + name] for name in names}


@functools.cache
def _declared(*kinds: type) -> dict[str, configs.Entry]:
    """Every setting of these classes, with its default."""
    declared: dict[str, configs.Entry] = {}
    for kind in kinds:
        if any(isinstance(value, dataclasses.Field) for value in vars(kind).values()):
            raise TypeError(f"{kind.__name__} declares settings, so it needs @dataclasses.dataclass(frozen=True).")
        for entry in configs.walk(kind):
            declared.setdefault(entry.name, entry)
    return declared


@functools.cache
def _groups(*kinds: type) -> dict[str, tuple[str, Any]]:
    """The prefix and the default of every group of these classes, by the name of its field."""
    groups: dict[str, tuple[str, Any]] = {}
    for kind in kinds:
        for prefix, field in configs.fields(kind):
            if configs.is_group(field):
                groups.setdefault(field.name, (prefix, field.default))
    return groups
