"""The content of the video and of the viewer's point cloud."""

import av
import numpy as np

import mvkubric
from mvkubric.postprocess.visualize.point_cloud import fuse_depth_maps

PANEL_SIZE = 384


def test_fused_depth_maps_put_the_floor_at_zero(twelve_camera_dataset):
    point_cloud = fuse_depth_maps(mvkubric.open(twelve_camera_dataset)[0], 1)

    heights = point_cloud.points[:, 2]
    assert heights.min() > -0.002
    assert np.mean(heights < 0.002) > 0.5
    assert point_cloud.colours.shape == point_cloud.points.shape
    assert len(point_cloud.images) == 12


def test_video_has_every_frame_of_every_view(published_dataset, tmp_path):
    mvkubric.view(published_dataset, "train/3", video=tmp_path / "views.mp4")

    with av.open(tmp_path / "views.mp4") as container:
        frames = [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
    assert len(frames) == 4
    assert frames[0].shape == (3 * PANEL_SIZE, 4 * PANEL_SIZE, 3)
    last_panel = frames[3][-PANEL_SIZE:, -PANEL_SIZE:]
    last_image = mvkubric.open(published_dataset, cameras="11")["train/3"].images()[0, 3]
    assert abs(np.median(last_panel, axis=(0, 1)) - np.median(last_image, axis=(0, 1))).max() < 6
