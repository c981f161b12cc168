"""Recognising objects in photographs, cropped or not, with a linear SVM on pooled codes."""

from pgbm_jax.recognition.encoder import Encoder, EncoderSettings, fit_encoder
from pgbm_jax.recognition.recogniser import Recogniser, SplitScore, fit_recogniser, load_recogniser

__all__ = ["Encoder", "EncoderSettings", "Recogniser", "SplitScore", "fit_encoder", "fit_recogniser", "load_recogniser"]
