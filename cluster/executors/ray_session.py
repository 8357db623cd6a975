"""The scheduler's program: it starts a local Ray or joins a cluster, and runs `RayScheduler` there."""

import os
import secrets
import site
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mvkubric.cluster.executors.ray_executor import ScheduleJob, SchedulerEvent
from mvkubric.common.errors import MvkubricError
from mvkubric.common.parallel import count_usable_cores
from mvkubric.worker.job_protocol import serve_job

OBJECT_STORE_BYTES = 100 * 2**20  # Only small records pass through Ray.


def run_scheduler(job_json: bytes) -> Iterator[SchedulerEvent]:
    """Run the `ScheduleJob` in `job_json`. Ray reads its settings when it is imported, so that comes after them."""
    job = ScheduleJob.model_validate_json(job_json)
    address = job.options.address
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    # A local Ray runs under a private HOME, but its tasks need the user's caches and container images.
    task_home = None if address else str(Path.home())
    with _join_cluster(address) if address else _start_local_ray():
        from mvkubric.cluster.executors.ray_scheduler import RayScheduler

        yield from RayScheduler(job, task_home).run_scenes()


@contextmanager
def _start_local_ray() -> Iterator[None]:
    # Ray's socket paths must be short, so this is not under TMPDIR.
    with tempfile.TemporaryDirectory(prefix="mvk", dir="/tmp", ignore_cleanup_errors=True) as home:
        # Without this file, Ray asks cloud metadata addresses where it is running, even without usage statistics.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}\n")
        os.environ |= {
            "HOME": home,
            "PYTHONUSERBASE": site.getuserbase(),
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Binds to loopback, on Linux too.
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
        }
        import ray

        try:
            ray.init(
                "local",
                num_cpus=count_usable_cores(),
                object_store_memory=OBJECT_STORE_BYTES,
                include_dashboard=False,
                log_to_driver=False,
                _temp_dir=home,
            )
        except Exception as error:  # Ray's start-up timeout of 30 s raises a bare Exception.
            raise MvkubricError(
                f"Ray did not start: {str(error).splitlines()[0]} If this machine is overloaded, try again, or use "
                "`generate --prepare-only` and `mvkubric worker`, which need no Ray"
            ) from None
        else:
            yield
        finally:
            ray.shutdown()


@contextmanager
def _join_cluster(address: str) -> Iterator[None]:
    import ray

    try:
        ray.init(address, log_to_driver=False)
    except (ConnectionError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
        raise MvkubricError(f"cannot join Ray at {address}: {str(error).splitlines()[0]}") from None
    try:
        yield
    finally:
        ray.shutdown()


if __name__ == "__main__":
    serve_job(run_scheduler)
