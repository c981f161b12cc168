"""The pooled maps of a convolutional RBM, which is trained on the photographs themselves."""

import dataclasses
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from jax import Array
from numpy.random import Generator
from PIL import Image

from pgbm_jax import learning, models
from pgbm_jax.data.images import as_image
from pgbm_jax.energy import Evidence, Gaussian, Term
from pgbm_jax.energy.terms import Params
from pgbm_jax.learning import Stages
from pgbm_jax.learning.optimisers import cosine_adam
from pgbm_jax.localisation.features import MAP_SIDE, Examples, Features, Fitted, apply
from pgbm_jax.localisation.training import Training
from pgbm_jax.networks import CDBN, CPGDN
from pgbm_jax.support.configs import same_as, setting
from pgbm_jax.vision import preprocessing
from pgbm_jax.vision.collages import Placement, collage

_CROPS = 2000
_CROP_SIDE = 24
_IMAGES_CROPPED = 300
_CROPS_AT_ONCE = 20
_FIRST_WEIGHT_SCALE = 5.0
_ZOOMS = (1.0, 1.5)
_ZOOMS_TO_PICK_FROM = (1.0, 1.22, 1.5)
_CLAIMED = 0.75


@dataclasses.dataclass(frozen=True, kw_only=True)
class CdbnFeatures(Features):
    """Its parameters are under "first"."""

    # Pooled probabilities are nearly all close to zero. Their fourth root is close enough to Gaussian.
    power = 0.25
    side: int = setting(144, "The longer side of an image, in pixels.", least=16, below=2049)
    pretrain_filters: int = setting(32, "Filters of the first layer.", least=1, below=1025)
    pretrain_filter_size: int = setting(7, "Their side.", least=1, below=65)
    pretrain_pool: int = setting(6, "The side of the first layer's pools.", least=1, below=17)
    pretrain_epochs: int = setting(10, "Passes of the first layer over 2,000 crops, and of each class's own layer.")
    active_pools: float = setting(0.144, "The first layer's wanted activation, for each pool.", positive=True, below=1)
    binary: bool = setting(False, "For cdbn: the gate has binary inputs, which are the pooled maps as they are.")
    pick_zoom: bool = setting(False, "For cdbn: take the zoom at which the gate claims the most cells, not their mean.")
    examples: int = same_as(Training, "examples")
    collages: bool = setting(True, "For cdbn: lay each example on clutter, at a random place and size.")
    continued_share: float = setting(0.6, "The share of collages whose clutter is the image's margins.", below=1.001)

    @property
    def idle(self) -> tuple[str, ...]:
        return () if self.collages else ("continued_share",)

    @property
    def uses_backgrounds(self) -> bool:
        return self.collages and self.continued_share < 1

    def map_shape(self) -> tuple[int, ...]:
        cells = math.ceil(self.side / self.pretrain_pool)
        return cells, cells, self.pretrain_filters

    def below(self, params: Params) -> CDBN:
        return CDBN([(self._energy(), params["first"])])

    def fit(self, key: Array, rng: Generator, paths: list[Path], backgrounds: Sequence[Path], stages: Stages) -> Fitted:
        params = {"first": self._train(key, rng, paths, stages)}
        below = self.below(params)
        clutter = [as_image(path).convert("L").resize((self.side, self.side)) for path in backgrounds]
        rows = []
        for source, photograph in enumerate(self.read_all(paths, "first-layer maps")):
            for view, placement in self._views(rng, photograph.convert("L"), clutter, len(paths)):
                pooled, present = _on_square(below, preprocessing.prepare(view, self.side), self.side)
                rows.append((pooled.astype(np.float16), present, source, placement))
        maps, masks, sources, placements = zip(*rows, strict=True)
        cell_share = self.pretrain_pool / self.side
        return params, Examples(np.stack(maps), np.stack(masks), np.array(sources), placements, cell_share, self.binary)

    def switch_map(self, network: CPGDN, view: Image.Image) -> np.ndarray:
        zooms = _ZOOMS_TO_PICK_FROM if self.pick_zoom else _ZOOMS
        maps = np.stack([self._map_at(network, view, round(zoom * self.side)) for zoom in zooms])
        if not self.pick_zoom:
            return maps.mean(0)
        claimed = (maps - _CLAIMED).clip(0).sum((1, 2)) * np.square(zooms)
        return maps[claimed.argmax()]

    def _energy(self) -> Term:
        sizes = (self.pretrain_filters, self.pretrain_filter_size, self.pretrain_pool)
        return models.convolutional_rbm(1, *sizes, visible=Gaussian())

    def _train(self, key: Array, rng: Generator, paths: list[Path], stages: Stages) -> Params:
        maps = [preprocessing.prepare(paths[at], self.side) for at in rng.permutation(len(paths))[:_IMAGES_CROPPED]]
        side = max(_CROP_SIDE, 3 * self.pretrain_filter_size)
        crops, present = preprocessing.pad(preprocessing.crops(rng, maps, _CROPS, side), (side, side))
        model = self._energy()
        target = self.active_pools / self.pretrain_pool**2
        params = model.init(key)
        params["weights"] *= _FIRST_WEIGHT_SCALE
        params["hidden_bias"] += math.log(target)
        return learning.train(
            key,
            learning.Contrastive(model, sparsity=learning.Sparsity(("h",), target, gain=20.0)),
            cosine_adam(model, rate=0.01, decay=1e-3, steps=self.pretrain_epochs * _CROPS // _CROPS_AT_ONCE),
            params,
            Evidence({"v": crops}, present=present),
            epochs=self.pretrain_epochs,
            batch_size=_CROPS_AT_ONCE,
            monitor=stages.monitor("first", self.pretrain_epochs),
        )

    def _views(self, rng: Generator, photograph: Image.Image, clutter: list, photographs: int) -> list:
        """One photograph's examples, each with its placement."""
        if not self.collages:
            return [(photograph, Placement(0, 0, *(length / max(photograph.size) for length in photograph.size)))]
        photograph.thumbnail((4 * self.side, 4 * self.side))
        copies = max(1, math.ceil(self.examples / photographs))
        return [collage(rng, photograph, clutter, self.side, self.continued_share) for _ in range(copies)]

    def _map_at(self, network: CPGDN, image: Image.Image, side: int) -> np.ndarray:
        prepared = preprocessing.prepare(image, side)
        switches, present = _on_square(network, prepared, side)
        height, width = (length / self.pretrain_pool for length in prepared.shape[:2])
        return preprocessing.resized(preprocessing.unpad(switches, present), (MAP_SIDE, MAP_SIDE), (width, height))


def _on_square(network: CDBN | CPGDN, prepared: np.ndarray, side: int) -> list[np.ndarray]:
    return [np.asarray(part)[0] for part in apply(network, *preprocessing.pad([prepared], (side, side)))]
