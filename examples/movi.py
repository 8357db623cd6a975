"""A MOVi-style scene: 8 primitives and the recipe's objects, thrown towards the origin under an HDRI and a sun."""

import kubric as kb
import numpy as np
from kubric.simulator import PyBullet

SPAWN_REGION = [(-4, -4, 1), (4, 4, 5)]


def sample_material(rng, is_glossy):
    """Return a material of random hue. It is metal or plastic if `is_glossy`, and diffuse otherwise."""
    colour = kb.random_hue_color(saturation=0.9, value=0.8, rng=rng)
    if not is_glossy:
        return kb.PrincipledBSDFMaterial(color=colour, specular=0, roughness=1)
    if rng.rand() < 0.5:
        return kb.PrincipledBSDFMaterial(color=colour, metallic=1, roughness=0.2)
    return kb.PrincipledBSDFMaterial(color=colour, specular=0.33, roughness=0.7)


def build(draw):
    """Return a simulated `kubric.Scene`. docs/kubric-scenes.md lists the attributes of `draw`."""
    rng = draw.rng
    scene = kb.Scene(frame_start=0, frame_end=draw.frames - 1, frame_rate=draw.fps, step_rate=240)
    simulator = PyBullet(scene, draw.scratch)
    scene += kb.Cube(name="floor", scale=(100, 100, 1), position=(0, 0, -1), static=True, friction=0.3)
    scene += kb.DirectionalLight(name="sun", position=(3, -2, 5), look_at=(0, 0, 0), intensity=1.5)
    scene.metadata["hdri"] = draw.hdri

    for body in draw.objects:
        body.scale = rng.uniform(1.5, 3) / np.ptp(body.bounds, axis=0).max()
        body.mass = 1
    primitives = [
        primitive_class(scale=rng.uniform(0.4, 0.9), material=sample_material(rng, draw.options["glossy"]))
        for primitive_class in [kb.Cube, kb.Sphere] * 4
    ]
    for body in [*draw.objects, *primitives]:
        scene += body
        kb.move_until_no_overlap(body, simulator, spawn_region=SPAWN_REGION, rng=rng)
        body.velocity = rng.uniform((-4, -4, 0), (4, 4, 0)) - body.position * (1, 1, 0)
    simulator.run()
    return scene
