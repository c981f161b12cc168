"""Working on photographs: preprocessing, boxes, dense SIFT and spatial pyramids."""

from pgbm_jax.vision.boxes import BoxScores, blob_box, central_box, edge_energy_box, iou, percentile_box, score_boxes
from pgbm_jax.vision.preprocessing import grey, normalise_contrast, pad, whiten
from pgbm_jax.vision.pyramid import pyramid_maxima
from pgbm_jax.vision.sift import dense_sift

__all__ = [
    "BoxScores",
    "blob_box",
    "central_box",
    "dense_sift",
    "edge_energy_box",
    "grey",
    "iou",
    "normalise_contrast",
    "pad",
    "percentile_box",
    "pyramid_maxima",
    "score_boxes",
    "whiten",
]
