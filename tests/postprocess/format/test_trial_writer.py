"""Writing a trial's files."""

import errno

import numpy as np
import pytest

import mvkubric
from mvkubric.postprocess.format.frames import make_frame_directories, write_frame
from mvkubric.postprocess.format.trial_writer import save_arrays, write_metadata, write_tracks


def test_track_files_equal_those_of_format1(format1, tmp_path):
    trial = mvkubric.open(format1 / "dataset")["test/1"]
    tracks = trial.surface_tracks()
    write_tracks(tmp_path, (trial.metadata.get_provenance("seed"), 1), tracks.positions, tracks.visible, True)
    for name in ("pose3d.npz", "pose3d_cached.npz", "pose3d_cached_100.npz"):
        arrays = dict(np.load(tmp_path / name))
        expected_arrays = trial.read_arrays(name)
        np.testing.assert_allclose(arrays.pop("pose"), expected_arrays.pop("pose"), rtol=0, atol=1e-12)
        np.testing.assert_equal(arrays, expected_arrays)


@pytest.mark.parametrize(
    ("name", "write_file"),
    [
        ("pose3d.npz", lambda directory: save_arrays(directory / "pose3d.npz", {"pose": np.ones(3)})),
        ("metadata.yaml", lambda directory: write_metadata(directory, {})),
        ("depth/view_0/depth000000.png", lambda directory: write_frame(directory, "depth", 0, 0, np.ones((2, 2)))),
    ],
)
def test_full_disk_error_names_path(tmp_path, name, write_file):
    make_frame_directories(tmp_path, 1, [])
    (tmp_path / name).symlink_to("/dev/full")
    with pytest.raises(OSError) as raised:
        write_file(tmp_path)
    assert raised.value.errno == errno.ENOSPC
    assert raised.value.filename == str(tmp_path / name)
