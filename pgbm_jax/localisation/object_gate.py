"""The gate for unrelated photographs: a PGBM on a backbone's tokens, which learns by self-training.

Given the tokens, its switches are a fully connected conditional random field, or dense CRF, with mean-field inference
(Krähenbühl and Koltun, 2011). Only a unary term is learned, by logistic regression on pseudo-labels. With tokens v,
switches z, each image's own centres g and attention a, the energy is

    E = - sum_n z0_n (w'v_n + s + a_n) + adaptation / 2 * sum_r (|g_r|^2 + sum_n zr_n |v_n - g_r|^2)
        - coupling * sum_{n<m} k(v_n, v_m) [z_n = z_m]
"""

import dataclasses
import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from PIL import Image

from pgbm_jax import learning, models
from pgbm_jax.data.caltech import Classes, flattened
from pgbm_jax.data.images import read_image
from pgbm_jax.energy import Term, conditional
from pgbm_jax.energy.terms import Params
from pgbm_jax.inference import mean_field
from pgbm_jax.localisation.features import MAP_SIDE, View, check_examples
from pgbm_jax.localisation.objects import Found, found_in, likeliest_box
from pgbm_jax.localisation.pixels import PixelSwitches, guided
from pgbm_jax.localisation.training import RepeatingStage
from pgbm_jax.networks import CPGDN
from pgbm_jax.support.configs import setting
from pgbm_jax.support.progress import counted
from pgbm_jax.vision import preprocessing
from pgbm_jax.vision.tokens import Backbone, Tokens

_UNTRAINED_BOOST = 2.0  # Until the shared components are learned, the other terms have to decide alone.


@dataclasses.dataclass(frozen=True, kw_only=True)
class ObjectGate(RepeatingStage):
    """Its parameters are the "shared" ones of `models.scene_pgbm`, or None before training.

    Each round of self-training (Yarowsky, 1995) starts from new weights, since a model that has memorised its
    pseudo-labels would only repeat them.
    """

    epochs: int = 5
    batch_size: int = 10
    learning_rate: float = 0.02
    weight_decay: float = 0.05
    examples: int = 500
    rounds: int = setting(3, "For objects: rounds of self-training, each on the switches of the one before.", least=1)
    attention_weight: float = setting(1.0, "For objects: how far the switches follow the class token's attention.")
    adaptation: float = setting(3.0, "For objects: the weight of the components that each image has of its own.")
    patch_coupling: float = setting(1.5, "For objects: how strongly the switches of like patches agree.")
    object_bias: float = setting(0.2, "For objects: raise it for larger masks.", least=-math.inf)
    sweeps: int = setting(5, "Mean-field sweeps.", least=1)

    def switch_map(self, shared: Params, tokens: Tokens) -> np.ndarray:
        """The probability that each patch is relevant."""
        return np.asarray(self._infer(shared, tokens.patches, tokens.attention))

    def fit(self, key: Array, patches: np.ndarray, switches: np.ndarray, monitor: learning.Monitor) -> Params:
        """Logistic regression from `normalised` tokens to these soft labels [images, rows, columns]."""
        model = models.scene_pgbm(patches.shape[-1], adaptation=0, coupling=0)
        data = self.repeated({"v": patches, "z": np.stack([switches, 1 - switches], -1)})
        objective = learning.SwitchGuidance(model, learning.MeanField(1))
        return self.train(key, objective, model.init(key), data, model, monitor=monitor)["shared"]

    def descent(self, model: Term | None, rows: int) -> optax.GradientTransformation:
        """The regression's weights are a bias of the energy, which the usual decay would pass over."""
        decay = optax.add_decayed_weights(self.weight_decay, {"shared": {"weights": True, "switch_bias": False}})
        return optax.chain(decay, self.update_rule(model, rows))

    def _energy(self, shared: Params, channels: int) -> tuple[Term, Params]:
        boost = _UNTRAINED_BOOST if shared is None else 1
        scene = models.scene_pgbm(channels, adaptation=boost * self.adaptation, coupling=boost * self.patch_coupling)
        model = guided(scene, boost * self.attention_weight)
        params = model.init(jax.random.key(0))
        if shared is not None:
            params["model"]["shared"] = {**shared, "switch_bias": shared["switch_bias"].at[0].add(self.object_bias)}
        return model, params

    @functools.partial(jax.jit, static_argnums=0)
    def _infer(self, shared: Params, patches: Array, attention: Array) -> Array:
        model, params = self._energy(shared, patches.shape[-1])
        attention = attention.astype(float)[..., None]
        given = {"v": normalised(patches), "guide": (attention - 1) / (attention + 1)}
        centres = {block.name: jnp.zeros(block.fixed_shape) for block in model.blocks if not block.map_rank}

        def sweep(_: int, state: tuple[Array, dict[str, Array]]) -> tuple[Array, dict[str, Array]]:
            switches = mean_field(model, params, given | state[1], sweeps=1, start={"z": state[0]})["z"]
            # EM: the centres get point estimates. Their posterior variance would count against every small object.
            return switches, {name: conditional(model, params, given | {"z": switches}, name).mean for name in centres}

        return jax.lax.fori_loop(0, self.sweeps, sweep, (jnp.full((*patches.shape[:2], 2), 0.5), centres))[0][..., 0]


