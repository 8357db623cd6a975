"""Running one function on many inputs, on every core."""

import os
import threading
import time
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import joblib

from mvkubric.common.progress import Progress, ProgressCallback

MIN_JOBS_FOR_PROCESSES = 8  # For fewer jobs, starting processes costs more than contention for the GIL does.
PARENT_POLL_SECONDS = 0.2

type Jobs = Sequence[tuple[object, ...]]


def count_usable_cores() -> int:
    """Return the number of cores within this process's affinity mask and cgroup quota."""
    return int(joblib.cpu_count())


def map_in_parallel[Result](
    function: Callable[..., Result], jobs: Jobs, progress: ProgressCallback, note: str
) -> list[Result]:
    """Return `function(*job)` for each job, in order.

    Worker processes exit when this process dies. They do not import `__main__`, so a calling script needs no guard.
    When a job raises, no job is still running by the time the caller gets the exception.

    Args:
        function: A picklable function.
        jobs: The picklable arguments of each call.
        progress: Called before the first job, and after each one.
        note: The message of the first report.
    """
    if not jobs:
        return []
    progress(Progress(0, len(jobs), note))
    map_jobs = _map_in_processes if len(jobs) >= MIN_JOBS_FOR_PROCESSES else _map_in_threads
    results: list[Result] = []
    with closing(map_jobs(function, jobs, min(len(jobs), count_usable_cores()))) as finished_results:
        for result in finished_results:
            results.append(result)
            progress(Progress(len(results), len(jobs)))
    return results


def _map_in_threads[Result](function: Callable[..., Result], jobs: Jobs, worker_count: int) -> Generator[Result]:
    # joblib's threads would keep running after an error. This pool waits for them.
    with ThreadPoolExecutor(worker_count) as pool:
        yield from pool.map(lambda job: function(*job), jobs)


def _map_in_processes[Result](function: Callable[..., Result], jobs: Jobs, worker_count: int) -> Generator[Result]:
    pool = joblib.Parallel(
        worker_count, backend="loky", return_as="generator", initializer=_start_parent_watchdog, initargs=(os.getpid(),)
    )
    yield from pool(joblib.delayed(function)(*job) for job in jobs)


def _start_parent_watchdog(parent_pid: int) -> None:
    # PR_SET_PDEATHSIG follows the thread that started a worker, and joblib reuses workers after that thread has ended.
    threading.Thread(target=_exit_when_orphaned, args=(parent_pid,), daemon=True).start()


def _exit_when_orphaned(parent_pid: int) -> None:
    while os.getppid() == parent_pid:
        time.sleep(PARENT_POLL_SECONDS)
    os._exit(1)
