"""The figures of Sohn, Zhou, Lee and Lee (ICML 2013), and those of others that they compare with, as Markdown."""

from pathlib import Path

from pgbm_jax.storage.tabulated import markdown

_PAPER = "Sohn, Zhou, Lee and Lee (ICML 2013)"

_DIGIT_SETS = ("back-rand", "back-image", "rot-back-image", "rot-back-rand")
_DIGIT_ERRORS = (
    ("RBF SVM (Larochelle et al., 2007)", "14.58", "22.61", "55.18", ""),
    ("RBM", "11.39", "15.42", "49.89", "51.97"),
    ("RBM-FS", "11.42", "15.20", "49.65", "51.69"),
    ("imRBM", "10.46", "16.35", "51.03", "51.02"),
    ("discRBM", "10.29", "15.56", "48.34", "48.28"),
    ("PGBM", "7.27", "13.33", "45.45", "45.53"),
    ("Supervised PGBM", "6.87", "12.85", "44.67", "43.47"),
    ("DBN-3", "6.73", "16.31", "47.39", ""),
    ("CAE-2", "10.90", "15.50", "45.23", ""),
    ("PGBM + DN-1", "6.08", "12.25", "36.76", "30.41"),
    ("RBM, 1,000 labels", "17.43", "23.71", "63.94", "63.17"),
    ("RBM-FS, 1,000 labels", "17.15", "20.22", "61.76", "62.02"),
    ("Supervised PGBM, 1,000 labels", "16.15", "21.04", "59.39", "63.82"),
    ("Semi-supervised PGBM, 1,000 labels", "11.98", "20.32", "59.19", "58.57"),
)
_ACCURACIES = (
    ("RBM", "68.6", "74.9"),
    ("Centre crop + RBM", "", "75.8"),
    ("CPGDN crop + RBM", "70.2", "76.8"),
    ("CRBM (Sohn et al., 2011)", "71.3", "77.8"),
    ("CPGDN crop + CRBM", "72.4", "78.9"),
    ("VQ (Lazebnik et al., 2006)", "56.4", "64.6"),
    ("ScSPM (Yang et al., 2009)", "67.0", "73.2"),
    ("LLC (Wang et al., 2010)", "65.4", "73.4"),
    ("Macrofeatures (Boureau et al., 2010)", "", "75.7"),
    ("Sparse and selective RBM (Goh et al., 2012)", "71.1", "78.9"),
    ("Multipath sparse coding (Bo et al., 2013), several feature types", "", "82.5"),
    ("MKL (Yang et al., 2009), several feature types", "", "84.3"),
)
_OBJECTS = (
    ("FOUND", "0.813", "0.663", "72.5"),
    ("SelfMask", "0.818", "0.660", "72.3"),
    ("TokenCut with a detector trained on its boxes", "", "", "71.4"),
    ("TokenCut, which is not trained", "0.772", "0.624", "68.8"),
)
_LIKELIHOODS = {
    "mnist": {"DBM of 500 + 1,000 units": "-84.62", "RBM of 500 units, CD-25": "-86.34"},
    "dna": {"best autoregressive model": "-79.66", "RBM of 23 units": "-96.74"},
    "mushrooms": {"best autoregressive model": "-9.55", "RBM of 23 units": "-15.15"},
}

DIGITS = f"""Test error in percent on the original sets, as given by {_PAPER}. With 1,000 labels,
each is the mean of five draws. **Only rows above with a `paper` or an `authors` preset are of these models.** The
default presets of our gated models depart from the paper in their units, sizes and training.

{markdown(["Model", *_DIGIT_SETS], _DIGIT_ERRORS)}"""

LIKELIHOODS = """The figures of MNIST are by AIS, from Salakhutdinov and Murray (2008) and Salakhutdinov and Hinton
(2009), on another draw of the pixels. The others are as Germain, Gregor, Murray and Larochelle (2015) list them. Their
RBM is that of Larochelle and Murray (2011), who kept it to 23 hidden units so that its likelihood is exact. Ours has
200 by default, so the two are not like for like.
"""

LOCALISATION = f"""For all classes of Caltech-101, {_PAPER} give a mean IoU of 0.702
and a CorLoc of 88.3. **Only rows above with a `paper` preset are of their model**, with our sizes, start and box rule,
and with Gaussian inputs whose terms are held. It is trained on the likelihood.
The gate for classes over DINOv2 is trained on hints.
"""

OBJECTS = f"""Each method's best on the whole sets, as Siméoni et al. (FOUND, CVPR 2023) give them. Masks are refined
by the bilateral solver. None is trained on true masks, and their backbones are older than DINOv2. The weights of our
gate's fixed terms were chosen on 300 true masks of DUTS-TR.

{markdown(["Method", "ECSSD, mask IoU", "DUTS-TE, mask IoU", "VOC07 trainval, CorLoc"], _OBJECTS)}"""

RECOGNITION = f"""Accuracy in percent on Caltech-101, as given by {_PAPER} in their paper and its slides.
**These figures are not of the models above.** Our `rbm` and `crbm` add several sizes, softened codes and whitening,
which `plain` lacks. Only a localiser with a `paper` preset is a CPGDN.

{markdown(["Method", "15 a class", "30 a class"], _ACCURACIES)}"""


def likelihoods(dataset: str) -> dict[str, str]:
    """The published test log-likelihoods of a set, which is known by its name or by that of its file."""
    return _LIKELIHOODS.get(Path(dataset).stem.lower(), {})
