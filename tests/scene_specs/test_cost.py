"""Cost estimates, against real datasets and the measurements in docs/performance.md."""

import pytest

import mvkubric
from mvkubric import load_recipe


def count_allocated_bytes(directory):
    """Return the disk use of `directory` on a file system with 4 KiB blocks."""
    sizes = [path.stat().st_size if path.is_file() else 1 for path in (directory, *directory.rglob("*"))]
    return sum(-(-size // 4096) * 4096 for size in sizes)


def estimate_shard_bytes(recipe):
    # The estimate for keep="shards" is a peak, which includes the trials that wait for their shard.
    return mvkubric.estimate(recipe, keep="both").disk_bytes - mvkubric.estimate(recipe, keep="trials").disk_bytes


def test_disk_estimate_matches_format1_dataset(format1):
    recipe = load_recipe(format1 / "assets/tiny.yaml", scenes="test=1,train=2")
    shard_bytes = sum(path.stat().st_size for path in format1.glob("dataset/data/*.tar"))
    loose_bytes = count_allocated_bytes(format1 / "dataset/test/1") + count_allocated_bytes(format1 / "dataset/train/2")
    assert estimate_shard_bytes(recipe) == pytest.approx(shard_bytes, rel=0.1)
    assert mvkubric.estimate(recipe, keep="both").disk_bytes == pytest.approx(shard_bytes + loose_bytes, rel=0.15)


@pytest.mark.parametrize(("preset", "measured_bytes"), [("demo", 10.7e6), ("mv-kubric", 99e6)])
def test_disk_estimate_matches_measured_shards(preset, measured_bytes):
    recipe = load_recipe(preset, {"assets.objects": "builtin", "assets.hdris": "builtin"}, "train=1")
    assert estimate_shard_bytes(recipe) == pytest.approx(measured_bytes, rel=0.05)


def test_time_estimate_matches_kubric_benchmark():
    recipe = load_recipe("mv-kubric-classic", {"assets.objects": "builtin", "assets.hdris": "builtin"}, "train=1")
    assert mvkubric.estimate(recipe).core_hours * 3600 == pytest.approx(25_500, rel=0.05)
