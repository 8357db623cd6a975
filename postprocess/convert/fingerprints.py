"""What identifies a source's content, so that an output is never continued from another source."""

import hashlib
import io
import json
import zipfile
from pathlib import Path
from typing import Any

from mvkubric.common.errors import InvalidFileError
from mvkubric.postprocess.format.file_list import TRACKS_FILE
from mvkubric.postprocess.read.reader import Trial, open_trials
from mvkubric.postprocess.store.dataset_store import DatasetStore

_PROVENANCE_KEYS = ("engine", "quality", "seed", "hdri", "objects")


def describe_source_dataset(root: Path) -> dict[str, Any]:
    """Return the `Derivation` options that identify the dataset at `root`. They stay the same as it gains scenes."""
    store = DatasetStore(root)
    if store.is_beside_published and store.manifest:
        return {}  # Scenes have been added to a download, of which an output may have been started before.
    if store.manifest:
        catalogues = {kind: source.catalogue for kind, source in store.manifest.assets.items()}
        return {"recipe": [store.manifest.recipe, catalogues]}
    return {"recipe": None, "seed": open_trials(root)[0].metadata.get_provenance("seed")}


def compute_trial_fingerprint(trial: Trial) -> str:
    """Return a hash of a trial's selected cameras, its tracks and its assets.

    A repair does not change it, and a subset has the fingerprint of its source's selection.
    """
    metadata = trial.metadata
    cameras = [(camera.size, camera.intrinsics.tolist(), camera.extrinsics.tolist()) for camera in trial.cameras]
    provenance = [metadata.get_provenance(key) for key in _PROVENANCE_KEYS]
    values = [cameras, provenance, metadata.layers, metadata.visibility_rule, _read_tracks_crc(trial)]
    return hashlib.sha256(json.dumps(values, default=str).encode()).hexdigest()[:32]


def _read_tracks_crc(trial: Trial) -> int:
    """The zip file records a checksum of the array itself, which is the same however the file was compressed."""
    try:
        return zipfile.ZipFile(io.BytesIO(trial.files.read_file(TRACKS_FILE))).getinfo("pose.npy").CRC
    except zipfile.BadZipFile, KeyError:
        raise InvalidFileError(trial.files.get_location(TRACKS_FILE), "is not an .npz file with a `pose`") from None
