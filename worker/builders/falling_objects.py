"""The default scene builder."""

from collections.abc import Callable, Sequence

from mvkubric.scene_specs.assets.records import SourceRecord
from mvkubric.scene_specs.recipe.schema import Recipe
from mvkubric.scene_specs.sampling import make_keyed_rng
from mvkubric.scene_specs.scene import Body, Scene
from mvkubric.scene_specs.splits import SceneKey
from mvkubric.worker.assets.library import AssetLibrary
from mvkubric.worker.assets.model import read_materials
from mvkubric.worker.builders.object_placement import FIXED_REGION_SCHEDULE, GROWING_REGION_SCHEDULE
from mvkubric.worker.builders.physics import Motion, simulate_objects
from mvkubric.worker.builders.protocol import SceneContent

FALLBACK_ATTEMPT_COUNT = 8


class FallingObjectsBuilder:
    """A `SceneBuilder` in which some objects settle on the floor, and then more are thrown among them.

    The first `redraw.attempts` attempts place every object in the recipe's spawn region. The fallback attempts
    enlarge the region in steps for each object that does not fit, which meshes as bulky as a cube need.
    """

    uses_library_materials = True
    fallback_attempt_count = FALLBACK_ATTEMPT_COUNT

    def __init__(self, recipe: Recipe, library: AssetLibrary) -> None:
        self._recipe = recipe
        self._library = library

    def create_content(self, key: SceneKey, attempt: int, shutter: float) -> SceneContent:
        """Sample the scene's assets and simulate their motion. See `SceneBuilder.create_content`."""
        selection = self._library.sample_assets(key)
        resting_count = len(selection.resting)
        object_ids = (*selection.resting, *selection.thrown)
        references = [self._library.get_reference("objects", asset_id) for asset_id in object_ids]
        models = [self._library.load_model(reference) for reference in references]
        is_fallback = attempt >= self._recipe.redraw.attempts
        motions = simulate_objects(
            self._recipe,
            resting=models[:resting_count],
            thrown=models[resting_count:],
            rng=make_keyed_rng(self._recipe.seed, key.id, "physics", attempt),
            shutter=shutter,
            schedule=GROWING_REGION_SCHEDULE if is_fallback else FIXED_REGION_SCHEDULE,
        )
        bodies = tuple(
            Body(
                reference,
                motion.scale,
                thrown=index >= resting_count,
                poses=motion.poses,
                shutter_poses=motion.shutter_poses,
            )
            for index, (reference, motion) in enumerate(zip(references, motions, strict=True))
        )
        return SceneContent(
            bodies,
            hdri=self._library.get_reference("hdris", selection.hdri),
            fallback_description=_describe_region_growth(motions),
        )

    def get_source_records(self) -> dict[str, SourceRecord]:
        """Return no records: the asset library is the only input."""
        return {}

    def restore_assets(self, key: SceneKey, scene: Scene) -> None:
        """Do nothing: the library unpacks each of this builder's assets on first use."""

    def find_glossy_assets(self, object_ids: Sequence[str], build_scene: Callable[[SceneKey], Scene]) -> list[str]:
        """Return those of `object_ids` that have a material that is not diffuse. No scene is built."""
        return [asset_id for asset_id in object_ids if self._is_glossy(asset_id)]

    def _is_glossy(self, asset_id: str) -> bool:
        reference = self._library.get_reference("objects", asset_id)
        materials = read_materials(self._library.unpack_asset("objects", reference))
        return not all(material.is_diffuse for material in materials)


def _describe_region_growth(motions: Sequence[Motion]) -> str | None:
    region_scales = [motion.region_scale for motion in motions]
    enlarged_count = sum(region_scale > 1 for region_scale in region_scales)
    if not enlarged_count:
        return None
    return f"spawn region scaled by up to {max(region_scales):g} for {enlarged_count} of {len(motions)} objects"
