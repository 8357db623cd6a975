"""Importing raw multi-view Kubric scenes, which the mvtracker export writes."""

import shutil

import numpy as np
import pytest
from PIL import Image

import mvkubric
from support.cli import run_cli


@pytest.mark.parametrize("fixture_name", ["twelve_camera_dataset", "moving_camera_dataset"])
def test_export_and_import_round_trip(request, fixture_name, tmp_path):
    source = request.getfixturevalue(fixture_name)
    mvkubric.export(source, tmp_path / "raw", format="mvtracker")

    result = mvkubric.import_scenes(tmp_path / "raw", tmp_path / "imported", keep="shards")

    assert not result.skipped
    for expected, actual in zip(mvkubric.open(source), mvkubric.open(tmp_path / "imported"), strict=True):
        assert actual.key == expected.key
        assert actual.metadata.moving_cams == expected.metadata.moving_cams
        expected_tracks = expected.tracks()
        actual_tracks = actual.tracks()
        assert np.array_equal(actual_tracks.positions, expected_tracks.positions)
        assert np.array_equal(actual_tracks.visible, expected_tracks.visible)
        assert np.array_equal(actual_tracks.names, expected_tracks.names)
        assert np.array_equal(actual.images(), expected.images())
        assert abs(actual.depths() - expected.depths()).max() < 0.0011
        expected_pixels, _ = expected.project(expected_tracks.positions)
        actual_pixels, _ = actual.project(expected_tracks.positions)
        assert actual_pixels == pytest.approx(expected_pixels)
    assert not mvkubric.verify(tmp_path / "imported").faults


def test_import_accepts_gaps_and_names_skipped_scenes(twelve_camera_dataset, tmp_path):
    mvkubric.export(twelve_camera_dataset, tmp_path / "raw", format="mvtracker", scenes="train", cameras="0-2")
    raw = tmp_path / "raw/kubric-multiview/train"
    output_directory = tmp_path / "imported"

    # Scene 40 is valid, with a gap in its view numbers and invalid depths in four rows.
    (raw / "3").rename(raw / "40")
    shutil.rmtree(raw / "40/view_1")
    depth = np.array(Image.open(raw / "40/view_2/depth_00001.tiff"))
    depth[:4] = np.array([1e10, 1e10, np.inf, np.nan])[:, None]
    Image.fromarray(depth).save(raw / "40/view_2/depth_00001.tiff")

    shutil.copytree(raw / "2", raw / "7", ignore=shutil.ignore_patterns("view_*"))
    for name in ("8", "9", "10", "11"):
        shutil.copytree(raw / "2", raw / name)
    (raw / "8/view_0/rgba_00003.png").unlink()
    (raw / "9/view_1/depth_00002.tiff").write_bytes(b"truncated")
    shutil.copy(raw / "10/view_0/metadata.json", raw / "10/view_1")
    shutil.copytree(raw / "11/view_2", raw / "11/view_01")
    (raw / "notes").mkdir()
    expected_reasons = [
        "7: has no views",
        "8: view_0 has 3 images",
        "9: view_1/depth_00002.tiff cannot",
        "10: view_1/tracks_2d.npz",
        "11: view_1 has the same number as view_01",
        "notes: is not named",
    ]

    result = run_cli("import", raw, "--out", output_directory)

    assert result.returncode == 0
    assert "holds 2 scenes; 6 " in result.stdout
    for reason in expected_reasons:
        assert f"skipped {raw}/{reason}" in result.stderr
    original = mvkubric.open(twelve_camera_dataset, cameras="0,2")["train/3"]
    imported = mvkubric.open(output_directory)["train/40"]
    assert np.array_equal(imported.tracks().visible, original.tracks().visible)
    assert not imported.depths()[1, 1, :4].any()
    assert imported.depths()[1, 1, 4:].all()

    shutil.copy(raw / "2/view_0/rgba_00003.png", raw / "8/view_0")
    assert [key.id for key in mvkubric.import_scenes(raw, output_directory).scenes] == [2, 8, 40]
    assert not mvkubric.verify(output_directory).faults
