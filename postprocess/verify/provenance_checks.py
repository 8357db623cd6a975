"""Checks that a trial is the scene that its path and its dataset's recipe say it is."""

from dataclasses import dataclass

from mvkubric.postprocess.format.file_list import EVALUATION_FILES, METADATA_FILE, SCENE_FILE, SURFACE_POINTS_FILE
from mvkubric.postprocess.format.metadata import TrialMetadata
from mvkubric.postprocess.read.reader import Trial
from mvkubric.postprocess.store.manifest import MANIFEST_FILE
from mvkubric.postprocess.verify.faults import WHOLE_TRIAL, FaultLog
from mvkubric.scene_specs.scene import Scene


@dataclass(frozen=True)
class RecipeSettings:
    """The recipe's `seed` and sorted `layers`, which both `dataset.yaml` and each generated trial record."""

    seed: int
    layers: tuple[str, ...]

    def __str__(self) -> str:
        return f"seed {self.seed} and layers [{', '.join(self.layers)}]"


def get_recipe_settings(metadata: TrialMetadata) -> RecipeSettings | None:
    """Return the settings that a trial's `metadata` records, or None if mvkubric did not generate the trial."""
    if metadata.get_provenance("generator") != "mvkubric":
        return None
    return RecipeSettings(metadata.get_provenance("seed"), tuple(sorted(metadata.layers)))


def check_provenance(trial: Trial, scene: Scene | None, expected: RecipeSettings | None, log: FaultLog) -> None:
    """Compare the split, scene id, seed and layers that a trial records with its path and its dataset's recipe.

    Args:
        trial: A trial with a valid `metadata.yaml`.
        scene: Its `scene.npz`, if that is readable.
        expected: The settings in `dataset.yaml`, if they are known.
        log: Receives the faults.
    """
    _check_split(trial, log)
    settings = get_recipe_settings(trial.metadata)
    if settings is None:
        # The provenance is near the end of the file, so truncation can remove it and leave valid YAML.
        if trial.has_side_files and trial.files.has_file(SURFACE_POINTS_FILE):
            log.add_fault(METADATA_FILE, f"lacks the provenance of {SCENE_FILE} and {SURFACE_POINTS_FILE}")
        return
    scene_ids = {METADATA_FILE: trial.metadata.get_provenance("scene_id")}
    seeds: dict[str, object] = {METADATA_FILE: settings.seed}
    if scene:
        scene_ids[SCENE_FILE] = scene.id
        seeds[SCENE_FILE] = scene.seed
    _check_recorded_value("scene id", scene_ids, trial.key.id, "its path", log)
    if expected:
        _check_recorded_value("seed", seeds, expected.seed, MANIFEST_FILE, log)
        if settings.layers != expected.layers and not log.has_fault(WHOLE_TRIAL):
            log.add_fault(METADATA_FILE, f"has {settings}, but {MANIFEST_FILE} has {expected}")


def _check_split(trial: Trial, log: FaultLog) -> None:
    has_evaluation = trial.metadata.evaluation is not None
    if trial.key.split != "test":
        if has_evaluation:
            log.add_fault(WHOLE_TRIAL, f"was written for the test split, not for {trial.key.split}")
    elif trial.metadata.get_provenance("generator") == "mvkubric" and not has_evaluation:
        has_evaluation_files = any(trial.files.has_file(name) for name in EVALUATION_FILES)
        if not has_evaluation_files:
            log.add_fault(WHOLE_TRIAL, "was not written for the test split: it has no evaluation tracks")


def _check_recorded_value(
    quantity: str, values_by_file: dict[str, object], expected: int, source: str, log: FaultLog
) -> None:
    """Report the files whose `quantity` is not the `expected` one of `source`; the whole trial, if all are wrong."""
    wrong_values = {name: value for name, value in values_by_file.items() if value != expected}
    if len(wrong_values) == len(values_by_file):
        wrong_values = {WHOLE_TRIAL: wrong_values[METADATA_FILE]}
    for name, value in wrong_values.items():
        log.add_fault(name, f"has {quantity} {value}, but {source} has {expected}")
