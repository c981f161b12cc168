"""The folder of photographs of pgbm-localize and pgbm-recognize, which the user may have divided into splits."""

import dataclasses
import hashlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from pgbm_experiments.common import cli
from pgbm_jax.data import caltech, images, splits
from pgbm_jax.storage import disk
from pgbm_jax.support.progress import some
from pgbm_jax.workdir import earlier_run

_TRAINING_DIGESTS = "training_images.txt"
_OBJECT_MEASURES = {
    "mask_iou": "Mask IoU {:.3f}",
    "corloc": "CorLoc {:.1f}",
    "ap50": "AP50 {:.1f}",
    "recall": "Recall {:.1f}",
}


@dataclasses.dataclass(frozen=True)
class Photographs:
    """What --images holds.

    Attributes:
        classes: The images that may be trained on.
        held_out: The user's test split, or else the validation split, if there is one.
        held_out_folder: Where that split is.
        spare: A validation split beside a test split. Nothing is tuned on it, so it is not used.
        backgrounds: Folders named BACKGROUND_Google, which are not used either.
    """

    classes: caltech.Classes
    held_out: caltech.Classes | None = None
    held_out_folder: Path | None = None
    spare: Path | None = None
    backgrounds: Sequence[Path] = ()
    _digests: dict[Path, str] = dataclasses.field(default_factory=dict)

    @property
    def paths(self) -> list[Path]:
        return [*caltech.flattened(self.classes)[0], *caltech.flattened(self.held_out or {})[0]]

    @property
    def by_class(self) -> caltech.Classes:
        """Both splits together. Caltech-101's boxes go by class and number, which two splits must not share."""
        parts = (self.classes, self.held_out or {})
        return {name: [path for part in parts for path in part.get(name, ())] for name in {**parts[0], **parts[1]}}

    def digest(self, path: Path) -> str:
        """The digest of a file's content, which is read only once."""
        if path not in self._digests:
            self._digests[path] = disk.digest(path)
        return self._digests[path]

    def joint_digest(self, paths: Iterable[Path]) -> str:
        """One digest of these files, in order."""
        return hashlib.sha256("".join(map(self.digest, paths)).encode()).hexdigest()[:16]

    def split(
        self, per_class: int, seed: int, index: int = 0, most_test: int | None = 50, seen: Collection[Path] = ()
    ) -> caltech.Split:
        """A random split. It tests on all that the user holds out, if there are any, but never on what was `seen`."""
        if self.held_out is None:
            return caltech.split_classes(
                self.classes, per_class, seed=seed, index=index, most_test=most_test, seen=seen
            )
        train = caltech.split_classes(self.classes, per_class, seed=seed, index=index).train
        return caltech.Split(
            train, {name: [one for one in own if one not in seen] for name, own in self.held_out.items()}
        )

    def notes_on_backgrounds(self) -> list[str]:
        return [f"{place} is not used, since it is no class. Rename it to make it one." for place in self.backgrounds]

    def left_out(self, used: Collection[Path], remedy: str) -> list[str]:
        """Notes on the images that are not among `used`."""
        notes = []
        if unused := [str(path) for path in self.paths if path not in used]:
            notes.append(f"{len(unused):,} images are neither trained on nor scored: {some(unused)}. {remedy}")
        if self.spare:
            notes.append(f"{self.spare} is not used, since nothing is tuned on it. Move its images to train on them.")
        return notes


def read(folder: str, wanted: Sequence[str]) -> Photographs:
    """The `wanted` classes under --images, or all. A test split is held out, or failing that a validation split."""
    cli.require({"images": folder}, "images")
    root = Path(folder).expanduser()
    parts = splits.split_folders(root)
    backgrounds = _background_folders(root, parts.get("train", root))
    if len(parts) < 2:
        return Photographs(caltech.object_classes(root, wanted), backgrounds=backgrounds)
    scored = parts.get("test") or parts["valid"]
    classes = caltech.object_classes(parts["train"], wanted)
    held_out = {name: files for name, files in caltech.object_classes(scored).items() if not wanted or name in wanted}
    if not held_out:
        raise ValueError(f"{scored} has none of the classes {some(list(wanted))}. Choose others with --classes.")
    return Photographs(classes, held_out, scored, parts.get("valid") if "test" in parts else None, backgrounds)


def defaults_for(folder: str, wanted: Sequence[str], **if_divided: Any) -> dict[str, Any]:
    """If the folder has splits, the defaults that train on all of train/, and those in `if_divided`."""
    root = Path(folder).expanduser()
    if not folder or not root.is_dir() or len(splits.split_folders(root)) < 2:
        return {}
    return {"train_per_class": max(map(len, read(folder, wanted).classes.values())), **if_divided}


def _background_folders(root: Path, train: Path) -> list[Path]:
    """Each BACKGROUND_Google that lies beside the training classes or beside the splits."""
    places = [parent / splits.BACKGROUND for parent in (train, *train.parents) if parent.is_relative_to(root)]
    return [place for place in places if place.is_dir()]


def record_training(workdir: Path, photographs: Photographs, paths: Sequence[Path]) -> None:
    """Keeps the digests of a localiser's training images, by which a recogniser knows them under any name."""
    disk.write_text(workdir / _TRAINING_DIGESTS, "".join(f"{photographs.digest(path)}\n" for path in paths))


def trained_on(workdir: Path, photographs: Photographs, besides: Collection[Path]) -> tuple[set[Path], bool]:
    """The photographs that a localiser learned from, `besides` some, and whether that is certain.

    A localiser of release 0.2.0 has no record. Its split is drawn again, and is certain if it gives the run's digest.
    """
    if (record := workdir / _TRAINING_DIGESTS).exists():
        digests = set(record.read_text("utf-8").split()).difference(map(photographs.digest, besides))
        return {path for path in photographs.paths if photographs.digest(path) in digests}, True
    if not (run := earlier_run(workdir)) or run.identity.get("command") != "pgbm-localize":
        return set(), False
    drawn = photographs.split(run.identity["train_per_class"], run.identity["seed"]).train
    paths = [path for name in run.identity["classes"] for path in drawn.get(name, ())]
    digest = training_digest(photographs, paths, has_backbone=run.identity["features"] != "cdbn")
    return set(paths).difference(besides), digest == run.identity["data"]


def training_digest(photographs: Photographs, training: Sequence[Path], has_backbone: bool) -> str:
    """The digest of a localiser's data. Nothing trains on the backgrounds, but stored runs' digests cover them."""
    folders = [] if has_backbone else photographs.backgrounds
    return photographs.joint_digest([*training, *(path for folder in folders for path in images.list_images(folder))])


def print_object_scores(scores: Mapping[str, Any]) -> None:
    """Shows what an `ObjectScorer` found."""
    print(f"On {scores['images']:,} annotated images:")
    for name, own in {"model": scores, **scores["baselines"]}.items():
        measures = [text.format(own[key]) for key, text in _OBJECT_MEASURES.items() if key in own]
        print(f"  {name.replace('_', ' '):23} {', '.join(measures)}")
