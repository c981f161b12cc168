"""The settings that format 1 did not always store, with the values by which it behaved. They never change."""

from typing import Any

CLASSIFIER: dict[str, Any] = {
    "pretrain_lasso": 0.0,
    "pretrain_sampled_share": 0.0,
    "pretrain_zero_mean_others": False,
    "lasso": 0.0,
    "sampled_share": 0.0,
    "zero_mean_others": False,
    "conv_warp": 0.0,
    "conv_gate_zero_mean": False,
    "conv_gate_first_bias": 0.0,
    "open_gate": False,
    "fresh_others": False,
    "svm_break_ties": False,
    "blur": 1.0,
}
LOCALISER: dict[str, Any] = {
    "features": "cdbn",
    "collages": True,
    "rounds": 3,
    "generative_weight": 0.0,
    "guidance_weight": 1.0,
    "gate": "convolutional",
    "active_pools": 0.144,
    "binary": False,
    "pick_zoom": False,
    "resolution": 224,
    "zero_mean": 0.0,
    "hold_biases": False,
    "recentre": False,
    "other_filter_size": 0,
    "other_pool": 0,
    "attention_weight": 1.0,
    "adaptation": 3.0,
    "patch_coupling": 1.5,
    "object_bias": 0.2,
    "pixel_coupling": 0.6,
    "colour_width": 8.0,
    "surround": 0.0,
    "precisions": [1.0, 1.0],
    "relevant_bias": 0.0,
    "temperature": 1.0,
    "box_floor": 0.0,
    "box_power": 1.0,
    "box_spread": 0.0,
}
RECOGNISER: dict[str, Any] = {"resolution": 224}
ENCODING: dict[str, Any] = {
    "scale": 1.0,
    "grey": False,
    "faint": False,
    "channels_first": False,
    "white": None,
    "levels": False,
}
RBM_ARGUMENTS: dict[str, Any] = {
    "n_components": None,
    "n_iter": None,
    "batch_size": None,
    "verbose": 0,
}
CLASSIFIER_ARGUMENTS: dict[str, Any] = {
    "model": "semi-supervised-pgbm",
    "selects": "auto",
    "class_weight": None,
    "price": 0.03,
}
