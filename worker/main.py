"""The worker's program, which runs one job: `python -m mvkubric.worker.main`."""

from collections.abc import Iterator

from mvkubric.common.records import Record
from mvkubric.worker.job_protocol import serve_job
from mvkubric.worker.jobs import JOB_ADAPTER, AssetCheckJob, HealthCheckJob, SceneJob


def run_job(job_json: bytes) -> Iterator[Record]:
    """Run the job in `job_json` and yield its result. Imports are late, so that a missing library is reported."""
    match job := JOB_ADAPTER.validate_json(job_json):
        case AssetCheckJob():
            from mvkubric.worker.asset_check import check_assets

            yield check_assets(job)
        case HealthCheckJob():
            from mvkubric.worker.health_check import run_health_check

            yield run_health_check(job)
        case SceneJob():
            from mvkubric.worker.generate_scene import generate_scene

            yield generate_scene(job)


if __name__ == "__main__":
    serve_job(run_job)
