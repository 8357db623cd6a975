"""How a machine is divided among workers."""

import pytest

import mvkubric
from mvkubric.cluster.machine import allocate_workers


@pytest.mark.parametrize(
    ("engine", "core_count", "gigabytes", "gpu_count", "expected_workers", "expected_gpu_share"),
    [
        ("matte", 64, 256, 0, 64, 0),
        ("cycles", 64, 48, 0, 16, 0),
        ("matte", 64, 512, 8, 32, 0.25),
        ("kubric", 8, 1, 0, 1, 0),
    ],
)
def test_workers_follow_cores_memory_and_gpus(
    engine, core_count, gigabytes, gpu_count, expected_workers, expected_gpu_share
):
    recipe = mvkubric.load_recipe("mv-kubric")
    allocation = allocate_workers(recipe, engine, core_count, gigabytes * 1e9, gpu_count, None)
    assert (allocation.worker_count, allocation.gpu_share) == (expected_workers, expected_gpu_share)


@pytest.mark.parametrize(
    ("overrides", "measured_gigabytes"),
    [
        ({"points.count": 1_000_000, "cameras.count": 1}, 2.2),
        ({"objects.resting.count": 125, "objects.thrown.count": 155}, 2.4),
    ],
)
def test_many_tracks_or_objects_reduce_worker_count(overrides, measured_gigabytes):
    recipe = mvkubric.load_recipe("mv-kubric", overrides)
    assert 1 < allocate_workers(recipe, "matte", 64, 64e9, 0, None).worker_count <= 64 / measured_gigabytes
