"""The interface of a scene builder, which decides what a scene contains and how it moves."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from mvkubric.scene_specs.assets.records import SourceRecord
from mvkubric.scene_specs.scene import AssetRef, Body, Light, Scene
from mvkubric.scene_specs.splits import SceneKey

FUNCTION_ASSET_PREFIX = "function:"  # Starts the id of an asset that a builder created and no source lists.


class RejectedSample(Exception):
    """One attempt at a scene is unusable, and another attempt may succeed. The message is recorded in `redraws`."""


class PlacementRejected(RejectedSample):
    """An object could not be placed without overlapping another."""


@dataclass(frozen=True, eq=False)
class SceneContent:
    """A scene without its cameras and surface points.

    Attributes:
        bodies: The objects, with a pose for each frame.
        hdri: The environment map.
        lights: Lights in addition to the environment map.
        fallback_description: For a fallback attempt, how it deviates from the recipe. It is recorded in `redraws`.
    """

    bodies: tuple[Body, ...]
    hdri: AssetRef
    lights: tuple[Light, ...] = ()
    fallback_description: str | None = None


class SceneBuilder(Protocol):
    """Creates the content of one recipe's scenes. `factory.create_scene_builder` selects the implementation."""

    @property
    def uses_library_materials(self) -> bool:
        """Whether objects are rendered with their assets' materials. If not, the builder may replace them."""

    @property
    def fallback_attempt_count(self) -> int:
        """The maximum number of attempts after `redraw.attempts`, if one of those raised `PlacementRejected`."""

    def create_content(self, key: SceneKey, attempt: int, shutter: float) -> SceneContent:
        """Return the content of one attempt at a scene. Equal arguments give equal content.

        Args:
            key: The scene's split and id.
            attempt: The number of earlier attempts that were rejected.
            shutter: The exposure time in frames. 0 means no motion blur.

        Raises:
            RejectedSample: If this attempt is unusable.
        """

    def get_source_records(self) -> dict[str, SourceRecord]:
        """Return the builder's inputs other than the asset library, by their key in the manifest's `assets`."""

    def restore_assets(self, key: SceneKey, scene: Scene) -> None:
        """Write to the cache the assets that the builder created for `scene`, a saved scene whose key is `key`."""

    def find_glossy_assets(self, object_ids: Sequence[str], build_scene: Callable[[SceneKey], Scene]) -> list[str]:
        """Return the ids of the objects that are known, before a run, to have a material that is not diffuse.

        Args:
            object_ids: The library's objects that the recipe's scenes sample. They must be downloaded already.
            build_scene: Builds one of the recipe's scenes, for a builder that assigns materials while it runs.
        """
