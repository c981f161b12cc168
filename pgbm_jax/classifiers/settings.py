"""Everything that decides how a classifier is trained. Each setting is also a flag of pgbm-digits."""

import dataclasses

from pgbm_jax._settings import group, setting
from pgbm_jax.hardware import PRECISIONS

MODELS = (
    "rbm",
    "rbm-fs",
    "imrbm",
    "discrbm",
    "pgbm",
    "supervised-pgbm",
    "semi-supervised-pgbm",
    "pgbm-dn1",
    "conv-pgbm",
    "cnn",
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Training:
    """How one energy is trained."""

    epochs: int = setting(16, "Passes over the training rows.")
    batch_size: int = setting(100, "Rows for each update.", least=1)
    learning_rate: float = setting(0.05, "The starting rate.", positive=True)
    optimiser: str = setting("momentum", "Momentum of 0.9, or Adam.", choices=("momentum", "adam"))
    schedule: str = setting(
        "cosine",
        "How the rate falls: cosine to zero, as 1 / (1 + epoch / 100), or not at all.",
        choices=("cosine", "inverse", "constant"),
    )
    slow_epochs: int = setting(0, "Epochs at the start with a momentum of 0.5.")
    weight_decay: float = setting(3e-3, "Decay of the weights.")
    sparsity_target: float = setting(0.15, "The mean activation that hidden units are pulled to.", below=1)
    sparsity_gain: float = setting(1.0, "The strength of that pull.")
    sparsity_decay: float = setting(0.0, "Decay of the running mean activation. 0 takes the batch's.", below=1)
    visible: str = setting(
        "continuous",
        "The input units: binary, any value in [0, 1], or any real value.",
        choices=("bernoulli", "continuous", "gaussian"),
    )
    negative: str = setting(
        "cd",
        "The negative phase: CD, CD on the inputs' means, persistent chains, or parallel tempering.",
        choices=("cd", "cd-mean", "pcd", "tempering"),
    )
    negative_steps: int = setting(1, "Steps of the negative phase for each update.", least=1)
    zero_mean: bool = setting(False, "Keep the filters of the relevant units summing to zero.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Stack:
    """The network of pgbm-dn1, and how it is trained."""

    hidden: tuple[int, ...] = setting((1000,), "The size of each hidden layer.", least=1)
    epochs: int = setting(60, "Passes over the labelled rows.", least=1)
    batch_size: int = setting(200, "Rows for each update.", least=1)
    learning_rate: float = setting(4e-3, "AdamW's starting rate, which falls to zero as a cosine.", positive=True)
    weight_decay: float = setting(0.05, "AdamW's weight decay.")
    input_dropout: float = setting(0.5, "Dropout on the relevant units.", below=1)
    dropout: float = setting(0.3, "Dropout on the hidden layers.", below=1)
    smoothing: float = setting(0.0, "Label smoothing.", below=1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Convolutional:
    """The network of cnn and conv-pgbm, which is the same for both, and the gate of conv-pgbm."""

    channels: tuple[int, ...] = setting((32, 64, 64), "The channels of each convolution.", least=1, below=4097)
    hidden: tuple[int, ...] = setting((128,), "The size of each dense layer.", least=1)
    epochs: int = setting(24, "Passes over the labelled rows. --epochs sets it too.", least=1)
    batch_size: int = setting(50, "Rows for each update.", least=1)
    learning_rate: float = setting(2e-3, "AdamW's highest rate, which falls to zero as a cosine.", positive=True)
    weight_decay: float = setting(0.05, "AdamW's weight decay.")
    dropout: float = setting(0.25, "Dropout before and on the dense layers.", below=1)
    smoothing: float = setting(0.1, "Label smoothing.", below=1)
    shift: int = setting(2, "Augmentation: shifts by up to this many pixels.", below=65)
    warp: float = setting(0.0, "Augmentation: the deviation of each entry of a random linear map.", below=1)
    quarter_turns: bool = setting(False, "Augmentation: quarter turns, for data that has no upright.")
    gate_filters: int = setting(16, "Filters of the gate's relevant component.", least=1, below=4097)
    gate_size: int = setting(7, "Their side.", least=2, below=65)
    gate_sweeps: int = setting(2, "The gate's mean-field sweeps.", least=1)
    gate_epochs: int = setting(2, "The gate's passes over all rows. --pretrain_epochs sets it too.")
    gate_learning_rate: float = setting(0.03, "Adam's starting rate for the gate.", positive=True)
    gate_weight_decay: float = setting(3e-5, "Decay of the gate's weights.")
    gate_sparsity: float = setting(0.01, "The mean activation that its units are pulled to.", positive=True, below=1)
    gate_zero_mean: bool = setting(False, "Keep each of its filters summing to zero, blind to brightness alone.")
    gate_first_bias: float = setting(0.0, "Its first input bias. 20 starts the gate open on bright pixels.", below=100)
    open_gate: bool = setting(False, "An ablation: hold every switch on the relevant component.")


_PRETRAINING = Training(
    epochs=60,
    learning_rate=0.02,
    weight_decay=5e-4,
    sparsity_target=0.05,
    sparsity_gain=0.3,
    sparsity_decay=0.9,
    visible="bernoulli",
    negative="cd-mean",
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """A classifier's recipe. Dense models start from an RBM, and all but rbm and rbm-fs then train further."""

    model: str = setting("supervised-pgbm", "The model.", choices=MODELS)
    seed: int = setting(0, "Decides the starting weights, every sample, and which labels are kept.", below=2**32)
    precision: str = setting("auto", "Of the products in training. auto takes the faster.", choices=PRECISIONS)
    pretrain_hidden: int = setting(1200, "Hidden units of the RBM.", least=1)
    first_biases: str = setting(
        "fitted",
        "The RBM's biases start at the data's mean and the sparsity target, or at 0.",
        choices=("fitted", "zero"),
    )
    pretraining: Training = group(_PRETRAINING, "pretrain_")
    hidden: tuple[int, ...] = setting(
        (800, 0), "Hidden units of each component, the relevant one first. 0 leaves only biases."
    )
    training: Training = group(Training())
    sweeps: int = setting(4, "Mean-field sweeps.", least=1)
    first_switch: float = setting(1.0, "The share of each input that the relevant component starts with.", below=1.001)
    generative_weight: float = setting(1.0, "The weight of the contrastive loss.")
    discriminative_weight: float = setting(0.0, "The weight of -log P(y | v), for models with a label.")
    hidden_dropout: float = setting(0.5, "Dropout on a PGBM's hidden units in that loss.", below=1)
    unlabelled_weight: float = setting(1.0, "The weight of an unlabelled row in the contrastive loss.")
    mixture_temperature: float = setting(100.0, "Softens imrbm's choice of component.", positive=True)
    validate_every: int = setting(0, "If above 0, validate this often and keep the best epoch.")
    inference: str = setting("mean-field", "How features and switches are inferred.", choices=("mean-field", "gibbs"))
    feature_temperature: float = setting(
        1.0, "Divides the hidden units' input when they serve as features.", positive=True
    )
    self_training: float = setting(
        0.0, "The share of unlabelled rows, the surest, that get predicted labels for a second read-out.", below=1.001
    )
    stack: Stack = group(Stack(), "stack_")
    convolutional: Convolutional = group(Convolutional(), "conv_")


FOR_GAUSSIAN_UNITS = {
    "pretrain_visible": "gaussian",
    "pretrain_negative": "cd",
    "pretrain_optimiser": "adam",
    "pretrain_learning_rate": 3e-3,
    "pretrain_sparsity_target": 0.3,
    "negative": "cd",
    "optimiser": "adam",
    "learning_rate": 3e-3,
}
"""What changes with visible="gaussian". Rates that suit values in [0, 1] would diverge."""
