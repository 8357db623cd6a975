"""Time a run's overhead: scheduling, resuming a large dataset, and reporting its status.

python benchmarks/bookkeeping.py

Most of the large dataset's trials are placeholders, because only their names and shard manifests are read.
"""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from options import create_parser
from placeholder_trials import write_placeholder_trials

import mvkubric
from mvkubric.common.parallel import count_usable_cores

MINIMAL_SCENE = {
    "frames": 2,
    "resolution": 16,
    "objects.resting.count": 0,
    "objects.thrown.count": 2,
    "points.count": 1000,
}


def measure_scheduling_overhead(root: Path, scene_count: int) -> float:
    """Generate `scene_count` minimal scenes at `root`, and return the core-seconds per scene outside the workers."""
    report_times = []
    note_times = []

    def record_time(progress: mvkubric.Progress) -> None:
        report_times.append(time.perf_counter())
        if progress.note and progress.done == 0:
            note_times.append(report_times[-1])

    scenes = f"train=1-{scene_count}"
    results = mvkubric.generate("demo", root, scenes=scenes, overrides=MINIMAL_SCENE, progress=record_time).made
    # Start-up ends with the last note before any progress.
    total_core_seconds = (report_times[-1] - note_times[-1]) * count_usable_cores()
    worker_core_seconds = sum(result.core_seconds["all"] for result in results.values())
    return (total_core_seconds - worker_core_seconds) / scene_count


def run_with_timestamps(*arguments: object) -> None:
    """Run `mvkubric` with `arguments`, and print each line of its output with the elapsed time. Exit if it fails."""
    start_time = time.perf_counter()
    command = [sys.executable, "-m", "mvkubric", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        for line in process.stdout or ():
            print(f"  {time.perf_counter() - start_time:5.1f} s  {line.rstrip()}", flush=True)
    if process.returncode:
        sys.exit(process.returncode)


def main() -> None:
    """Run the benchmark with the command line's arguments."""
    parser = create_parser(__doc__)
    parser.add_argument("--trials", type=int, default=50_000, help="the large dataset's number of trials")
    parser.add_argument("--scenes", type=int, default=20, help="the number of real scenes, for timing the scheduler")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        root = Path(temporary_directory)
        overhead_seconds = measure_scheduling_overhead(root, arguments.scenes)
        print(f"Scheduling: {overhead_seconds:.2f} core-seconds per scene outside its worker")

        write_placeholder_trials(root, range(arguments.scenes + 1, arguments.trials + 1))
        settings = [f"--set={key}={value}" for key, value in MINIMAL_SCENE.items()]
        print(f"Resuming {arguments.trials:,} trials, with one missing:")
        run_with_timestamps("generate", "demo", "--out", root, f"--scenes=train=1-{arguments.trials + 1}", *settings)
        print("Status:")
        run_with_timestamps("status", root)
        peak_bytes = 1024 * resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
        print(f"Peak memory of the largest process: {peak_bytes / 1e9:.2f} GB")


if __name__ == "__main__":
    main()
