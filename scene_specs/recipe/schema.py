"""The recipe: every value that determines a dataset. Lengths are in scene units.

Recipes that datasets have recorded are validated by this schema too, so it must keep accepting what it once accepted.
Checks that apply only to a user's input are in `loading`.
"""

import re
from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from mvkubric.scene_specs.cameras.calibration import Calibration
from mvkubric.scene_specs.engines import Engine, Quality
from mvkubric.scene_specs.layers import Layer
from mvkubric.scene_specs.recipe.fields import (
    CaseInsensitive,
    CommaSeparated,
    Integer,
    OptionValue,
    Pair,
    Range,
    Real,
    SceneIds,
    Section,
    ShardSize,
)
from mvkubric.scene_specs.splits import SceneKey, format_scenes, list_scene_keys, parse_scenes

BUILTIN = "builtin"
MAX_TRACK_BYTES = 1_000_000_000
POSITION_BYTES = 24  # Three float64 coordinates.

Device = Literal["auto", "cpu", "gpu"]
Lighting = Literal["shared", "by_view"]
VisibilityRule = Literal["exact", "kubric"]

UnitInterval = Annotated[Real, Field(ge=0, le=1)]
Friction = Annotated[Real, Field(ge=0, le=10)]
Length = Annotated[Real, Field(ge=0, le=30)]
ObjectCount = Annotated[Integer, Field(ge=0, le=500)]
AssetIdPattern = Annotated[str, Field(coerce_numbers_to_str=True), AfterValidator(str.strip)]


class Splits(Section):
    """The scene ids of each split, as text such as `1-30,45`."""

    train: SceneIds = ""
    val: SceneIds = ""
    test: SceneIds = ""

    def list_scenes(self) -> list[SceneKey]:
        """Return the scenes of all splits, sorted by id."""
        return list_scene_keys(self.model_dump())

    @model_validator(mode="after")
    def _validate_disjoint(self) -> Self:
        for first, second in pairwise(self.list_scenes()):
            if first.id == second.id:
                raise ValueError(f"scene {first.id} is in both {first.split} and {second.split}; remove it from one")
        return self


class CameraSettings(Section):
    """The `cameras` keys.

    Attributes:
        rig: How cameras are arranged. A calibration sets it.
        count: The number of views. A calibration sets it, unless it is given.
        motion: The kind of path that each camera follows.
        travel: The length of that path.
        shutter: The exposure time in frames, sampled once for each scene.
        focal_length: In millimetres, sampled once for each camera group.
        sensor_width: In millimetres.
        distance: From the origin to a camera.
        elevation: A camera's angle above the floor, in degrees.
        look_at_offset: The radius of the disc on the floor that cameras aim at.
        clearance: The minimum distance from a camera to any object in any frame.
        ring_places: The number of equally spaced positions on a ring.
        baseline: The distance between the cameras of a stereo pair.
        calibration: The cameras of a calibrated rig.
    """

    rig: CaseInsensitive[Literal["shell", "ring", "stereo", "calibrated"]] = "shell"
    count: Annotated[Integer, Field(ge=1, le=256)] = 10
    motion: CaseInsensitive[Literal["static", "linear", "panning", "orbit"]] = "static"
    travel: Range[Annotated[Real, Field(ge=0, le=1000)]] = (0, 4)
    shutter: Range[Annotated[Real, Field(ge=0, le=2)]] = (0, 0)
    focal_length: Range[Annotated[Real, Field(ge=4, le=1000)]] = (35, 35)
    sensor_width: Annotated[Real, Field(ge=1, le=200)] = 32
    distance: Range[Annotated[Real, Field(ge=1, le=35)]] = (8, 14)
    elevation: Range[Annotated[Real, Field(ge=1, le=89)]] = (5, 80)
    look_at_offset: Length = 1.5
    clearance: Length = 1.5
    ring_places: Annotated[Integer, Field(ge=1, le=256)] = 12
    baseline: Annotated[Real, Field(gt=0, le=4)] = 0.5
    calibration: Annotated[tuple[Calibration, ...], Field(max_length=256)] = ()

    @property
    def are_moving(self) -> bool:
        """Whether a camera can move during a clip."""
        return self.motion != "static" and self.travel[1] > 0

    @model_validator(mode="before")
    @classmethod
    def _apply_calibration_defaults(cls, values: Any) -> Any:
        calibration = values.get("calibration") if isinstance(values, dict) else None
        if isinstance(calibration, list | tuple) and calibration:
            return {"rig": "calibrated", "count": len(calibration), **values}
        return values

    @model_validator(mode="after")
    def _validate_rig(self) -> Self:
        if (self.rig == "calibrated") != bool(self.calibration):
            raise ValueError(f"rig is {self.rig}, but must be calibrated if, and only if, a calibration is given")
        if self.rig == "calibrated" and self.count > len(self.calibration):
            raise ValueError(f"count is {self.count}, but the calibration lists {len(self.calibration)}; lower count")
        if self.rig == "calibrated" and self.motion != "static":
            raise ValueError(f"motion is {self.motion}, but calibrated cameras are fixed, so motion must be static")
        if self.rig == "ring" and self.count > self.ring_places:
            raise ValueError(f"count is {self.count}, but ring_places is {self.ring_places}; raise ring_places")
        return self


