"""Which blocks share a term, and so which units may be updated together."""

import itertools
from collections.abc import Callable, Collection, Sequence

from pgbm_jax.energy.chromatic.colouring import Colouring
from pgbm_jax.energy.terms import Term

Order = Sequence[Sequence[str]]
"""Groups of block names. A sweep updates one group after another."""


class Colour(tuple[str, ...]):
    """A group that names one block, and stands for only one colour of its units."""

    colour: int

    def __repr__(self) -> str:
        return f"<colour {self.colour} of {self[0]!r}>"


def by_colour(whole: Order, colouring: Callable[[str], Colouring | None]) -> list[tuple[str, ...]]:
    """The same groups, with each block of several colours taken out into a group for each."""
    split: list[tuple[str, ...]] = []
    for group in whole:
        if isinstance(group, Colour):
            split.append(group)
            continue
        counts = {name: found.count for name in group if (found := colouring(name))}
        if plain := tuple(name for name in group if name not in counts):
            split.append(plain)
        for name, count in counts.items():
            for colour in range(count):
                part = Colour((name,))
                part.colour = colour
                split.append(part)
    return split


def coupled_pair(model: Term, names: Collection[str]) -> list[str] | None:
    """Two of the named blocks that share a term, if any do."""
    for _, leaf in model.leaves():
        if len(shared := [block.name for block in leaf.blocks if block.name in names]) > 1:
            return shared[:2]
    return None


def groups(model: Term, names: Collection[str], order: Order | None = None) -> list[tuple[str, ...]]:
    """The named blocks as independent groups: in the given order, or else from the last to appear to the first."""
    if order is None:
        return _coloured(model, names)[::-1]
    for group in order:
        for name in group:
            model.block(name)
        if pair := coupled_pair(model, group):
            raise ValueError(f"Blocks {pair[0]!r} and {pair[1]!r} share a term, so they cannot be updated together.")
    if missing := set(names).difference(itertools.chain(*order)):
        raise ValueError(f"The update order leaves out {', '.join(sorted(missing))}.")
    return [kept for group in order if (kept := tuple(name for name in group if name in names))]


def _coloured(model: Term, names: Collection[str]) -> list[tuple[str, ...]]:
    # The whole model is coloured, so that the order of two blocks does not depend on what else is observed.
    colours: list[list[str]] = []
    for block in model.blocks:
        fitting = next((colour for colour in colours if not coupled_pair(model, [*colour, block.name])), None)
        if fitting is None:
            colours.append([block.name])
        else:
            fitting.append(block.name)
    kept = [group for colour in colours if (group := tuple(name for name in colour if name in names))]
    return [tuple(itertools.chain(*kept))] if kept and not coupled_pair(model, names) else kept
