"""A scene as immutable data. Labels and images are functions of it and of the assets that it names."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np

from mvkubric.common.arrays import Floats, Ints
from mvkubric.scene_specs.cameras.projection import Camera

BACKGROUND = 0  # The dome's instance id. The body at index i has instance id i + 1.
SUN_ANGLE = 0.00918  # A sun's angular diameter in radians: Blender's default, which Kubric does not change.


@dataclass(frozen=True)
class AssetRef:
    """A reference to an asset.

    Attributes:
        id: The asset's id in its source.
        digest: The hexadecimal SHA-256 of its content.
    """

    id: str
    digest: str


@dataclass(frozen=True)
class Material:
    """Inputs of Blender's Principled BSDF.

    Attributes:
        specular: From 0 to 1.
        roughness: From 0 to 1.
        metallic: From 0 to 1.
        colour: Linear RGB that replaces the texture, or None to use the texture.
    """

    specular: float = 0.0
    roughness: float = 1.0
    metallic: float = 0.0
    colour: tuple[float, ...] | None = None

    @property
    def is_diffuse(self) -> bool:
        """Whether the material has no specular or metallic reflection."""
        return self.specular == 0 and self.metallic == 0


@dataclass(frozen=True)
class Light:
    """A Blender light, in addition to the HDRI.

    Attributes:
        kind: "sun", "point", "spot" or "area".
        pose: The 4 x 4 light-to-world matrix in row-major order. The light emits along its -z axis.
        colour: Linear RGB.
        power: Blender's `energy`.
        shape: An area light's width and height, or a spot light's angle and blend.
    """

    kind: str
    pose: tuple[float, ...]
    colour: tuple[float, ...]
    power: float
    shape: tuple[float, ...]


@dataclass(frozen=True, eq=False)
class Body:
    """A rigid object and its motion.

    Attributes:
        asset: Its mesh and materials.
        scale: The uniform scale from the asset's coordinates to scene units.
        thrown: Whether it is thrown in the first frame, rather than settled before the clip.
        poses: Rigid transforms from scaled asset coordinates to the world, (frames, 4, 4).
        shutter_poses: Its poses at equal time steps while the shutter is open, (frames, steps, 4, 4), or None.
        material: Replaces all of the asset's materials, unless it is None.
    """

    asset: AssetRef
    scale: float
    thrown: bool
    poses: Floats
    shutter_poses: Floats | None = None
    material: Material | None = None

    def transform_to_world(self, local_points: Floats, frame: int) -> Floats:
        """Return the world positions at `frame` of `local_points`, (..., 3), in the asset's coordinates."""
        rotation = self.poses[frame, :3, :3]
        translation = self.poses[frame, :3, 3]
        world_points: Floats = local_points @ (self.scale * rotation.T) + translation
        return world_points


@dataclass(frozen=True, eq=False)
class SurfacePoints:
    """The points that are tracked.

    Attributes:
        instance_ids: The instance id of each point's body, or `BACKGROUND`, (points,).
        local_positions: Positions in the asset's coordinates, or in the world's for the background, (points, 3).
    """

    instance_ids: Ints
    local_positions: Floats