class SourceSelection(Section):
    """One asset source, and the assets to use from it.

    Attributes:
        source: `builtin`, or a manifest's absolute path or URL.
        weight: Its sampling probability relative to the other sources.
        include: Glob patterns of the ids to use. Empty means all.
        exclude: Glob patterns of the ids to omit.
    """

    source: Annotated[str, Field(min_length=1)]
    weight: Annotated[Real, Field(gt=0, le=1e9)] = 1
    include: CommaSeparated[AssetIdPattern] = ()
    exclude: CommaSeparated[AssetIdPattern] = ()


def _convert_to_selections(value: object) -> object:
    items = value if isinstance(value, list | tuple) else [value]
    return [item if isinstance(item, dict | SourceSelection) else {"source": item} for item in items]


SourceSelections = Annotated[
    tuple[SourceSelection, ...], BeforeValidator(_convert_to_selections), Field(min_length=1, max_length=100)
]


class AssetSettings(Section):
    """The `assets` keys.

    Attributes:
        objects: The sources of objects.
        hdris: The sources of environment maps.
        hold_out: The fraction of the assets that only the test split uses.
        min_brightness: An HDRI with a lower mean luminance is scaled up to this.
    """

    objects: SourceSelections = (SourceSelection(source="gs://kubric-public/assets/GSO/GSO.json"),)
    hdris: SourceSelections = (SourceSelection(source="gs://kubric-public/assets/HDRI_haven/HDRI_haven.json"),)
    hold_out: Annotated[Real, Field(ge=0, lt=1)] = 0
    min_brightness: Annotated[Real, Field(ge=0, le=10)] = 0.45

    def list_locations(self) -> list[str]:
        """Return each distinct `source` of the objects and the HDRIs, in order."""
        return list(dict.fromkeys(selection.source for selection in self.objects + self.hdris))


def _validate_function_reference(function: str | None) -> str | None:
    if function is not None and not re.fullmatch(r".+\.py:\w+", function, re.IGNORECASE):
        raise ValueError("must be a file and a function in it, such as movi.py:build")
    return function


class KubricSettings(Section):
    """The `kubric` keys.

    Attributes:
        function: `FILE.py:NAME` of a function that builds the scene, or None for falling objects.
        options: Values that are passed to that function.
    """

    function: Annotated[str | None, AfterValidator(_validate_function_reference)] = None
    options: dict[str, OptionValue] = Field(default_factory=dict)

    @property
    def file(self) -> Path:
        """The file that defines `function`."""
        return Path(str(self.function).rpartition(":")[0])

    @property
    def name(self) -> str:
        """The name of `function` in its file."""
        return str(self.function).rpartition(":")[2]


