"""Writes api.md from the docstrings and flags.md from the settings. Run: python docs/build_reference.py"""

import importlib
import inspect
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pgbm_experiments import _cli, _tables
from pgbm_jax import _settings

# What is public. None stands for a module's __all__.
PUBLIC: dict[str, tuple[str, ...] | None] = {
    "pgbm_jax.energy": None,
    "pgbm_jax.inference": None,
    "pgbm_jax.learning": None,
    "pgbm_jax.models": None,
    "pgbm_jax.networks": None,
    "pgbm_jax.estimators": None,
    "pgbm_jax.classifiers": None,
    "pgbm_jax.classifiers.figures": ("filters", "inpainting", "samples", "switches"),
    "pgbm_jax.localisation": None,
    "pgbm_jax.localisation.figures": ("first_filters", "gate_filters", "overlay", "switch_maps"),
    "pgbm_jax.recognition": None,
    "pgbm_jax.vision": None,
    "pgbm_jax.evaluation": None,
    "pgbm_jax.data": None,
    "pgbm_jax.data.caltech": ("Split", "object_classes", "read_boxes", "split_classes"),
    "pgbm_jax.data.images": ("list_images", "read_image"),
    "pgbm_jax.data.tfds": None,
    "pgbm_jax.plots": ("bars", "filters", "gallery", "image_rows", "learning_curves", "save"),
    "pgbm_jax.checkpoints": ("Checkpoint", "DamagedCheckpointError", "load", "save"),
    "pgbm_jax.workdir": ("Workdir", "load_model"),
    "pgbm_jax.hardware": ("describe_device", "product_dtype"),
    "pgbm_experiments.digits": ("configure", "run"),
    "pgbm_experiments.localize": ("configure", "run"),
    "pgbm_experiments.recognize": ("configure", "run"),
}
COMMANDS = ("digits", "localize", "recognize", "predict", "study", "report", "benchmark", "download")


def api_page() -> str:
    lines = ["# API reference", "What is listed here is public, and keeps working. All other names are private."]
    for name, members in PUBLIC.items():
        module = importlib.import_module(name)
        lines += [f"## {name}", _summary(module)]
        for member in members or module.__all__:
            lines += _entry(member, getattr(module, member))
    return "\n\n".join(lines) + "\n"


def flags_page() -> str:
    lines = ["# Flags", "Every command also takes `--help` and `--flagfile`. A switch is turned off as `--noNAME`."]
    launch = _settings.flatten(_cli.Launch())
    for name in COMMANDS:
        module = importlib.import_module(f"pgbm_experiments.{name}")
        summary, usage, *notes = (inspect.getdoc(module) or "").split("\n\n")
        lines += [f"## pgbm-{name}", summary, f"    {usage}", *notes, _flag_table(module.Config(), launch)]
    lines += ["## pgbm-digits, pgbm-localize and pgbm-recognize", _summary(_cli.Launch), _flag_table(_cli.Launch(), {})]
    return "\n\n".join(lines) + "\n"


PAGES = {"api.md": api_page, "flags.md": flags_page}


def _entry(name: str, value: Any, heading: str = "###") -> Iterator[str]:
    if not callable(value) and not isinstance(value, property):
        yield f"{heading} `{name}`"
        yield f"`{', '.join(value) if isinstance(value, tuple | dict) else value}`"
        return
    yield f"{heading} `{name}{_signature(value)}`"
    summary, _, details = (inspect.getdoc(value) or "").partition("\n\n")
    yield from (summary, f"```text\n{details}\n```") if details else (summary,)
    for member, attribute in vars(value).items() if inspect.isclass(value) else ():
        is_method = inspect.isfunction(attribute) or isinstance(attribute, property)
        if is_method and attribute.__doc__ and (member == "__call__" or not member.startswith("_")):
            yield from _entry(f"{name}.{member}", attribute, "####")


def _signature(value: Any) -> str:
    if isinstance(value, property) or (inspect.isclass(value) and issubclass(value, Exception)):
        return ""
    if any(field.metadata for field in getattr(value, "__dataclass_fields__", {}).values()):
        return "(**settings)"
    has_own_init = inspect.isclass(value) and inspect.isfunction(value.__init__)
    parameters = inspect.signature(value.__init__ if has_own_init else value).parameters.values()
    return str(inspect.Signature([one.replace(annotation=one.empty) for one in parameters if one.name != "self"]))


def _summary(value: Any) -> str:
    return (inspect.getdoc(value) or "").partition("\n\n")[0]


def _flag_table(config: Any, left_out: dict[str, Any]) -> str:
    rows = []
    for name, default, rules in _settings.walk(config):
        shown = ",".join(map(str, default)) if isinstance(default, tuple) else str(default)
        choices = f" One of: {', '.join(rules['choices'])}." if rules["choices"] else ""
        if name not in left_out:
            rows.append([f"`--{name}`", shown and f"`{shown}`", _tables.escaped(rules["description"] + choices)])
    return _tables.markdown(["Flag", "Default", "Meaning"], rows).rstrip()


if __name__ == "__main__":
    for file_name, page in PAGES.items():
        Path(__file__).with_name(file_name).write_text(page(), encoding="utf-8")
