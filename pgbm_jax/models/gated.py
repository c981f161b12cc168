"""Gated machines. Their blocks are "v", the switches "z", "h0", "h1", ... for the components, and the label "y".

Component 0 is the task-relevant one. Its parameters are under "component0", shaped like an RBM's.
"""

from collections.abc import Callable, Sequence

from pgbm_jax.energy import Block, Gaussian, Switch, Term, Unit, View, bias, compose, conv, dense, gate
from pgbm_jax.models.rbms import _BINARY, _detectors, _input_terms, _label_terms


def pgbm(inputs: int, hidden: Sequence[int], *, visible: Unit = _BINARY, dtype: str = "float32") -> Term:
    """The point-wise gated Boltzmann machine: E(v, z, h) = sum_r E_r(z^r * v, h^r), with one switch for each input.

    `hidden` has the size of each component. One of size 0 keeps only its biases, and so models independent inputs.
    Gaussian inputs add a precision for each component, and a bias on the switches.
    """
    v, z = Block("v", visible, (inputs,)), Block("z", Switch(len(hidden)), (inputs,))
    groups = [Block(f"h{r}", _BINARY, (size,)) if size else None for r, size in enumerate(hidden)]
    components = _components(v, z, groups, lambda seen, h: dense(seen, h, dtype=dtype))
    # Gaussian components differ in their normalisers by far more than binary ones, and the bias makes up for it.
    return compose(**components, **({"switch_bias": bias(z)} if isinstance(visible, Gaussian) else {}))


def supervised_pgbm(
    inputs: int, hidden: Sequence[int], classes: int, *, visible: Unit = _BINARY, dtype: str = "float32"
) -> Term:
    """A PGBM whose relevant units also model the label: it adds -h0'Uy - d'y.

    Trained on evidence in which only some labels are known, it is the semi-supervised PGBM.
    """
    features = pgbm(inputs, hidden, visible=visible, dtype=dtype)
    return compose(features=features, label=_label_terms(features.block("h0"), classes))


def convolutional_pgbm(
    channels: int, filters: Sequence[int], size: int, pool: int = 1, *, visible: Unit = _BINARY, dtype: str = "float32"
) -> Term:
    """A PGBM on maps [height, width, channels], with one switch for all channels of a position.

    The switches have a bias, which decides them where a map is empty.
    """
    v, z = Block("v", visible, (None, None, channels)), Block("z", Switch(len(filters)), (None, None))
    groups = [Block(f"h{r}", _detectors(pool), (None, None, n)) if n else None for r, n in enumerate(filters)]
    components = _components(v, z, groups, lambda seen, h: conv(seen, h, size, dtype=dtype))
    return compose(**components, switch_bias=bias(z))


def implicit_mixture(inputs: int, hidden: Sequence[int], *, visible: Unit = _BINARY, dtype: str = "float32") -> Term:
    """A mixture of RBMs (imRBM): one switch hands the whole input to a component, and silences the others' units."""
    v, z = Block("v", visible, (inputs,)), Block("z", Switch(len(hidden)))

    def component(r: int) -> Term:
        seen, h = gate(v, z, r), Block(f"h{r}", _BINARY, (hidden[r],))
        return compose(**_input_terms(seen), weights=dense(seen, h, dtype=dtype), hidden_bias=bias(gate(h, z, r)))

    return compose(**{f"component{r}": component(r) for r in range(len(hidden))})


def _components(
    v: Block, z: Block, groups: Sequence[Block | None], couple: Callable[[View, Block], Term]
) -> dict[str, Term]:
    def component(seen: View, h: Block | None) -> Term:
        hidden_terms = {"weights": couple(seen, h), "hidden_bias": bias(h)} if h else {}
        return compose(**_input_terms(seen), **hidden_terms)

    return {f"component{r}": component(gate(v, z, r), h) for r, h in enumerate(groups)}
