"""Scenes from a user's Kubric function. Each test starts Kubric, which takes several seconds."""

import shutil
from contextlib import closing

import numpy as np
import psutil
import pytest

import mvkubric
from mvkubric.common.stage_timer import StageTimer
from mvkubric.scene_specs.splits import SceneKey
from mvkubric.worker.assets.library import AssetLibrary
from mvkubric.worker.builders.scene_assembly import build_scene
from mvkubric.worker.render import RenderSettings, open_renderer
from support.card import assert_trial_matches_card
from support.cli import get_cli_error, run_generate
from support.files import ROOT

pytestmark = pytest.mark.slow

SMALL_RUN_OPTIONS = [
    "--scenes=test=1,train=2",
    "--set=resolution=64",
    "--set=frames=4",
    "--set=cameras.count=2",
    "--set=objects={thrown: {count: 0}, resting: {count: 4}}",
    "--set=render.quality=draft",
]
# A slab falls beside a cone, under an area light. A test appends its own statements.
FUNCTION_TEMPLATE = """
import os, sys
import kubric as kb, trimesh
from kubric.simulator import PyBullet

def build(draw):
    scene = kb.Scene(frame_start=1, frame_end=draw.frames, frame_rate=draw.fps)
    scene.ambient_illumination = kb.Color(0.2, 0.2, 0.2)
    simulator = PyBullet(scene, draw.scratch)
    floor = kb.Cube(scale=(50, 50, 1), position=(0, 0, -1), static=True)
    slab = kb.Cube(name="slab", scale=(1, 0.5, 0.25), position=(0, 0, 3), euler=(0, 0, 1.5707963))
    mesh_path = str(draw.scratch / "cone.obj")
    trimesh.creation.cone(0.5, 1).export(mesh_path)
    cone = kb.FileBasedObject(render_filename=mesh_path, simulation_filename=None, static=True, position=(2, 0, 0))
    lamp = kb.RectAreaLight(name="lamp", position=(0, 0, 6), intensity=300)
    scene += [floor, slab, cone, lamp]
    simulator.run(frame_start=1)
    {statements}
    return scene
"""


@pytest.fixture
def build_function_scene(recipe, tmp_path):
    """A function that builds scene train/1 of the template with more statements, and returns it with its assets."""

    def build_with_statements(statements="", options=None):
        (tmp_path / "function.py").write_text(FUNCTION_TEMPLATE.format(statements=statements))
        overrides = {"kubric.function": f"{tmp_path}/function.py:build", "kubric.options": options or {}}
        function_recipe = mvkubric.load_recipe(recipe, overrides)
        library = AssetLibrary(function_recipe)
        scene = build_scene(function_recipe, SceneKey("train", 1), library)
        return scene, library.load_scene_assets(scene)

    return build_with_statements


def measure_brightness(scene, assets, engine="cycles"):
    with closing(open_renderer(scene, assets, RenderSettings(engine, "cpu", "draft", 2), StageTimer())) as renderer:
        return renderer.render_image(0, 0)[..., :3].mean()


@pytest.mark.parametrize("engine", ["cycles", "matte"])
def test_example_generates_valid_scenes_that_share_no_asset_across_splits(tmp_path, engine):
    example_path = shutil.copytree(ROOT / "examples", tmp_path / "my examples") / "movi.yaml"
    output_directory = tmp_path / "out"
    options = list(SMALL_RUN_OPTIONS)
    if engine == "matte":
        options += ["--set=render.engine=matte", "--set=kubric.options={glossy: false}"]
    run_generate(example_path, output_directory, *options)

    test_provenance, train_provenance = (trial.metadata.provenance for trial in mvkubric.open(output_directory))
    assert test_provenance["engine"] == engine
    assert len(test_provenance["objects"]) == 12
    assert test_provenance["hdri"] != train_provenance["hdri"]
    assert set(test_provenance["objects"]) & set(train_provenance["objects"]) == {"function:cube", "function:sphere"}
    for scene_name in ("test/1", "train/2"):
        assert_trial_matches_card(output_directory / scene_name / "trial")

    with example_path.with_suffix(".py").open("a") as file:
        file.write("# changed\n")
    assert "has changed" in get_cli_error("generate", example_path, "--out", output_directory, *options)


