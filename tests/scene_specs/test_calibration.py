"""Loading calibrated rigs, through the public API."""

import numpy as np
import pytest
import yaml

from mvkubric import MvkubricError, load_recipe

INTRINSICS = [[280, 0, 126], [0, 282, 131], [0, 0, 1]]  # For 256 x 256, the demo's resolution.
OPENGL_AXES = np.diag([1, -1, -1, 1])


def make_extrinsics(position, target=(0, 0, 0.5)):
    forward = np.subtract(target, position) / np.linalg.norm(np.subtract(target, position))
    right = np.cross(forward, (0, 0, 1))
    right /= np.linalg.norm(right)
    camera_to_world = np.eye(4)
    camera_to_world[:3] = np.column_stack([right, np.cross(forward, right), forward, position])
    return np.linalg.inv(camera_to_world)


def make_rig(intrinsics=INTRINSICS, **fields):
    """Return six cameras around the origin, at elevations from 17 to 54 degrees."""
    positions = [(8 * np.cos(index), 8 * np.sin(index), 2.5 + 1.7 * index) for index in range(6)]
    return [
        {"intrinsics": intrinsics, "extrinsics": make_extrinsics(position).round(6).tolist(), **fields}
        for position in positions
    ]


def write_recipe(path, **values):
    path.write_text(yaml.safe_dump(values))
    return path


def get_intrinsics(recipe):
    return np.array(recipe.cameras.calibration[0].intrinsics)


@pytest.mark.parametrize("inherited", [{}, {"rig": "ring", "count": 8, "motion": "orbit"}])
def test_calibration_replaces_inherited_rig_count_and_motion(tmp_path, inherited):
    base_path = write_recipe(tmp_path / "base.yaml", extends="demo", cameras=inherited)
    rig_path = write_recipe(tmp_path / "rig.yaml", extends="base.yaml", cameras={"calibration": make_rig()})
    recipes = [
        load_recipe(rig_path),
        load_recipe(base_path, {"cameras.calibration": make_rig()}),
        load_recipe(base_path, {"cameras": {"calibration": tuple(make_rig())}}),
    ]
    for recipe in recipes:
        assert (recipe.cameras.rig, recipe.cameras.count, recipe.cameras.motion) == ("calibrated", 6, "static")
        assert get_intrinsics(recipe).tolist() == INTRINSICS


def test_count_beside_or_after_calibration_applies(tmp_path):
    beside_path = write_recipe(tmp_path / "a.yaml", extends="demo", cameras={"count": 3, "calibration": make_rig()})
    assert load_recipe(beside_path).cameras.count == 3
    assert load_recipe(beside_path, {"cameras.count": 5}).cameras.count == 5
    assert load_recipe("demo", {"cameras.count": 2, "cameras.calibration": make_rig()}).cameras.count == 2


@pytest.mark.parametrize("beside", [{}, {"resolution": 256}])
@pytest.mark.parametrize("side", [64, 300, 1024])
def test_new_resolution_scales_intrinsics(tmp_path, beside, side):
    rig_path = write_recipe(tmp_path / "rig.yaml", extends="demo", cameras={"calibration": make_rig()}, **beside)
    expected = np.diag([side / 256, side / 256, 1]) @ INTRINSICS
    recipe = load_recipe(rig_path, {"resolution": side})
    assert get_intrinsics(recipe) == pytest.approx(expected)
    assert load_recipe(write_recipe(tmp_path / "child.yaml", extends="rig.yaml", resolution=side)) == recipe
    assert load_recipe(write_recipe(tmp_path / "printed.yaml", **recipe.model_dump(mode="json"))) == recipe


def test_later_resolution_that_matches_intrinsics_does_not_scale_them(tmp_path):
    intrinsics = [[600, 0, 318], [0, 600, 243], [0, 0, 1]]
    rig_path = write_recipe(tmp_path / "rig.yaml", cameras={"calibration": make_rig(intrinsics)})
    assert get_intrinsics(load_recipe(rig_path, {"resolution": [640, 480]})).tolist() == intrinsics


def test_resolution_with_other_aspect_ratio_is_rejected(tmp_path):
    rig_path = write_recipe(tmp_path / "rig.yaml", extends="demo", cameras={"calibration": make_rig()})
    with pytest.raises(MvkubricError, match=r"for 256 x 256 pixels.*aspect ratio.*\[128, 128\]"):
        load_recipe(rig_path, {"resolution": [128, 72]})


@pytest.mark.parametrize("side", [64, 512])
def test_intrinsics_for_other_image_size_are_rejected(side):
    with pytest.raises(MvkubricError, match=r"calibration\.0: the principal point \(126, 131\).*image_size"):
        load_recipe("demo", {"cameras.calibration": make_rig(), "resolution": side})


def test_image_size_scales_intrinsics_and_allows_off_centre_principal_point(tmp_path):
    rig = make_rig([[1500, 0, 480], [0, 1500, 540], [0, 0, 1]], image_size=[1920, 1080])
    recipe = load_recipe("demo", {"cameras.calibration": rig, "resolution": [480, 270]})
    assert get_intrinsics(recipe).tolist() == [[375, 0, 120], [0, 375, 135], [0, 0, 1]]
    assert load_recipe(write_recipe(tmp_path / "printed.yaml", **recipe.model_dump(mode="json"))) == recipe
    assert list(recipe.get_content_settings()["cameras"]["calibration"][0]) == ["intrinsics", "extrinsics"]


@pytest.mark.parametrize("index", range(6))
@pytest.mark.parametrize(
    ("convert", "expected_message"),
    [(np.linalg.inv, "camera-to-world"), (lambda extrinsics: OPENGL_AXES @ extrinsics, "OpenGL")],
    ids=["inverted", "opengl"],
)
def test_one_camera_in_other_convention_is_rejected(index, convert, expected_message):
    rig = make_rig()
    rig[index]["extrinsics"] = convert(np.array(rig[index]["extrinsics"])).round(6).tolist()
    with pytest.raises(MvkubricError, match=rf"calibration\.{index}: .*{expected_message}"):
        load_recipe("demo", {"cameras.calibration": rig})


@pytest.mark.parametrize("target", [(12, 10, 3), (11, 0, 20)], ids=["sideways", "up"])
def test_camera_that_sees_no_object_is_rejected(target):
    rig = make_rig()
    rig[4]["extrinsics"] = make_extrinsics((12, 0, 3), target).round(6).tolist()
    with pytest.raises(MvkubricError, match=r"calibration\.4: .*sees none of the objects"):
        load_recipe("demo", {"cameras.calibration": rig})


def test_cameras_aimed_anywhere_among_objects_are_accepted():
    rng = np.random.default_rng(0)
    rig = []
    for _ in range(256):
        azimuth = rng.uniform(0, 2 * np.pi)
        elevation = np.radians(rng.uniform(5, 85))
        direction = [np.cos(elevation) * np.cos(azimuth), np.cos(elevation) * np.sin(azimuth), np.sin(elevation)]
        target = rng.uniform((-3, -3, 0), (3, 3, 2))
        extrinsics = make_extrinsics(rng.uniform(8, 14) * np.array(direction), target)
        rig.append({"intrinsics": INTRINSICS, "extrinsics": extrinsics.round(4).tolist()})
    assert load_recipe("demo", {"cameras.calibration": rig}).cameras.count == 256
