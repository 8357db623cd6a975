"""How the materials of assets reach scenes and renderers."""

from dataclasses import replace

import numpy as np
import pytest
import trimesh

from mvkubric import load_recipe
from mvkubric.scene_specs.scene import Light, Material, Scene
from mvkubric.scene_specs.splits import SceneKey
from mvkubric.worker.asset_check import check_assets
from mvkubric.worker.assets.library import AssetLibrary
from mvkubric.worker.builders.scene_assembly import build_scene
from mvkubric.worker.jobs import AssetCheckJob
from support.assets import make_object_files, make_sky, write_archive, write_sources, write_tiny_recipe
from support.rendering import render_views
from support.scenes import make_static_scene, make_test_camera


def test_each_body_without_a_colour_gets_its_own_and_the_scene_file_keeps_it(tmp_path):
    source_directory = tmp_path / "assets"
    write_sources(source_directory)
    files = make_object_files(trimesh.creation.box())
    del files["visual.mtl"]
    files["visual.obj"] = files["visual.obj"].replace("skin", "(null)")
    write_archive(source_directory / "brick.tar.gz", files)
    recipe = load_recipe(write_tiny_recipe(source_directory), {"objects.thrown": {"count": 7, "spread": 4}})
    build_scene(recipe, SceneKey("train", 1), AssetLibrary(recipe)).save(tmp_path / "scene.npz")
    bodies = Scene.load(tmp_path / "scene.npz").bodies
    brick_colours = [body.material.colour for body in bodies if body.asset.id == "brick"]
    assert len(set(brick_colours)) == len(brick_colours) > 1
    assert {body.material for body in bodies if body.asset.id == "ball"} == {None}


def test_glossy_material_becomes_diffuse_only_with_render_flatten(tmp_path):
    write_sources(tmp_path / "assets", specular=0.5)
    recipe_path = write_tiny_recipe(tmp_path / "assets")
    glossy_recipe = load_recipe(recipe_path)
    flattened_recipe = load_recipe(recipe_path, {"render.flatten": True})
    assert check_assets(AssetCheckJob(recipe=glossy_recipe)).glossy
    assert not check_assets(AssetCheckJob(recipe=flattened_recipe)).glossy
    library = AssetLibrary(flattened_recipe)
    scene = build_scene(flattened_recipe, SceneKey("train", 1), library)
    assert np.ptp(render_views(scene, library.load_scene_assets(scene), "matte", "draft")[0]) > 50
    with pytest.raises(AssertionError, match="is glossy"):
        render_views(scene, AssetLibrary(glossy_recipe).load_scene_assets(scene), "matte", "draft")


def test_cycles_renders_a_sharp_reflection_on_metal(tmp_path):
    is_left_half = np.arange(64)[None, :, None] < 32
    red_and_blue_sky = np.where(is_left_half, (2, 0.02, 0.02), (0.02, 0.02, 2)).repeat(32, axis=0).astype(np.float32)
    sphere = trimesh.creation.icosphere(4, 1).apply_translation((0, 0, 9))
    camera = make_test_camera((48, 48), (-4, 0, 9), (0, 0, 9))
    scene, assets = make_static_scene(tmp_path, [sphere], [camera], red_and_blue_sky)

    def measure_edge_contrast(material):
        body = replace(scene.bodies[0], material=material)
        (image,) = render_views(replace(scene, bodies=(body,)), assets, "cycles")
        return abs(image[19, 21, 0] - image[19, 26, 0])

    assert measure_edge_contrast(Material(0.5, 0.05, 1, (1, 1, 1))) > 120
    assert measure_edge_contrast(Material(colour=(1, 1, 1))) < 40


def test_matte_matches_cycles_for_a_sun_light_and_a_colour_override(tmp_path):
    sphere = trimesh.creation.icosphere(3, 1).apply_translation((0, 0, 1.2))
    camera = make_test_camera((64, 48), (3, -6, 4), (0, 0, 0.5))
    base_scene, assets = make_static_scene(tmp_path, [sphere], [camera], 0.3 * make_sky())
    sun_pose = tuple(trimesh.transformations.euler_matrix(0.7, 0.5, 0).ravel())
    body = replace(base_scene.bodies[0], material=Material(colour=(0.7, 0.2, 0.05)))
    scene = replace(base_scene, bodies=(body,), lights=(Light("sun", sun_pose, (1, 0.9, 0.7), 3, ()),))
    (matte_image,) = render_views(scene, assets, "matte")
    (cycles_image,) = render_views(scene, assets, "cycles")
    (base_image,) = render_views(base_scene, assets, "matte")
    assert np.sqrt(np.mean((matte_image - cycles_image) ** 2)) < 2
    assert abs(matte_image - base_image).mean() > 20
