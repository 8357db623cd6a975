"""Datasets with fewer cameras, and outputs whose source has been replaced."""

import os
import shutil

import numpy as np
import pytest

import mvkubric
from support.card import assert_trial_matches_card
from support.cli import get_cli_error, run_cli
from support.files import hash_files

FRAME = "train/2/trial/img/view_0/img000001.png"


def load_evaluation_tracks(root):
    return np.load(root / "test/1/trial/pose3d_cached.npz")


def test_any_cameras_can_be_kept_and_choose_the_evaluation_tracks(twelve_camera_dataset, tmp_path):
    ignore = shutil.ignore_patterns("train", "test")
    packed_source = shutil.copytree(twelve_camera_dataset, tmp_path / "packed", ignore=ignore)
    root = tmp_path / "subset"
    mvkubric.subset(packed_source, root, cameras="5,10")
    assert_trial_matches_card(root / "test/1/trial")
    expected_image = (twelve_camera_dataset / "test/1/trial/img/view_10/img000002.png").read_bytes()
    assert (root / "test/1/trial/img/view_1/img000002.png").read_bytes() == expected_image
    tracks = load_evaluation_tracks(root)
    assert tracks["vis"][0, tracks["query_times"], np.arange(512)].any(axis=1).all()
    assert "CC BY 4.0" in (root / "LICENSE").read_text()
    assert "cameras 5,10" in (root / "README.md").read_text()
    assert len(mvkubric.pack(root, keep="shards")) == 2
    assert not mvkubric.verify(root).faults
    with pytest.raises(mvkubric.MvkubricError, match="no recipe"):
        mvkubric.extend(root, tmp_path / "extended", cameras=3)


def test_tracks_from_gives_same_tracks_and_queries_for_every_count(twelve_camera_dataset, tmp_path):
    for count in (2, 7):
        mvkubric.subset(
            twelve_camera_dataset, tmp_path / str(count), cameras=range(count), scenes="test", tracks_from=2
        )
    few, many = (mvkubric.open(tmp_path / name)[0].evaluation_tracks() for name in ("2", "7"))
    assert np.array_equal(few.positions, many.positions, equal_nan=True)
    assert np.array_equal(few.queries, many.queries)
    assert many.visible.any(axis=2).sum() > few.visible.any(axis=2).sum()


def test_subset_of_published_dataset_keeps_benchmark_tracks(twelve_camera_dataset, published_dataset, tmp_path):
    mvkubric.subset(published_dataset, tmp_path / "four", cameras="0-3")
    expected_positions = load_evaluation_tracks(twelve_camera_dataset)["pose"]
    assert np.array_equal(load_evaluation_tracks(tmp_path / "four")["pose"], expected_positions, equal_nan=True)
    assert not mvkubric.verify(tmp_path / "four").faults


def test_saving_over_a_frame_of_the_subset_leaves_the_source_unchanged(dataset, dataset_copy, tmp_path):
    mvkubric.subset(dataset_copy, tmp_path / "subset", cameras="0")
    (tmp_path / "subset" / FRAME).write_bytes(b"edited")
    assert hash_files(dataset_copy) == hash_files(dataset)


@pytest.mark.parametrize("link", [False, True])
def test_subset_reads_relative_symbolic_links(dataset_copy, tmp_path, link):
    """As in a Hugging Face cache."""
    (tmp_path / "blobs").mkdir()
    for index, path in enumerate(sorted(dataset_copy.glob("*/*/trial/**/*.*"))):
        blob = path.rename(tmp_path / "blobs" / str(index))
        path.symlink_to(os.path.relpath(blob, path.parent))
    root = tmp_path / "deeper/subset"
    result = run_cli("subset", dataset_copy, "--cameras", "0", "--out", root, *["--link"] * link)
    assert result.returncode == 0, result.stderr
    assert not mvkubric.verify(root).faults
    assert (root / FRAME).samefile(dataset_copy / FRAME) == link


def test_damaged_frame_is_not_copied_under_a_fresh_checksum(dataset_copy, tmp_path):
    shutil.copyfile(dataset_copy / FRAME.replace("01.png", "02.png"), dataset_copy / FRAME)
    error = get_cli_error("subset", dataset_copy, "--cameras", "0", "--out", tmp_path / "subset")
    assert f"{FRAME} does not match its checksum" in error


@pytest.mark.parametrize("cameras", ["0", "1"])
@pytest.mark.parametrize("has_recipe", [True, False])
def test_subset_refuses_replaced_source_before_writing(format1, tmp_path, cameras, has_recipe):
    """The two sources have different scenes under the id train/1, and the second also has train/2."""
    source = tmp_path / "source"
    root = tmp_path / "subset"
    ignore = None if has_recipe else shutil.ignore_patterns("dataset.yaml", ".mvkubric")
    shutil.copytree(format1 / "imported_dataset", source, ignore=ignore)
    mvkubric.subset(source, root, cameras=cameras)
    expected = hash_files(root, "**/*")
    shutil.rmtree(source)
    shutil.copytree(format1 / "builtin_dataset", source, ignore=ignore)
    shutil.copytree(format1 / "dataset/train", source / "train", dirs_exist_ok=True)
    assert "choose another --out" in get_cli_error("subset", source, "--cameras", cameras, "--out", root)
    assert hash_files(root, "**/*") == expected


def test_import_refuses_replaced_source_before_writing(format1, tmp_path):
    raw = tmp_path / "raw"
    mvkubric.export(format1 / "imported_dataset", raw, format="mvtracker")
    mvkubric.import_scenes(raw, tmp_path / "imported")
    expected = hash_files(tmp_path / "imported", "**/*")
    shutil.rmtree(raw)
    mvkubric.export(format1 / "builtin_dataset", raw, format="mvtracker")
    assert "train/1 that was made from another source" in get_cli_error("import", raw, "--out", tmp_path / "imported")
    assert hash_files(tmp_path / "imported", "**/*") == expected


@pytest.mark.parametrize("inner_path", ["train/2/trial/mine", "train/2/trial/img/view_9", "train/7", "data/mine"])
def test_output_among_source_trials_is_refused(recipe, dataset, dataset_copy, inner_path):
    commands = [
        ("subset", dataset_copy, "--cameras", "0"),
        ("export", dataset_copy, "--format", "tapvid3d"),
        ("extend", dataset_copy, "--cameras", "3"),
        ("generate", recipe),
    ]
    for command in commands:
        assert "among the trials or shards" in get_cli_error(*command, "--out", dataset_copy / inner_path)
        assert not (dataset_copy / inner_path).exists()


def test_subset_refuses_other_cameras_in_same_directory(dataset, tmp_path):
    mvkubric.subset(dataset, tmp_path / "subset", cameras="0")
    error = get_cli_error("subset", dataset, "--cameras", "1", "--out", tmp_path / "subset")
    assert "neither empty nor this same subset" in error