def test_scene_keeps_shapes_motion_and_lights(build_function_scene):
    scene, assets = build_function_scene()
    slab_tracks = scene.compute_tracks()[:, scene.points.instance_ids == 1]
    assert np.ptp(slab_tracks[0], axis=0) == pytest.approx([1, 2, 0.5], abs=0.02)
    free_fall_heights = [3.25 - 10 * (frame / 12) ** 2 / 2 for frame in range(4)]
    assert slab_tracks[..., 2].max(axis=1) == pytest.approx(free_fall_heights, abs=0.01)

    assert measure_brightness(scene, assets) > measure_brightness(*build_function_scene("lamp.intensity = 0")) + 5
    with pytest.raises(mvkubric.MvkubricError, match="area light"):
        measure_brightness(scene, assets, "matte")


def test_function_gets_its_options_directory_and_sibling_modules(build_function_scene, tmp_path):
    # `records` is also the name of a module of the Blender program.
    (tmp_path / "records.py").write_text("INTENSITY = 123")
    statements = [
        "import records",
        "lamp.intensity = records.INTENSITY",
        "kb.renderer.Blender(kb.Scene())",
        "open('report', 'w').write(repr([dict(draw.options), draw.id, draw.split, os.environ['NO_GCE_CHECK']]))",
    ]
    options = {"size": [1.5, 2.5], "label": "é 012", "count": 3}
    scene, _ = build_function_scene("; ".join(statements), options)
    assert scene.lights[0].power == 123
    assert (tmp_path / "report").read_text() == repr([options | {"size": (1.5, 2.5)}, 1, "train", "true"])


def test_rejected_attempts_share_one_process_which_is_then_closed(build_function_scene, tmp_path):
    statements = [
        "print(os.getpid(), draw.rng.rand(), file=open('calls', 'a'), flush=True)",
        "if len(open('calls').readlines()) == 1: raise RuntimeError('Failed to place', slab)",
        "if len(open('calls').readlines()) == 2: cone.position = (45, 0, 0); cone.keyframes.clear()",
    ]
    scene, _ = build_function_scene("\n    ".join(statements))
    assert len(scene.redraws) == 2
    assert "failed to place" in scene.redraws[0]
    assert "leaves the dome" in scene.redraws[1]
    pids, random_values = zip(*(line.split() for line in (tmp_path / "calls").read_text().splitlines()), strict=True)
    assert len(set(pids)) == 1
    assert len(set(random_values)) == 3
    assert not psutil.pid_exists(int(pids[0]))


@pytest.mark.parametrize(
    ("statements", "expected_pattern"),
    [
        ("slab.material = kb.FlatMaterial()", "Cube 'slab.* has a FlatMaterial"),
        (
            "slab.material = kb.PrincipledBSDFMaterial(transmission=1, emission=kb.Color(1, 0, 0))",
            "slab.* with transmission and emission",
        ),
        ("floor.material = kb.PrincipledBSDFMaterial()", "is a glossy floor"),
        (
            "lamp.keyframe_insert('intensity', 1); lamp.intensity = 9; lamp.keyframe_insert('intensity', 2)",
            "lamp.* has a changing intensity",
        ),
        ("scene += kb.Sphere(name='unsimulated')", "unsimulated.* has no keyframes"),
        ("scene.background = kb.Color(1, 0, 0)", r"has background=\(1.0, 0.0, 0.0\)"),
        ("scene.frame_end = 9", "has 9 frames"),
        ("1 / 0", r"function.py, line 18: ZeroDivisionError"),
        ("import not_installed", r"No module named 'not_installed'.* uv pip install --python .*kubric-"),
    ],
)
def test_unsupported_scene_or_exception_is_reported_by_name(build_function_scene, statements, expected_pattern):
    with pytest.raises(mvkubric.MvkubricError, match=expected_pattern):
        build_function_scene(statements)
