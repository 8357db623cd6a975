"""Time the reader against the dataset card's loader, and time `verify` and `open`.

python benchmarks/reading.py DIRECTORY

The dataset must have both loose trials and shards, with at least 4 cameras.
"""

import statistics
import tempfile
import timeit
from collections.abc import Callable
from pathlib import Path

import numpy as np
import yaml
from options import create_parser
from PIL import Image
from placeholder_trials import write_placeholder_trials

import mvkubric

VIEW_COUNT = 4
PLACEHOLDER_TRIAL_COUNT = 5000


def measure_median_seconds(function: Callable[[], object], repeat_count: int = 5) -> float:
    """Return the median wall-clock time of `repeat_count` calls of `function`."""
    return statistics.median(timeit.repeat(function, setup="gc.enable()", number=1, repeat=repeat_count))


def read_with_card_loader(trial_directory: Path) -> object:
    """Read a loose trial as the dataset card's loader does, but without stacking its frames or dropping their alpha."""
    metadata = yaml.safe_load((trial_directory / "metadata.yaml").read_text())
    tracks = np.load(trial_directory / "pose3d.npz")
    images = []
    depths = []
    for view_name in sorted(metadata["intrinsic_matrices"])[:VIEW_COUNT]:
        for path in sorted((trial_directory / "img" / view_name).iterdir()):
            images.append(np.array(Image.open(path)))
        for path in sorted((trial_directory / "depth" / view_name).iterdir()):
            depths.append(np.array(Image.open(path)).astype(np.float32) / metadata["depth"]["scale"])
    return tracks["pose"], tracks["vis"], images, depths


def print_read_times(root: Path) -> None:
    """Print the time to read a trial of the dataset at `root`: from a shard with our reader, and with the card's."""
    with tempfile.TemporaryDirectory() as shards_only_root:
        Path(shards_only_root, "data").symlink_to(root / "data")
        trials = mvkubric.open(shards_only_root, cameras=range(VIEW_COUNT))
        directories = [root / str(key) / "trial" for key in trials.keys]
        card_seconds = measure_median_seconds(lambda: [read_with_card_loader(directory) for directory in directories])
        reader_seconds = measure_median_seconds(
            lambda: [(trial.tracks(), trial.images(), trial.depths()) for trial in trials]
        )
    print(f"{VIEW_COUNT} views with depth, from a shard: {reader_seconds / len(trials):.2f} s")
    print(f"The card's loader: {card_seconds / len(trials):.2f} s, {card_seconds / reader_seconds:.1f} times as long")


def main() -> None:
    """Run the benchmark with the command line's arguments."""
    parser = create_parser(__doc__)
    parser.add_argument("root", type=Path, help="the dataset's directory")
    root = parser.parse_args().root.resolve()
    print_read_times(root)

    first_scene = str(mvkubric.open(root).keys[0])
    verify_seconds = measure_median_seconds(lambda: mvkubric.verify(root, scenes=first_scene), repeat_count=3)
    print(f"Verifying a trial and its shard: {verify_seconds:.1f} s")

    with tempfile.TemporaryDirectory() as large_root:
        write_placeholder_trials(Path(large_root), range(1, PLACEHOLDER_TRIAL_COUNT + 1))
        open_seconds = measure_median_seconds(lambda: mvkubric.open(large_root))
    print(f"Opening {PLACEHOLDER_TRIAL_COUNT:,} trials, loose and packed: {open_seconds:.2f} s")


if __name__ == "__main__":
    main()
