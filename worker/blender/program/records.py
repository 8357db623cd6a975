"""The data that passes between the worker and Blender. Lengths are in scene units, and colours are linear RGB."""

from dataclasses import dataclass
from typing import Any, Literal

from numpy.typing import NDArray

type Array = NDArray[Any]
type Colour = tuple[float, ...]


# Requests and replies


@dataclass(frozen=True)
class Request:
    """A call of the service's `method` with positional `arguments`."""

    method: str
    arguments: tuple[object, ...]


@dataclass(frozen=True)
class Reply:
    """A method's return value, and the CPU seconds that all of Blender's threads have used since it started."""

    result: object
    cpu_seconds: float


@dataclass(frozen=True)
class SystemFailure:
    """The result that stands for an ImportError, MemoryError or OSError. Blender exits after sending it."""

    kind: Literal["import", "memory", "os"]
    message: str
    error_number: int | None = None
    filename: str | None = None


# Rendering


@dataclass(frozen=True)
class CyclesSettings:
    """Cycles' settings. With `prefer_gpu`, it takes the first GPU that it finds, and the CPU if there is none."""

    prefer_gpu: bool
    thread_count: int
    sample_count: int
    seed: int
    use_light_tree: bool


@dataclass(frozen=True)
class MaterialData:
    """A diffuse or principled BSDF. `base_colour` is a colour, or the path of an sRGB texture."""

    base_colour: Colour | str
    is_diffuse: bool
    specular: float
    roughness: float
    metallic: float


@dataclass(frozen=True, eq=False)
class MeshData:
    """A triangle mesh.

    Attributes:
        vertices: Positions, shape (vertices, 3).
        normals: Unit shading normals, shape (vertices, 3).
        uv: Texture coordinates, shape (vertices, 2).
        faces: Vertex indices, shape (faces, 3).
        face_materials: Indices into `materials`, shape (faces,).
        materials: The mesh's materials.
    """

    vertices: Array
    normals: Array
    uv: Array
    faces: Array
    face_materials: Array
    materials: tuple[MaterialData, ...]


@dataclass(frozen=True)
class BodyData:
    """An instance of `SceneData.meshes[mesh_index]`, scaled uniformly."""

    asset_id: str
    mesh_index: int
    scale: float


@dataclass(frozen=True, eq=False)
class LightData:
    """One of Blender's lights.

    Attributes:
        light_type: SUN, POINT, SPOT or AREA.
        pose: The light-to-world matrix, shape (4, 4).
        properties: Values of the attributes of `bpy.types.Light`, by name.
    """

    light_type: str
    pose: Array
    properties: dict[str, object]


@dataclass(frozen=True)
class DomeData:
    """A sphere around (0, 0, `centre_height`) that is cut off by the floor at z = 0, and shows the HDRI."""

    hdri_path: str
    radius: float
    centre_height: float


@dataclass(frozen=True)
class SceneData:
    """What does not change between a scene's images. `shutter` is the exposure in frames, or 0 for no motion blur."""

    dome: DomeData
    meshes: tuple[MeshData, ...]
    bodies: tuple[BodyData, ...]
    lights: tuple[LightData, ...]
    frame_count: int
    shutter: float


@dataclass(frozen=True)
class CameraData:
    """A camera's intrinsics in Blender's terms.

    Attributes:
        size: The image's width and height in pixels.
        pixel_aspect: The relative width and height of a pixel. The smaller is 1.
        focal_ratio: The focal length divided by the sensor's width.
        shift: The offset of the image centre from the optical axis, to the right and up, in image widths.
    """

    size: tuple[int, int]
    pixel_aspect: tuple[float, float]
    focal_ratio: float
    shift: tuple[float, float]


@dataclass(frozen=True, eq=False)
class Keyframes:
    """An object's poses at several times.

    Attributes:
        times: In frames, shape (keyframes,).
        positions: Shape (keyframes, 3).
        quaternions: Scalar first, shape (keyframes, 4).
    """

    times: Array
    positions: Array
    quaternions: Array