@dataclasses.dataclass(frozen=True)
class ObjectRecipe:
    """A localiser for unrelated photographs, with the methods of `Recipe`. Its box is that of the best object."""

    params: Params
    backbone: Backbone
    gate: ObjectGate
    pixels: PixelSwitches

    def check(self, classes: Classes) -> None:
        """Refuses more examples than fit in memory."""
        check_examples(self.gate.examples, sum(map(len, classes.values())), self.backbone.check())

    def fit(self, seed: int, classes: Classes, stages: learning.Stages) -> Params:
        """Each round's pseudo-labels are the switches of the pixels' CRF, averaged over each patch."""
        paths = flattened(classes)[0]
        tokens = list(self.backbone.file_tokens(paths))
        patches = np.stack([np.asarray(normalised(own.patches), np.float16) for own in tokens])
        tokens = [own._replace(patches=scaled) for own, scaled in zip(tokens, patches, strict=True)]
        thumbnails = [self.pixels.thumbnail(read_image(path)) for path in paths]
        key = jax.random.key(seed)
        shared = None
        for at in range(self.gate.rounds):
            labels = []
            for own, thumbnail in zip(counted(tokens, f"switches-{at + 1}"), thumbnails, strict=True):
                refined = Image.fromarray(self.pixels.rough(thumbnail, self.gate.switch_map(shared, own)))
                labels.append(np.asarray(refined.resize(patches.shape[1:3], Image.Resampling.BOX)))
            monitor = stages.monitor(f"gate-{at + 1}", self.gate.epochs)
            shared = self.gate.fit(jax.random.fold_in(key, at), patches, np.stack(labels), monitor)
        return {"gate": shared}

    @property
    def network(self) -> CPGDN:
        raise ValueError("The gate for objects is no CPGDN. Train with --preset=dinov2 for one.")

    def switch_map(self, view: View) -> np.ndarray:
        return preprocessing.resized(self.gate.switch_map(self.params["gate"], view.tokens), (MAP_SIDE, MAP_SIDE))

    def box_from_map(self, switch_map: np.ndarray, size: tuple[int, int]) -> np.ndarray:
        return likeliest_box(switch_map, size)

    def box(self, view: View) -> np.ndarray:
        return self.find(view).box

    crop = box

    def find(self, view: View) -> Found:
        switches = self.gate.switch_map(self.params["gate"], view.tokens)
        return found_in(view.image.size, self.pixels.sharp(view.image, switches), switches)


def normalised(patches: Array | np.ndarray) -> Array:
    """Tokens with a mean square of 1."""
    patches = jnp.asarray(patches, float)
    return patches * jax.lax.rsqrt((patches**2).mean(-1, keepdims=True) + 1e-12)
