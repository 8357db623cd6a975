"""Finding and waiting for processes."""

import time
from contextlib import suppress

import psutil

POLL_INTERVAL_SECONDS = 0.03
WORKER_MODULE = "mvkubric.worker.main"


def wait_until(condition, timeout=180):
    """Poll `condition()` for up to `timeout` seconds, and return its first true result."""
    deadline = time.monotonic() + timeout
    while True:
        result = condition()
        if result:
            return result
        assert time.monotonic() < deadline, f"{condition} was still false after {timeout} seconds"
        time.sleep(POLL_INTERVAL_SECONDS)


def find_marked_processes(mark):
    """Return the running processes that inherited the environment variable MVKUBRIC_TEST_MARK=`mark`."""
    marked_processes = []
    for process in psutil.process_iter(["environ", "status", "cmdline"]):
        environment = process.info["environ"] or {}
        if environment.get("MVKUBRIC_TEST_MARK") == str(mark) and process.info["status"] != psutil.STATUS_ZOMBIE:
            marked_processes.append(process)
    return marked_processes


def find_scene_workers(output_directory):
    """Return the workers that are generating a scene in `output_directory`: those that hold a staging lock."""
    staging_prefix = f"{output_directory}/.mvkubric/drafts/"
    workers = []
    for process in psutil.process_iter(["cmdline"]):
        if WORKER_MODULE not in (process.info["cmdline"] or ()):
            continue
        # The process may exit at any time.
        with suppress(psutil.Error):
            if any(file.path.startswith(staging_prefix) for file in process.open_files()):
                workers.append(process)
    return workers
