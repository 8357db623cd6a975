"""Converts a generated dataset to a substitute for the published one: the files on its card, and no others."""

import shutil
import subprocess

import numpy as np
import yaml

from support.card import read_metadata

UNPUBLISHED_KEYS = ("fps", "visibility_rule", "provenance", "evaluation", "format_version")
UNPUBLISHED_FILES = ("SHA256SUMS", "scene.npz", "surface_points.npz")


def convert_to_published_trial(trial_directory):
    """Give a loose trial Kubric's visibility, and remove the keys and files that the published trials lack."""
    metadata = read_metadata(trial_directory)
    view_order = [int(name.removeprefix("view_")) for name in sorted(metadata["camera_widths"])]
    surface_points = dict(np.load(trial_directory / "surface_points.npz"))
    arrays = dict(np.load(trial_directory / "pose3d.npz"))
    arrays["vis"] = surface_points["vis_kubric"][None, :, surface_points["moving_indices"]][..., view_order]
    np.savez(trial_directory / "pose3d.npz", **arrays)

    published_metadata = {key: value for key, value in metadata.items() if key not in UNPUBLISHED_KEYS}
    (trial_directory / "metadata.yaml").write_text(yaml.safe_dump(published_metadata))
    for name in UNPUBLISHED_FILES:
        (trial_directory / name).unlink(missing_ok=True)  # Format 1 has no checksum file.


def write_published_dataset(source_directory, output_directory):
    """Pack the loose train and test trials of a dataset with GNU tar, as published. Return `output_directory`."""
    (output_directory / "data").mkdir(parents=True)
    shard_names = []
    for split in ("test", "train"):
        shutil.copytree(source_directory / split, output_directory / split)
        for trial_directory in (output_directory / split).glob("*/trial"):
            convert_to_published_trial(trial_directory)
        shard_names.append(f"data/{split}-00000.tar")
        command = ["tar", "--remove-files", "-cf", shard_names[-1], f"./{split}"]
        subprocess.run(command, cwd=output_directory, check=True)
    checksums = subprocess.check_output(["sha256sum", *shard_names], cwd=output_directory)
    (output_directory / "SHA256SUMS").write_bytes(checksums)
    for name in ("README.md", "LICENSE", "index.csv"):
        (output_directory / name).write_text(f"their {name}\n")
    return output_directory
