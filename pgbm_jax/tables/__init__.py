"""Tables of numbers and categories: finding and repairing wrong cells, and selecting the cells that tell a label."""

import sys

from pgbm_jax.migration import MOVED_TABLE_MODULES
from pgbm_jax.tables.cleaning.cleaner import Cleaner, CleanerSettings, Verdict
from pgbm_jax.tables.cleaning.cleaner_training import fit_cleaner
from pgbm_jax.tables.selecting.selector import Selector, SelectorSettings, fit_selector

__all__ = ["Cleaner", "CleanerSettings", "Selector", "SelectorSettings", "Verdict", "fit_cleaner", "fit_selector"]

# Unpickling imports this package before it looks for a class's module.
sys.modules.update({f"{__name__}.{old}": sys.modules[f"{__name__}.{new}"] for old, new in MOVED_TABLE_MODULES.items()})
