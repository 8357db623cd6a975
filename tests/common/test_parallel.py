import operator
import os
import subprocess
import sys
import time

import pytest

from mvkubric.common.parallel import count_usable_cores, map_in_parallel
from mvkubric.common.progress import Progress, ignore_progress
from support.processes import find_marked_processes, wait_until

# Like most users' scripts, it has no `__main__` guard.
SCRIPT = """
import os, sys, time
from pathlib import Path
from mvkubric.common.parallel import map_in_parallel
from mvkubric.common.progress import ignore_progress

def record_pid_and_sleep(directory):
    Path(directory, f"{os.getpid()}.pid").touch()
    time.sleep(60)

map_in_parallel(record_pid_and_sleep, [(sys.argv[1],)] * 8, ignore_progress, "")
"""


@pytest.mark.parametrize("job_count", [1, 3, 9], ids=["sequential", "threads", "processes"])
def test_results_are_ordered_and_each_is_reported(job_count):
    reports = []
    results = map_in_parallel(operator.mul, [(index, 2) for index in range(job_count)], reports.append, "Doubling.")
    assert results == list(range(0, 2 * job_count, 2))
    assert reports[0] == Progress(0, job_count, "Doubling.")
    assert [report.done for report in reports] == list(range(job_count + 1))


def fail_or_write_late(path, should_fail):
    if should_fail:
        time.sleep(0.1)
        raise ValueError("damaged")
    time.sleep(0.5)
    path.touch()


def test_no_job_writes_after_an_error_is_raised(tmp_path):
    jobs = [(tmp_path / str(index), index == 0) for index in range(3)]
    with pytest.raises(ValueError, match="damaged"):
        map_in_parallel(fail_or_write_late, jobs, ignore_progress, "")
    paths_at_error = set(tmp_path.iterdir())
    time.sleep(1)
    assert set(tmp_path.iterdir()) == paths_at_error


@pytest.mark.skipif(count_usable_cores() < 2, reason="one core runs jobs in the calling process")
def test_workers_exit_after_parent_is_killed(tmp_path):
    script_path = tmp_path / "script.py"
    script_path.write_text(SCRIPT)
    environment = os.environ | {"MVKUBRIC_TEST_MARK": str(tmp_path)}
    with subprocess.Popen([sys.executable, script_path, tmp_path], env=environment) as parent:
        try:
            wait_until(lambda: len(list(tmp_path.glob("*.pid"))) >= 2)
            worker_pids = {int(path.stem) for path in tmp_path.glob("*.pid")}
            assert worker_pids < {process.pid for process in find_marked_processes(tmp_path)}
        finally:
            parent.kill()
    wait_until(lambda: worker_pids.isdisjoint(process.pid for process in find_marked_processes(tmp_path)), 2)
    # joblib's resource trackers exit once the workers have.
    wait_until(lambda: not find_marked_processes(tmp_path), 20)
