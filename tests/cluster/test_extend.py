"""Datasets with more cameras."""

import shutil

import imagecodecs
import pytest

import mvkubric
from support.assets import make_sky, write_archive
from support.cli import get_cli_error, run_cli, run_generate
from support.files import hash_files


def test_subset_and_extend_equal_generate(recipe, twelve_camera_dataset, tmp_path):
    generated, subset, extended = (tmp_path / name for name in ("generated", "subset", "extended"))
    source_digests = hash_files(twelve_camera_dataset, "**/*")
    run_generate(recipe, generated, "--scenes", "test=1,train=2-3", "--set", "cameras.count=4")
    assert (
        run_cli("subset", twelve_camera_dataset, "--cameras", "0-3", "--out", subset, "--keep", "both").returncode == 0
    )
    assert hash_files(subset, "*/**/*") == hash_files(generated, "*/**/*")

    result = run_cli("extend", subset, "--cameras", 12, "--out", extended)
    assert result.returncode == 0, result.stderr
    assert hash_files(extended, "**/*") == source_digests == hash_files(twelve_camera_dataset, "**/*")
    frame = "train/2/trial/img/view_3/img000000.png"
    assert not (extended / frame).samefile(subset / frame)
    assert "ask for more" in get_cli_error("extend", generated, "--cameras", 4, "--out", tmp_path / "same")


def test_extend_refuses_changed_asset_and_succeeds_once_it_is_restored(recipe, dataset, tmp_path):
    assets = shutil.copytree(recipe.parent, tmp_path / "assets")
    root = tmp_path / "extended"
    arguments = ("extend", dataset, "--cameras", 3, "--scenes", "train=2", "--out", root)
    arguments += ("--set", f"assets.hdris={assets / 'hdris.json'}")
    original_archive = (assets / "noon.tar.gz").read_bytes()
    write_archive(assets / "noon.tar.gz", {"sky.hdr": bytes(imagecodecs.rgbe_encode(make_sky(700)))})
    assert "restore it" in get_cli_error(*arguments)
    assert not root.exists()

    (assets / "noon.tar.gz").write_bytes(original_archive)
    result = run_cli(*arguments, "--link")
    assert result.returncode == 0, result.stderr
    frame = "train/2/trial/img/view_1/img000000.png"
    assert (root / frame).samefile(dataset / frame)


def test_extend_refuses_published_dataset(published_dataset, tmp_path):
    with pytest.raises(mvkubric.MvkubricError, match="side files"):
        mvkubric.extend(published_dataset, tmp_path / "extended", cameras=16)
