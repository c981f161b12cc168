"""Everything that decides how a localiser is trained. Each setting is also a flag of pgbm-localize."""

import dataclasses

from pgbm_jax._settings import setting
from pgbm_jax.networks.dinov2 import DEFAULT_BACKBONE


@dataclasses.dataclass(frozen=True, kw_only=True)
class LocaliserSettings:
    """The defaults suit one class of objects, on the features of a convolutional RBM."""

    features: str = setting("cdbn", "What the gate reads: a learned layer, or DINOv2.", choices=("cdbn", "dinov2"))
    backbone: str = setting(DEFAULT_BACKBONE, "For dinov2: a name on Hugging Face, or a folder.")
    seed: int = setting(0, "Decides the training images, the starting weights and every sample.", below=2**32)

    side: int = setting(144, "The longer side of an image, in pixels.", least=16, below=2049)
    pretrain_filters: int = setting(32, "Filters of the first layer.", least=1, below=1025)
    pretrain_filter_size: int = setting(7, "Their side.", least=1, below=65)
    pretrain_pool: int = setting(6, "The side of the first layer's pools.", least=1, below=17)
    pretrain_epochs: int = setting(10, "Passes of the first layer over 2,000 crops, and of each class's own layer.")

    channels: int = setting(192, "The most principal components of the features that the gate reads.", least=1)
    whitening: float = setting(0.5, "How far their variances are evened out, from 0 to 1.", below=1.001)
    filters: tuple[int, ...] = setting((32, 32), "Filters of the relevant and the irrelevant component.", least=1)
    filter_size: int = setting(5, "Their side.", least=1, below=65)
    pool: int = setting(1, "The side of the gated layer's pools.", least=1, below=17)
    sweeps: int = setting(1, "Mean-field sweeps.", least=1)
    start: str = setting(
        "random", "The gate's first filters: random, or chosen from each class's own.", choices=("random", "selection")
    )
    sparsity_target: float = setting(0.05, "The hidden units' first, and wanted, activation.", positive=True, below=1)

    examples: int = setting(1800, "The least number of examples in an epoch. Images are repeated to reach it.")
    collages: bool = setting(True, "For cdbn: lay each example on clutter, at a random place and size.")
    continued_share: float = setting(0.6, "The share of collages whose clutter is the image's margins.", below=1.001)
    epochs: int = setting(2, "Passes of the gate over the examples, in each round.")
    rounds: int = setting(3, "Rounds of training. Later ones take their hints from the one before.", least=1)
    batch_size: int = setting(8, "Examples for each update.", least=1)
    learning_rate: float = setting(5e-3, "Adam's starting rate, which falls to zero as a cosine.", positive=True)
    weight_decay: float = setting(1e-4, "Decay of the weights.")
    generative_weight: float = setting(0.0, "The weight of the contrastive loss.")
    guidance_weight: float = setting(1.0, "The weight of the loss on hinted switches. At 0 there are no hints.")
    centre: float = setting(0.5, "The first hint: an ellipse with this share of each side is object.", positive=True)
    border: float = setting(0.95, "The first hint: what lies outside this share of each side is clutter.")
    object_share: float = setting(0.14, "Later hints: this share of each image is object.", positive=True, below=1)
    clutter_share: float = setting(0.3, "Later hints: this share of each image is clutter.", below=1)

    smoothing: float = setting(0.02, "The blur of the switch map, as a share of the sides.")
    box_rule: str = setting(
        "percentile", "Percentiles of row and column sums, or the heaviest blobs.", choices=("percentile", "blob")
    )
    box_threshold: float = setting(0.25, "The box ignores switches below this share of the highest.", below=1)
    box_tail: float = setting(0.1, "The percentile rule's lower percentile, as a share.", below=0.5)
    box_scale: float = setting(1.44, "The percentile rule then stretches the box by this factor.", positive=True)
