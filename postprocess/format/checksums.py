"""A trial's `SHA256SUMS`. Its paths start at the dataset's root, so it also binds the files to their scene id."""

import re
from collections.abc import Mapping
from pathlib import Path

from mvkubric.common.files import compute_sha256
from mvkubric.postprocess.format.file_list import CHECKSUM_FILE
from mvkubric.scene_specs.splits import SceneKey


def format_checksums(digests: Mapping[str, str]) -> str:
    """Return the text that `sha256sum` prints, from hexadecimal digests by path."""
    return "".join(f"{digest}  {path}\n" for path, digest in digests.items())


def parse_checksums(content: bytes) -> dict[str, str]:
    """Return the lower-case hexadecimal digests by path, from the output of `sha256sum`."""
    text = content.decode("utf-8-sig", "replace")
    return {path: digest.lower() for digest, path in re.findall(r"([0-9a-fA-F]{64}) [ *](.*\S)", text)}


def get_dataset_path(key: SceneKey, name: str) -> str:
    """Return the path from the dataset's root of the file `name` in the trial `key`."""
    return f"{key}/trial/{name}"


def write_trial_checksums(trial_directory: Path, key: SceneKey) -> None:
    """Write the checksums of every file in a staged trial.

    Args:
        trial_directory: A complete trial that is not published yet, so that it holds only our files.
        key: The split and id that it will be published under.
    """
    digests = {}
    for path in sorted(trial_directory.rglob("*")):
        if path.is_file():
            name = path.relative_to(trial_directory).as_posix()
            digests[get_dataset_path(key, name)] = compute_sha256(path)
    (trial_directory / CHECKSUM_FILE).write_text(format_checksums(digests), "utf-8")