@dataclass(frozen=True, eq=False)
class Scene:
    """Everything that determines a trial's labels and images, other than the assets' content.

    Attributes:
        seed: The recipe's seed.
        id: The scene id.
        redraws: The reason why each earlier attempt at this scene was rejected.
        fps: Frames per second.
        pixel_size: The scene units that a pixel spans at the typical camera distance: the finest detail to render.
        hdri: The environment map.
        bodies: The objects, in the order of their instance ids.
        cameras: One camera for each view.
        points: The tracked points.
        shutter: The exposure time in frames, centred on each frame's time.
        lights: Lights in addition to the HDRI.
    """

    seed: int
    id: int
    redraws: tuple[str, ...]
    fps: float
    pixel_size: float
    hdri: AssetRef
    bodies: tuple[Body, ...]
    cameras: tuple[Camera, ...]
    points: SurfacePoints
    shutter: float = 0
    lights: tuple[Light, ...] = ()

    @property
    def frame_count(self) -> int:
        """The number of frames."""
        return len(self.cameras[0].extrinsics)

    def compute_tracks(self) -> Floats:
        """Return the world positions of the surface points, (frames, points, 3)."""
        tracks = np.repeat(self.points.local_positions[None], self.frame_count, axis=0)
        for instance_id, body in enumerate(self.bodies, start=1):
            point_indices = np.flatnonzero(self.points.instance_ids == instance_id)
            local_points = self.points.local_positions[point_indices]
            for frame in range(self.frame_count):
                tracks[frame, point_indices] = body.transform_to_world(local_points, frame)
        return tracks

    def save(self, path: Path) -> None:
        """Write the scene to `path` in the format of scene.npz."""
        shutter_poses: dict[str, Any] = {
            f"exposures_{index}": body.shutter_poses
            for index, body in enumerate(self.bodies)
            if body.shutter_poses is not None
        }
        np.savez_compressed(
            path,
            **shutter_poses,
            description=_encode_description(self),
            poses=np.array([body.poses for body in self.bodies]),
            sizes=np.array([camera.size for camera in self.cameras]),
            intrinsics=np.array([camera.intrinsics for camera in self.cameras]),
            extrinsics=np.array([camera.extrinsics for camera in self.cameras]),
            instance_ids=self.points.instance_ids,
            local_points=self.points.local_positions,
        )

    @staticmethod
    def load(file: Path | IO[bytes]) -> Scene:
        """Read a scene.npz from `file`. Those of earlier releases may lack the shutter, materials and lights."""
        with np.load(file) as arrays:
            description = json.loads(str(arrays["description"]))
            return Scene(
                seed=description["seed"],
                id=description["id"],
                redraws=tuple(description["redraws"]),
                fps=description["fps"],
                pixel_size=description["pixel_size"],
                hdri=AssetRef(**description["hdri"]),
                bodies=_decode_bodies(description, arrays),
                cameras=_decode_cameras(arrays),
                points=SurfacePoints(arrays["instance_ids"], arrays["local_points"]),
                shutter=description.get("shutter", 0),
                lights=tuple(Light(**_convert_lists_to_tuples(light)) for light in description.get("lights", ())),
            )


def _encode_description(scene: Scene) -> str:
    """Return the JSON of the values that are not arrays."""
    description = {
        "seed": scene.seed,
        "id": scene.id,
        "redraws": scene.redraws,
        "fps": scene.fps,
        "pixel_size": scene.pixel_size,
        "shutter": scene.shutter,
        "hdri": asdict(scene.hdri),
        "bodies": [{"asset": asdict(body.asset), "scale": body.scale, "thrown": body.thrown} for body in scene.bodies],
        "materials": {index: asdict(body.material) for index, body in enumerate(scene.bodies) if body.material},
        "lights": [asdict(light) for light in scene.lights],
    }
    return json.dumps(description)


def _decode_bodies(description: Mapping[str, Any], arrays: Mapping[str, Floats]) -> tuple[Body, ...]:
    bodies = []
    for index, (fields, poses) in enumerate(zip(description["bodies"], arrays["poses"], strict=True)):
        material_fields = description.get("materials", {}).get(str(index))
        body = Body(
            asset=AssetRef(**fields["asset"]),
            scale=fields["scale"],
            thrown=fields["thrown"],
            poses=poses,
            shutter_poses=arrays.get(f"exposures_{index}"),
            material=None if material_fields is None else Material(**_convert_lists_to_tuples(material_fields)),
        )
        bodies.append(body)
    return tuple(bodies)


def _decode_cameras(arrays: Mapping[str, Floats]) -> tuple[Camera, ...]:
    rows = zip(arrays["sizes"].tolist(), arrays["intrinsics"], arrays["extrinsics"], strict=True)
    return tuple(Camera((width, height), intrinsics, extrinsics) for (width, height), intrinsics, extrinsics in rows)


def _convert_lists_to_tuples(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: tuple(value) if isinstance(value, list) else value for name, value in fields.items()}