class RestingSettings(Section):
    """The `objects.resting` keys, for objects that are dropped before the clip.

    Attributes:
        count: The number of objects.
        spread: The maximum absolute x and y of their initial positions.
        height: The z of their initial positions.
        settle_seconds: The simulated time before the first frame.
    """

    count: Range[ObjectCount] = (10, 15)
    spread: Length = 7
    height: Range[Length] = (0, 10)
    settle_seconds: Annotated[Real, Field(ge=0, le=60)] = 8.33


class ThrownSettings(Section):
    """The `objects.thrown` keys, for objects that are released in the first frame.

    Attributes:
        count: The number of objects.
        spread: The maximum absolute x and y of their initial positions.
        height: The z of their initial positions.
        speed: Each horizontal velocity component is uniform within this many units per second, minus the position.
    """

    count: Range[ObjectCount] = (13, 18)
    spread: Length = 5
    height: Range[Length] = (1, 6)
    speed: Annotated[Real, Field(ge=0, le=30)] = 5


class ObjectSettings(Section):
    """The `objects` keys. `size` is the longest side of an object's bounding box."""

    size: Range[Annotated[Real, Field(ge=0.05, le=15)]] = (0.75, 3)
    resting: RestingSettings = RestingSettings()
    thrown: ThrownSettings = ThrownSettings()


class PhysicsSettings(Section):
    """The `physics` keys.

    Attributes:
        gravity: In scene units per second squared.
        step_rate: Simulation steps per second, rounded up to a multiple of `fps`.
        friction: The objects' friction coefficient.
        restitution: The objects' coefficient of restitution.
        floor_friction: The floor's friction coefficient.
        floor_restitution: The floor's coefficient of restitution.
    """

    gravity: Annotated[Real, Field(gt=0, le=100)] = 9.81
    step_rate: Annotated[Integer, Field(ge=60, le=4000)] = 240
    friction: Friction = 0.5
    restitution: UnitInterval = 0.5
    floor_friction: Friction = 0.3
    floor_restitution: UnitInterval = 0.5


class PointSettings(Section):
    """The `points` keys.

    Attributes:
        count: The number of surface points.
        sampling: Whether they are sampled by surface area, or from the pixels of camera 0.
        floor_radius: The radius of the floor that `area` sampling covers.
    """

    count: Annotated[Integer, Field(ge=100, le=1_000_000)] = 18_000
    sampling: CaseInsensitive[Literal["area", "pixels"]] = "area"
    floor_radius: Annotated[Real, Field(ge=0, le=39)] = 13


class RedrawSettings(Section):
    """The `redraw` keys, for the rejection sampling of scenes.

    Attributes:
        attempts: The number of samples before a scene fails.
        min_moving_share: The fraction of the objects' points that the first four cameras must see moving.
    """

    attempts: Annotated[Integer, Field(ge=1, le=100)] = 8
    min_moving_share: UnitInterval = 0.1


class RenderOptions(Section):
    """The `render` keys.

    Attributes:
        engine: `auto` selects `matte` if every material is diffuse, and `cycles` otherwise.
        device: Where images are rendered.
        quality: The engine's sampling preset.
        light: Whether `matte` computes lighting once for all views, or for each view.
        flatten: Whether every material is made diffuse.
    """

    engine: CaseInsensitive[Literal["auto", Engine]] = "auto"
    device: CaseInsensitive[Device] = "auto"
    quality: CaseInsensitive[Quality] = "standard"
    light: CaseInsensitive[Lighting] = "shared"
    flatten: bool = False


