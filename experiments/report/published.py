"""The figures of Sohn, Zhou, Lee and Lee (ICML 2013), and those that they compare with."""

# Test error in percent by (model, labels), in the order of VARIATIONS. The RBF SVM's is from Larochelle et al. (2007).
DIGITS: dict[tuple[str, int | None], tuple[float, ...]] = {
    ("rbf-svm", None): (14.58, 22.61, 55.18),
    ("rbm", None): (11.39, 15.42, 49.89, 51.97),
    ("imrbm", None): (10.46, 16.35, 51.03, 51.02),
    ("discrbm", None): (10.29, 15.56, 48.34, 48.28),
    ("rbm-fs", None): (11.42, 15.20, 49.65, 51.69),
    ("pgbm", None): (7.27, 13.33, 45.45, 45.53),
    ("supervised-pgbm", None): (6.87, 12.85, 44.67, 43.47),
    ("pgbm-dn1", None): (6.08, 12.25, 36.76, 30.41),
    ("rbm", 1000): (17.43, 23.71, 63.94, 63.17),
    ("rbm-fs", 1000): (17.15, 20.22, 61.76, 62.02),
    ("supervised-pgbm", 1000): (16.15, 21.04, 59.39, 63.82),
    ("semi-supervised-pgbm", 1000): (11.98, 20.32, 59.19, 58.57),
}

LOCALISATION = (0.702, 88.3)

# Accuracy in percent by (encoder, crop, training images a class).
RECOGNITION = {
    ("rbm", "none", 15): 68.6,
    ("rbm", "none", 30): 74.9,
    ("rbm", "centre", 30): 75.8,
    ("rbm", "cdbn localiser", 15): 70.2,
    ("rbm", "cdbn localiser", 30): 76.8,
    ("crbm", "none", 15): 71.3,
    ("crbm", "none", 30): 77.8,
    ("crbm", "cdbn localiser", 15): 72.4,
    ("crbm", "cdbn localiser", 30): 78.9,
    ("dinov2", "none", 30): 97.0,
}

OTHER_RECOGNISERS = (
    ("VQ (Lazebnik et al., 2006)", "56.4", "64.6"),
    ("ScSPM (Yang et al., 2009)", "67.0", "73.2"),
    ("LLC (Wang et al., 2010)", "65.4", "73.4"),
    ("Macrofeatures (Boureau et al., 2010)", "", "75.7"),
    ("Sparse and selective RBM (Goh et al., 2012)", "71.1", "78.9"),
    ("Multipath sparse coding (Bo et al., 2013), several feature types", "", "82.5"),
    ("MKL (Yang et al., 2009), several feature types", "", "84.3"),
)
