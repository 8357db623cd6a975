"""The jobs that a worker process runs, and their results."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, TypeAdapter

from mvkubric.common.records import Record
from mvkubric.scene_specs.assets.records import SourceRecord
from mvkubric.scene_specs.engines import Engine
from mvkubric.scene_specs.recipe.schema import Device, Recipe
from mvkubric.scene_specs.splits import SceneKey


class AssetCheckJob(Record):
    """Hash the assets that the scenes of `recipe` use.

    Attributes:
        recipe: The recipe, with the scenes to check.
        unpack: Whether the assets are also unpacked into the cache, which shows that they can be read.
        recorded_assets: The asset lists that an existing dataset samples from.
    """

    kind: Literal["asset_check"] = "asset_check"
    recipe: Recipe
    unpack: bool = True
    recorded_assets: dict[str, SourceRecord] = Field(default={})


class AssetCheckResult(Record):
    """The result of an `AssetCheckJob`.

    Attributes:
        sources: The records for the dataset's manifest.
        glossy: The ids of the objects that are not purely diffuse. It is empty unless the assets were unpacked.
        unfetched: The ids that must be downloaded, by manifest. If there are any, nothing was unpacked.
        unrecorded_count: How many assets the sources have gained since the dataset recorded its lists.
    """

    sources: dict[str, SourceRecord]
    glossy: list[str]
    unfetched: dict[str, list[str]] = Field(default={})
    unrecorded_count: int = 0


class HealthCheckJob(Record):
    """Check that this machine sees a run's files and can render. It also fills the kernel caches.

    Attributes:
        recipe: The recipe, whose first scene supplies an object and an HDRI.
        engine: The engine to render with.
        version: The driver's code version, which this machine must have too.
        marker: A file in the dataset's state directory that the driver wrote, or None if there is no dataset.
        threads: The number of CPU threads to use.
        recorded_assets: The asset lists that the dataset samples from.
    """

    kind: Literal["health_check"] = "health_check"
    recipe: Recipe
    engine: Engine
    version: str
    marker: Path | None
    threads: int = 1
    recorded_assets: dict[str, SourceRecord] = Field(default={})


class HealthCheckResult(Record):
    """The result of a `HealthCheckJob`: the `device` that rendered, which is `cpu` or a GPU backend's name."""

    device: str


class BaseDataset(Record):
    """A dataset that has the same scenes with fewer cameras, whose views need no rendering.

    Attributes:
        root: Its directory.
        link: Whether its frames are hard-linked and not copied.
    """

    root: Path
    link: bool = False


class SceneJob(Record):
    """Generate one scene, and publish its trial.

    Attributes:
        root: The dataset's directory.
        recipe: The dataset's recipe. Its splits are not read.
        engine: The engine to render with.
        device: The device to render on.
        key: The scene's split and id.
        threads: The number of CPU threads to use.
        base: The dataset that supplies the first views, if any.
    """

    kind: Literal["scene"] = "scene"
    root: Path
    recipe: Recipe
    engine: Engine
    device: Device
    key: SceneKey
    threads: int
    base: BaseDataset | None = None


class SceneResult(Record):
    """What generating one scene took.

    Attributes:
        device: The device that rendered: `cpu`, or a GPU backend's name.
        core_seconds: CPU time by stage, and in total under `all`.
        peak_bytes: The worker's peak memory, plus that of its Blender process if it had one.
    """

    device: str
    core_seconds: dict[str, float]
    peak_bytes: int


Job = AssetCheckJob | HealthCheckJob | SceneJob
JOB_ADAPTER: TypeAdapter[Job] = TypeAdapter(Annotated[Job, Field(discriminator="kind")])