class Recipe(Section):
    """A validated, immutable recipe. `load_recipe` creates one, and docs/recipes.md describes every key.

    Attributes:
        seed: With a scene's id, determines everything in the scene.
        splits: The scene ids of each split.
        frames: Frames per clip.
        fps: Frames per second.
        resolution: The images' width and height in pixels.
        cameras: The rig, its motion and its lenses.
        assets: The sources of objects and HDRIs.
        kubric: A user's scene function, if any.
        objects: The objects' number, size and initial state.
        physics: The simulation's parameters.
        points: The tracked surface points.
        redraw: When a sampled scene is rejected.
        visibility: The rule for the published visibility.
        layers: Optional labels, sorted by name.
        render: The engine and its options.
        shard_size: The approximate size of a shard in bytes.
    """

    seed: Annotated[Integer, Field(ge=0, lt=2**63)] = 0
    splits: Splits = Splits()
    frames: Annotated[Integer, Field(ge=2, le=10_000)] = 24
    fps: Annotated[Real, Field(ge=1, le=1000)] = 12
    resolution: Pair[Annotated[Integer, Field(ge=16, le=4096)]] = (512, 512)
    cameras: CameraSettings = CameraSettings()
    assets: AssetSettings = AssetSettings()
    kubric: KubricSettings = KubricSettings()
    objects: ObjectSettings = ObjectSettings()
    physics: PhysicsSettings = PhysicsSettings()
    points: PointSettings = PointSettings()
    redraw: RedrawSettings = RedrawSettings()
    visibility: CaseInsensitive[VisibilityRule] = "exact"
    layers: Annotated[
        CommaSeparated[CaseInsensitive[Layer]], AfterValidator(lambda layers: tuple(sorted(set(layers))))
    ] = ()
    render: RenderOptions = RenderOptions()
    shard_size: Annotated[ShardSize, Field(ge=1)] = 4 * 10**9

    @property
    def track_bytes(self) -> int:
        """The memory of a scene's tracks: for each point and frame, a position and a visibility byte per camera."""
        return self.frames * self.points.count * (POSITION_BYTES + self.cameras.count)

    @model_validator(mode="after")
    def _validate_track_bytes(self) -> Self:
        if self.track_bytes > MAX_TRACK_BYTES:
            raise ValueError(
                f"frames ({self.frames}) x points.count ({self.points.count}) x (cameras.count ({self.cameras.count}) "
                f"+ {POSITION_BYTES}) is above {MAX_TRACK_BYTES:,}; lower one of them"
            )
        return self

    @model_validator(mode="after")
    def _validate_motion(self) -> Self:
        has_thrown_objects = self.objects.thrown.count[0] > 0
        has_resting_objects = self.objects.resting.count[0] > 0
        if self.kubric.function:
            if self.fps % 1:
                raise ValueError(f"fps must be whole with kubric.function, as Kubric's frame_rate is, not {self.fps:g}")
            if not (has_thrown_objects or has_resting_objects):
                raise ValueError("objects.thrown.count must be at least 1; kubric.function may ignore those objects")
        elif not (has_thrown_objects or (self.cameras.are_moving and has_resting_objects)):
            raise ValueError(
                f"objects.thrown.count must be at least 1, not {list(self.objects.thrown.count)}, unless cameras move "
                "among resting objects"
            )
        return self

    def with_scenes(self, scenes: Iterable[SceneKey]) -> Self:
        """Return a copy whose splits hold exactly `scenes`."""
        return self.model_copy(update={"splits": Splits(**parse_scenes(format_scenes(scenes)))})

    def with_render_options(self, **options: str) -> Self:
        """Return a copy with `options` as the values of those `render` keys. They are not validated."""
        return self.model_copy(update={"render": self.render.model_copy(update=options)})

    def get_content_settings(self) -> dict[str, Any]:
        """Return, as JSON values, the keys that determine a trial's content. The others may differ between runs."""
        excluded_keys: dict[str, Any] = {
            "splits": True,
            "shard_size": True,
            "cameras": {"calibration": {"__all__": {"image_size"}}},
            "assets": {"objects", "hdris"},
            "kubric": {"function"},
            "render": {"device"},
        }
        return self.model_dump(mode="json", exclude=excluded_keys)
