"""`generate --dry-run` prints the plan that `generate` would follow."""

import os
import re

import pytest

import mvkubric
from support.cli import get_cli_error, run_cli
from support.file_server import serve_directory
from support.files import hash_files


def get_dry_run_comments(*arguments):
    result = run_cli("generate", *arguments, "--dry-run")
    assert result.returncode == 0, result.stderr
    return "\n".join(line for line in result.stdout.splitlines() if line.startswith("#"))


def parse_seconds(comments):
    hours, minutes, seconds = map(int, re.search(r"(\d+):(\d\d):(\d\d) on this machine", comments).groups())
    return 3600 * hours + 60 * minutes + seconds


def test_dry_run_counts_only_missing_scenes_and_writes_nothing(recipe, dataset, dataset_copy):
    comments = get_dry_run_comments(recipe, "--out", dataset_copy, "--scenes", "test=1,train=2-9")
    assert "6 scenes to generate with matte (3 more are finished)" in comments
    assert "its frames is 4" in get_cli_error("generate", recipe, "--out", dataset_copy, "--set=frames=5", "--dry-run")
    assert hash_files(dataset_copy, "**/*") == hash_files(dataset, "**/*")


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
def test_dry_run_follows_workers_and_device():
    arguments = ("demo", "--scenes", "train=1-20")
    one, two = (get_dry_run_comments(*arguments, "--set=render.device=cpu", "--workers", count) for count in (1, 2))
    gpu = get_dry_run_comments(*arguments, "--set=render.device=gpu", "--workers", 2)
    assert "1 at a time on the CPU" in one
    assert "2 at a time on the GPU" in gpu
    assert parse_seconds(one) > parse_seconds(two)
    assert parse_seconds(gpu) != parse_seconds(two)
    one_memory, two_memory = (float(re.search(r"([\d.]+) GB of memory", comments)[1]) for comments in (one, two))
    assert two_memory == pytest.approx(2 * one_memory, abs=0.11)


def test_estimate_matches_disk_use_and_download_size(recipe, dataset):
    with serve_directory(recipe.parent) as server:
        overrides = {"assets.objects": f"{server.url}/objects.json"}
        estimate = mvkubric.estimate(mvkubric.load_recipe(recipe, overrides, "test=1,train=2-3"))
    archive_bytes = sum((recipe.parent / f"{name}.tar.gz").stat().st_size for name in ("brick", "ball"))
    assert estimate.download_bytes == archive_bytes
    used_bytes = sum(path.stat().st_blocks * 512 for path in dataset.glob("[!.]*/**/*"))
    assert estimate.disk_bytes == pytest.approx(used_bytes, rel=0.2)


def test_finished_dataset_costs_nothing(recipe, dataset):
    estimate = mvkubric.estimate(mvkubric.load_recipe(recipe, scenes="test=1,train=2-3"), out=dataset)
    assert (estimate.scenes, estimate.finished_scenes) == (0, 3)
    assert (estimate.hours_here, estimate.disk_bytes, estimate.download_bytes) == (0, 0, 0)
