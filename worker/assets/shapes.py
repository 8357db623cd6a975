"""The shapes of the builtin objects. Each factory samples its proportions from a random generator."""

from collections.abc import Callable, Mapping
from itertools import pairwise

import numpy as np
from numpy.random import Generator

from mvkubric.common.arrays import normalize_vectors
from mvkubric.worker.assets.primitives import (
    SEGMENT_COUNT,
    Shape,
    make_box,
    make_convex_shape,
    make_ellipsoid,
    make_revolved_solid,
    make_rod,
    make_torus,
    make_union,
    make_vessel,
)


def _list_rectangle_corners(x: float, y: float) -> list[tuple[float, float]]:
    return [(-x, -y), (-x, y), (x, -y), (x, y)]


def _make_aeroplane(rng: Generator) -> Shape:
    fuselage = make_ellipsoid((0.5, 0.11, 0.11))
    wing = make_box((0.24, rng.uniform(0.8, 1.1), 0.025), (0.08, 0, 0))
    tailplane = make_box((0.12, 0.4, 0.02), (-0.4, 0, 0.01))
    fin = make_box((0.13, 0.02, 0.2), (-0.4, 0, 0.1))
    return make_union(fuselage, wing, tailplane, fin)


def _make_bottle(rng: Generator) -> Shape:
    shoulder = (rng.uniform(0.18, 0.25), rng.uniform(0.45, 0.6))
    return make_revolved_solid((0.18, 0), shoulder, (0.07, 0.78), (0.08, 1))


def _make_chair(rng: Generator) -> Shape:
    back_height = rng.uniform(0.45, 0.65)
    seat = make_box((0.56, 0.56, 0.06), (0, 0, 0.46))
    back = make_box((0.05, 0.52, back_height), (-0.24, 0, 0.47 + back_height / 2))
    legs = [make_box((0.07, 0.07, 0.45), (x, y, 0.225)) for x, y in _list_rectangle_corners(0.22, 0.22)]
    return make_union(seat, back, *legs)


def _make_cog(rng: Generator) -> Shape:
    angles = np.linspace(0, 2 * np.pi, rng.integers(7, 12), endpoint=False)
    directions = np.c_[np.cos(angles), np.sin(angles), np.zeros_like(angles)]
    teeth = [make_rod(0.3 * direction, 0.5 * direction, 0.08, 0.05, side_count=6) for direction in directions]
    return make_union(make_rod((0, 0, -0.1), (0, 0, 0.1), 0.38), *teeth)


def _make_crate(rng: Generator) -> Shape:
    depth = rng.uniform(0.5, 0.7)
    height = rng.uniform(0.2, 0.35)
    bottom = make_box((0.98, depth - 0.04, 0.03), (0, 0, 0.03))
    ends = [make_box((0.04, depth, height), (x, 0, height / 2)) for x in (-0.5, 0.5)]
    sides = [make_box((0.99, 0.04, height - 0.02), (0, y * (depth - 0.06), height / 2)) for y in (-0.5, 0.5)]
    return make_union(bottom, *ends, *sides)


def _make_creature(rng: Generator) -> Shape:
    leg_length = rng.uniform(0.25, 0.45)
    head_height = rng.uniform(0.15, 0.45)
    torso = make_ellipsoid((0.42, 0.22, 0.24))
    neck = make_rod((0.25, 0, 0), (0.48, 0, head_height), 0.12, 0.07)
    head = make_ellipsoid((0.17, 0.11, 0.11), (0.55, 0, head_height))
    tail = make_rod((-0.3, 0, 0.05), (-0.7, 0, 0.15), 0.08, 0.02)
    hips = _list_rectangle_corners(0.22, 0.1)
    legs = [make_rod((x, y, 0), (x * 1.1, y * 1.3, -leg_length), 0.08, 0.055) for x, y in hips]
    return make_union(torso, neck, head, tail, *legs)


def _make_dumbbell(rng: Generator) -> Shape:
    weights = [make_rod((x, 0, 0), (x * 0.5, 0, 0), rng.uniform(0.18, 0.26), side_count=6) for x in (-0.5, 0.5)]
    return make_union(make_rod((-0.4, 0, 0), (0.4, 0, 0), 0.06), *weights)