# Calling a user's Kubric function


@dataclass(frozen=True)
class FunctionCall:
    """One call of a user's function.

    Attributes:
        file: The absolute path of the function's source file.
        name: The function's name in that file.
        scene_id: The scene's id.
        split: The scene's split.
        frame_count: The number of frames that the scene must have.
        fps: The frame rate that the scene must have.
        seeds: For the function's own generator, NumPy's global generator and Python's global generator.
        options: The recipe's `kubric.options`.
        objects: The keyword arguments of each `kubric.FileBasedObject` that the function is given.
        hdri: The keyword arguments of the `kubric.Texture` that the function is given.
        scratch_directory: An empty directory that the function may write to.
    """

    file: str
    name: str
    scene_id: int
    split: str
    frame_count: int
    fps: int
    seeds: tuple[int, ...]
    options: dict[str, object]
    objects: tuple[dict[str, object], ...]
    hdri: dict[str, object]
    scratch_directory: str


@dataclass(frozen=True)
class FunctionFailure:
    """Why a call returned no scene. `is_placement_failure` means that `move_until_no_overlap` ran out of trials."""

    message: str
    is_placement_failure: bool = False


@dataclass(frozen=True, eq=False)
class KubricAsset:
    """Any asset of a Kubric scene: its class name, its unique id, and the properties whose keyframes differ."""

    class_name: str
    uid: str
    animated_properties: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class KubricPrincipledMaterial(KubricAsset):
    """A `kubric.PrincipledBSDFMaterial`."""

    colour: Colour
    specular: float
    roughness: float
    metallic: float
    transmission: float
    emission: Colour
    specular_tint: float


@dataclass(frozen=True, eq=False)
class KubricLight(KubricAsset):
    """A `kubric.Light`.

    Attributes:
        pose: The light-to-world matrix, shape (4, 4).
        colour: The light's colour.
        intensity: Blender's `energy`.
        shape: An area light's width and height, a spot light's angle and blend, or nothing.
    """

    pose: Array
    colour: Colour
    intensity: float
    shape: tuple[float, ...]


@dataclass(frozen=True, eq=False)
class KubricObject(KubricAsset):
    """A `kubric.PhysicalObject`.

    Attributes:
        geometry: Which of Kubric's object classes it is an instance of.
        is_static: Whether the simulator leaves it where it is.
        has_position_keyframes: Whether the simulator or the function recorded its position.
        scale: Along each axis, shape (3,).
        bounds: The lowest and highest corner of its axis-aligned box in the world, shape (2, 3).
        positions: Shape (frames, 3).
        quaternions: Scalar first, shape (frames, 4).
        material: None if it has no material of its own.
        asset_id: A file-based object's asset id.
        argument_index: Its index in `FunctionCall.objects`, or None if the function created it.
        mesh_path: The absolute path of a file-based object's `render_filename`.
        mesh_axes: The forward and up axes with which that file is to be imported.
    """

    geometry: Literal["cube", "sphere", "file", "other"]
    is_static: bool
    has_position_keyframes: bool
    scale: Array
    bounds: Array
    positions: Array
    quaternions: Array
    material: KubricAsset | None
    asset_id: str | None
    argument_index: int | None
    mesh_path: str | None
    mesh_axes: tuple[str, str]


@dataclass(frozen=True, eq=False)
class KubricScene(KubricAsset):
    """A `kubric.Scene`.

    Attributes:
        frame_count: The length of its frame range.
        fps: Its frame rate.
        assets: In the order in which they were added, without cameras and materials.
        ambient_colour: Its `ambient_illumination`.
        background_colour: Its `background`.
        uses_argument_hdri: Whether `metadata["hdri"]` is the texture that the function was given.
        hdri_path: The absolute path of `metadata["hdri"]`, if it has one.
    """

    frame_count: int
    fps: float
    assets: tuple[KubricAsset, ...]
    ambient_colour: Colour
    background_colour: Colour
    uses_argument_hdri: bool
    hdri_path: str | None
