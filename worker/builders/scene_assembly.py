"""From a recipe and a scene key to a `Scene`: a builder's content, plus cameras and surface points."""

import colorsys
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mvkubric.common.errors import MvkubricError
from mvkubric.scene_specs.cameras.rigs import compute_typical_pixel_size
from mvkubric.scene_specs.recipe.schema import Recipe
from mvkubric.scene_specs.sampling import make_keyed_rng, sample_in_range
from mvkubric.scene_specs.scene import Body, Material, Scene
from mvkubric.scene_specs.splits import SceneKey
from mvkubric.scene_specs.track_motion import BENCHMARK_VIEW_COUNT
from mvkubric.worker.assets.colours import decode_srgb
from mvkubric.worker.assets.library import AssetLibrary
from mvkubric.worker.assets.model import Models
from mvkubric.worker.builders.camera_placement import place_cameras
from mvkubric.worker.builders.factory import create_scene_builder
from mvkubric.worker.builders.protocol import PlacementRejected, RejectedSample, SceneBuilder, SceneContent
from mvkubric.worker.builders.scene_checks import validate_calibrated_views, validate_visible_motion
from mvkubric.worker.builders.surface_points import sample_surface_points

# A recipe whose objects repeatedly do not fit even in fallback attempts is impossible, and should fail quickly.
MAX_FALLBACK_PLACEMENT_FAILURES = 3
# The range of the colours given to meshes that have none.
MIN_HSV = (0, 0.45, 0.55)
MAX_HSV = (1, 0.95, 0.95)


def build_scene(recipe: Recipe, key: SceneKey, library: AssetLibrary) -> Scene:
    """Return the first attempt at a scene that is not rejected. Its `redraws` has one reason per rejected attempt.

    Args:
        recipe: With `key.id`, it determines the scene.
        key: The scene's split and id.
        library: The recipe's assets.

    Raises:
        MvkubricError: If every attempt is rejected, or a camera cannot be placed or sees nothing.
    """
    builder = create_scene_builder(recipe, library)
    shutter = sample_in_range(make_keyed_rng(recipe.seed, key.id, "shutter"), recipe.cameras.shutter)
    rejections: list[RejectedSample] = []
    while _can_retry(recipe, builder, rejections):
        try:
            content = builder.create_content(key, attempt=len(rejections), shutter=shutter)
            scene = _assemble_scene(recipe, key, library, content, shutter)
        except RejectedSample as rejection:
            rejections.append(rejection.with_traceback(None))  # A traceback would keep the attempt's arrays alive.
        else:
            return replace(scene, redraws=_list_rejection_reasons(rejections, content))
    raise _make_rejection_error(key, rejections)


def add_cameras(scene: Scene, recipe: Recipe, library: AssetLibrary, key: SceneKey) -> Scene:
    """Return a saved scene with the additional cameras that `build_scene` would have given it.

    Args:
        scene: The scene, whose own cameras are kept.
        recipe: The scene's recipe with a higher `cameras.count`.
        library: The recipe's assets.
        key: The scene's split and id.

    Raises:
        MvkubricError: If a camera cannot be placed or sees nothing.
    """
    create_scene_builder(recipe, library).restore_assets(key, scene)
    models = _load_models(library, scene.bodies)
    try:
        cameras = place_cameras(recipe, key, scene.bodies, models)
    except RejectedSample as rejection:
        raise MvkubricError(f"scene {key}: {rejection}") from None
    additional_cameras = cameras[len(scene.cameras) : recipe.cameras.count]
    extended_scene = replace(scene, cameras=(*scene.cameras, *additional_cameras))
    validate_calibrated_views(recipe, key, extended_scene, models)
    return extended_scene


def _can_retry(recipe: Recipe, builder: SceneBuilder, rejections: Sequence[RejectedSample]) -> bool:
    """Return whether an attempt may follow `rejections`: first `redraw.attempts` of them, and then the fallback's."""
    regular_count = recipe.redraw.attempts
    if len(rejections) < regular_count:
        return True
    is_placement_failure = [isinstance(rejection, PlacementRejected) for rejection in rejections]
    return (
        any(is_placement_failure[:regular_count])
        and sum(is_placement_failure[regular_count:]) < MAX_FALLBACK_PLACEMENT_FAILURES
        and len(rejections) < regular_count + builder.fallback_attempt_count
    )


def _assemble_scene(
    recipe: Recipe, key: SceneKey, library: AssetLibrary, content: SceneContent, shutter: float
) -> Scene:
    """Add colours, cameras and surface points to one attempt's content, and validate the result."""
    models = _load_models(library, content.bodies)
    bodies = _assign_missing_colours(recipe, key, content.bodies, models)
    cameras = place_cameras(recipe, key, bodies, models)
    points_rng = make_keyed_rng(recipe.seed, key.id, "points")
    scene = Scene(
        seed=recipe.seed,
        id=key.id,
        redraws=(),
        fps=recipe.fps,
        pixel_size=compute_typical_pixel_size(recipe),
        hdri=content.hdri,
        bodies=bodies,
        cameras=cameras[: recipe.cameras.count],
        points=sample_surface_points(points_rng, recipe.points, bodies, models, cameras[0]),
        shutter=shutter,
        lights=content.lights,
    )
    # The same cameras decide whatever `cameras.count` is, so that it cannot change which attempt is accepted.
    validate_visible_motion(recipe, replace(scene, cameras=cameras[:BENCHMARK_VIEW_COUNT]), models)
    validate_calibrated_views(recipe, key, scene, models)
    return scene


def _load_models(library: AssetLibrary, bodies: Sequence[Body]) -> Models:
    return {body.asset: library.load_model(body.asset) for body in bodies}


def _assign_missing_colours(recipe: Recipe, key: SceneKey, bodies: Sequence[Body], models: Models) -> tuple[Body, ...]:
    """Return `bodies`, with a random colour on each that has neither a material nor a colour in its mesh file."""
    coloured_bodies = list(bodies)
    for body_index, body in enumerate(bodies):
        if models[body.asset].lacks_colour and body.material is None:
            hsv = make_keyed_rng(recipe.seed, key.id, body_index, "colour").uniform(MIN_HSV, MAX_HSV)
            linear_rgb = decode_srgb(np.array(colorsys.hsv_to_rgb(*hsv)))
            coloured_bodies[body_index] = replace(body, material=Material(colour=tuple(linear_rgb.tolist())))
    return tuple(coloured_bodies)


def _list_rejection_reasons(rejections: Sequence[RejectedSample], accepted_content: SceneContent) -> tuple[str, ...]:
    reasons = [str(rejection) for rejection in rejections]
    if accepted_content.fallback_description:
        # It is not an entry of its own, because `len(redraws)` is the index of the accepted attempt.
        reasons[-1] += f" (fallback in the next attempt: {accepted_content.fallback_description})"
    return tuple(reasons)


def _make_rejection_error(key: SceneKey, rejections: Sequence[RejectedSample]) -> MvkubricError:
    """Return an error that quotes the last rejection of the most frequent type."""
    counts_by_type = Counter(type(rejection) for rejection in rejections)
    # Among equally frequent types, `max` takes the latest: the fallback may have resolved an earlier one.
    rejection = max(reversed(rejections), key=lambda rejection: counts_by_type[type(rejection)])
    return MvkubricError(f"scene {key}: rejected in {len(rejections)} of {len(rejections)} attempts: {rejection}")