def _make_ladder(rng: Generator) -> Shape:
    rails = [make_box((1, 0.04, 0.09), (0, y, 0)) for y in (-0.18, 0.18)]
    rungs = [make_rod((x, -0.18, 0), (x, 0.18, 0), 0.025) for x in np.linspace(-0.4, 0.4, rng.integers(4, 7))]
    return make_union(*rails, *rungs)


def _make_lorry(rng: Generator) -> Shape:
    cargo_height = rng.uniform(0.2, 0.4)
    cargo = make_box((0.68, 0.4, cargo_height), (-0.15, 0, cargo_height / 2))
    cab = make_box((0.34, 0.36, 0.26), (0.33, 0, 0.14))
    wheels = [make_rod((x, y, 0), (x, y * 1.5, 0), 0.11) for x, y in _list_rectangle_corners(0.3, 0.16)]
    return make_union(cargo, cab, *wheels)


def _make_mallet(rng: Generator) -> Shape:
    handle = make_rod((0, 0, 0), (0.9, 0, 0), 0.045)
    head = make_box((0.22, rng.uniform(0.35, 0.5), 0.2), (0.88, 0, 0))
    return make_union(handle, head)


def _make_mug(rng: Generator) -> Shape:
    height = rng.uniform(0.9, 1.2)
    handle_points = [(0.46, 0, 0.2 * height), (0.8, 0, 0.3 * height), (0.8, 0, 0.7 * height), (0.46, 0, 0.8 * height)]
    handle_segments = [make_rod(start, end, 0.05) for start, end in pairwise(handle_points)]
    handle_joints = [make_ellipsoid((0.06, 0.06, 0.06), point) for point in handle_points[1:3]]
    return make_union(make_vessel(0.06, (0.47, 0), (0.5, height)), *handle_segments, *handle_joints)


def _make_rock(rng: Generator) -> Shape:
    directions = normalize_vectors(rng.normal(size=(24, 3)))
    return make_convex_shape(directions * rng.uniform(0.5, 1, 3))


def _make_table(rng: Generator) -> Shape:
    depth = rng.uniform(0.5, 0.8)
    height = rng.uniform(0.35, 0.6)
    top = make_box((1, depth, 0.06), (0, 0, height))
    leg_positions = _list_rectangle_corners(0.42, depth / 2 - 0.08)
    legs = [make_rod((x, y, 0), (x, y, height), 0.035, 0.05) for x, y in leg_positions]
    return make_union(top, *legs)


def _make_vase(rng: Generator) -> Shape:
    return make_revolved_solid((0.16, 0), (rng.uniform(0.28, 0.36), 0.3), (0.24, 0.55), (0.1, 0.8), (0.19, 1))


# The keys are `scene_specs.assets.sources.BUILTIN_SHAPE_NAMES`.
SHAPE_FACTORIES: Mapping[str, Callable[[Generator], Shape]] = {
    "aeroplane": _make_aeroplane,
    "bottle": _make_bottle,
    "bowl": lambda rng: make_vessel(0.04, (0.22, 0), (0.42, 0.13), (0.5, rng.uniform(0.26, 0.4))),
    "card": lambda rng: make_box((1, rng.uniform(0.55, 0.8), 0.025)),
    "carton": lambda rng: make_box((1, rng.uniform(0.5, 0.8), rng.uniform(0.2, 0.45))),
    "chair": _make_chair,
    "cog": _make_cog,
    "crate": _make_crate,
    "creature": _make_creature,
    "dumbbell": _make_dumbbell,
    "ladder": _make_ladder,
    "lorry": _make_lorry,
    "mallet": _make_mallet,
    "mug": _make_mug,
    "plate": lambda rng: make_vessel(0.05, (rng.uniform(0.25, 0.35), 0), (0.5, 0.09)),
    "ring": lambda rng: make_torus(0.4, rng.uniform(0.07, 0.15)),
    "rock": _make_rock,
    "table": _make_table,
    "tin": lambda rng: make_rod((0, 0, 0), (0, 0, 1), rng.uniform(0.22, 0.36), side_count=SEGMENT_COUNT),
    "vase": _make_vase,
}
