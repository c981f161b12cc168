"""Features from a `CDBN` of one Gaussian convolutional RBM, which is trained on crops of the photographs."""

import dataclasses
import math
from pathlib import Path

import jax
import numpy as np
from jax import Array
from numpy.random import Generator
from PIL import Image

from pgbm_jax import models
from pgbm_jax.energy import Gaussian, Term
from pgbm_jax.energy.terms import Params
from pgbm_jax.learning import Stages
from pgbm_jax.learning.training_stage import TrainingStage
from pgbm_jax.localisation.features import MAP_SIDE, Examples, View
from pgbm_jax.networks import CDBN, CPGDN, Layer
from pgbm_jax.support.configs import setting
from pgbm_jax.support.progress import counted
from pgbm_jax.vision import preprocessing

# Edge filters need only small crops, so the first layer costs the same for any number and size of photographs.
_CROPS = 2000
_CROP_SIDE = 24
_IMAGES_CROPPED = 300
_FILTERS_PER_CROP_SIDE = 3  # Larger filters get larger crops, so that most positions lie clear of the border.
# With this, the default 1,000 updates turn noise into edge filters.
_TRAINING = TrainingStage(batch_size=20, learning_rate=0.01, weight_decay=1e-3)
_WEIGHT_SCALE = 5.0  # Enlarges the random start, so that the filters differ from the first update on.

_ZOOMS = (1.0, 1.5)  # The larger one finds small objects.
_ZOOMS_TO_PICK_FROM = (1.0, 1.22, 1.5)  # In equal ratios, since a template fits only near its own size.
_CONFIDENT = 0.75  # Midway between an undecided switch and a certain one.


@dataclasses.dataclass(frozen=True, kw_only=True)
class CdbnFeatures:
    """The pooled maps of the CPGDN's first layer, whose parameters are stored under "first"."""

    # Pooled probabilities are nearly all close to zero. Their fourth root is close enough to Gaussian.
    power = 0.25
    side: int = setting(144, "The longer side of an image, in pixels.", least=16, most=2048)
    pretrain_filters: int = setting(24, "Filters of the first layer.", least=1, most=1024)
    pretrain_filter_size: int = setting(7, "The side of those filters.", least=1, most=64)
    pretrain_pool: int = setting(6, "The side of the first layer's pools.", least=1, most=16)
    pretrain_epochs: int = setting(10, "Passes of the first layer over 2,000 crops, and of each class's own layer.")
    active_pools: float = setting(0.144, "The first layer's wanted activation, for each pool.", positive=True, below=1)
    binary: bool = setting(False, "For cdbn: the gate has binary inputs, which are the pooled maps as they are.")
    pick_zoom: bool = setting(False, "For cdbn: take the zoom at which the gate claims the most cells, not their mean.")

    def map_shape(self) -> tuple[int, ...]:
        """The shape of one example."""
        cells = math.ceil(self.side / self.pretrain_pool)
        return cells, cells, self.pretrain_filters

    def below(self, params: Params) -> CDBN:
        """The layers below the gate."""
        return CDBN([(self._energy(), params["first"])])

    def fit(self, key: Array, rng: Generator, paths: list[Path], stages: Stages) -> tuple[Params, Examples]:
        """The parameters of `below`, and the gate's examples."""
        layer = self._layer(jax.random.fold_in(key, 0))
        below = CDBN.fit(key, [layer], *self._crops(rng, paths), stages=stages)
        rows = []
        for path in counted(paths, "first-layer maps"):
            pooled, present = _on_square(below, preprocessing.prepare(path, self.side), self.side)
            rows.append((pooled.astype(np.float16), present))
        maps, masks = zip(*rows, strict=True)
        examples = Examples(np.stack(maps), np.stack(masks), self.binary)
        return {"first": below.layers[0].params}, examples

    def switch_map(self, network: CPGDN, view: View) -> np.ndarray:
        """Multi-scale inference: the mean over an image pyramid, or the level with the most relevant cells."""
        zooms = _ZOOMS_TO_PICK_FROM if self.pick_zoom else _ZOOMS
        maps = np.stack([self._map_at(network, view.image, round(zoom * self.side)) for zoom in zooms])
        if not self.pick_zoom:
            return maps.mean(0)
        relevant_cells = (maps - _CONFIDENT).clip(0).sum((1, 2)) * np.square(zooms)
        return maps[relevant_cells.argmax()]

    def _energy(self) -> Term:
        sizes = (self.pretrain_filters, self.pretrain_filter_size, self.pretrain_pool)
        return models.convolutional_rbm(1, *sizes, visible=Gaussian())

    def _layer(self, key: Array) -> Layer:
        model = self._energy()
        start = model.init(key)
        start["weights"] *= _WEIGHT_SCALE
        start["hidden_bias"] += math.log(self.active_pools / self.pretrain_pool**2)
        training = dataclasses.replace(_TRAINING, epochs=self.pretrain_epochs)
        return Layer(model, training=training, activity=self.active_pools, start=start, name="first")

    def _crops(self, rng: Generator, paths: list[Path]) -> tuple[np.ndarray, np.ndarray]:
        maps = [preprocessing.prepare(paths[at], self.side) for at in rng.permutation(len(paths))[:_IMAGES_CROPPED]]
        side = max(_CROP_SIDE, _FILTERS_PER_CROP_SIDE * self.pretrain_filter_size)
        return preprocessing.pad(preprocessing.crops(rng, maps, _CROPS, side), (side, side))

    def _map_at(self, network: CPGDN, image: Image.Image, side: int) -> np.ndarray:
        prepared = preprocessing.prepare(image, side)
        switches, present = _on_square(network, prepared, side)
        height, width = (length / self.pretrain_pool for length in prepared.shape[:2])
        return preprocessing.resized(preprocessing.unpad(switches, present), (MAP_SIDE, MAP_SIDE), (width, height))


def _on_square(network: CDBN | CPGDN, prepared: np.ndarray, side: int) -> list[np.ndarray]:
    """The network's output for one map, and its mask. Padding to a square lets one compiled shape serve."""
    return [part[0] for part in network.transform(*preprocessing.pad([prepared], (side, side)), chunk_size=1)]
