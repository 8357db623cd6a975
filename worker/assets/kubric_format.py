"""Writing a model as the OBJ, MTL and URDF files of a Kubric asset."""

import shutil
from pathlib import Path
from typing import TypedDict

import numpy as np

from mvkubric.scene_specs.scene import Material
from mvkubric.worker.assets.model import Model
from mvkubric.worker.assets.triangles import compute_surface_area

VISUAL_FILE = "visual_geometry.obj"
MATERIAL_FILE = "visual_geometry.mtl"
COLLISION_FILE = "collision_geometry.obj"
URDF_FILE = "object.urdf"
ASSET_DIRECTORY_PREFIX = "{asset_dir}/"  # In a manifest, Kubric replaces it with the unpacked archive's directory.

URDF_TEMPLATE = """\
<robot name="object">
  <link name="base">
    <inertial>
      <origin xyz="0 0 0"/>
      <mass value="{mass:.9g}"/>
      <inertia ixx="{ixx:.9g}" ixy="0" ixz="0" iyy="{iyy:.9g}" iyz="0" izz="{izz:.9g}"/>
    </inertial>
    <collision>
      <origin xyz="0 0 0"/>
      <geometry><mesh filename="{collision_file}"/></geometry>
    </collision>
  </link>
</robot>
"""


class SimulationArguments(TypedDict):
    """Arguments of `kubric.FileBasedObject`. The file name is relative to the asset's directory."""

    bounds: tuple[list[float], list[float]]
    mass: float
    simulation_filename: str


def write_collision_files(model: Model, output_directory: Path) -> SimulationArguments:
    """Write the model's URDF and collision mesh into `output_directory`, and return the arguments that load them."""
    shutil.copyfile(model.collision_path, output_directory / COLLISION_FILE)
    # The inertia of the bounding box, which is also what Bullet computes for a compound shape.
    squared_sides = np.ptp(model.hull_vertices, axis=0) ** 2
    ixx, iyy, izz = model.mass * (squared_sides.sum() - squared_sides) / 12
    urdf = URDF_TEMPLATE.format(mass=model.mass, ixx=ixx, iyy=iyy, izz=izz, collision_file=COLLISION_FILE)
    (output_directory / URDF_FILE).write_text(urdf)
    bounds = (model.hull_vertices.min(axis=0).tolist(), model.hull_vertices.max(axis=0).tolist())
    return {"bounds": bounds, "mass": model.mass, "simulation_filename": URDF_FILE}


def write_visual_files(model: Model, output_directory: Path) -> dict[str, float]:
    """Write the model's OBJ, MTL and textures into `output_directory`, and return Kubric's metadata for it."""
    material_definitions = []
    with (output_directory / VISUAL_FILE).open("w") as obj_file:
        obj_file.write(f"mtllib {MATERIAL_FILE}\no object\n")
        for keyword, rows in (("v", model.vertices), ("vt", model.uv), ("vn", model.normals)):
            np.savetxt(obj_file, rows, keyword + " %.7g" * rows.shape[1])
        for index, material in enumerate(model.materials):
            if not model.lacks_colour:
                shutil.copyfile(model.get_texture_path(index), output_directory / f"texture{index}.png")
                obj_file.write(f"usemtl material{index}\n")
                material_definitions.append(_format_material(index, material))
            vertex_numbers = model.faces[model.face_materials == index] + 1
            np.savetxt(obj_file, np.repeat(vertex_numbers, 3, axis=1), "f" + " %d/%d/%d" * 3)
    (output_directory / MATERIAL_FILE).write_text("\n".join(material_definitions) + "\n")
    return {
        "nr_faces": len(model.faces),
        "nr_vertices": len(model.vertices),
        "surface_area": float(compute_surface_area(model.vertices, model.faces)),
        "volume": model.mass,
    }


def _format_material(index: int, material: Material) -> str:
    statements = [
        f"newmtl material{index}",
        "Kd 1 1 1",
        f"Ks {material.specular} {material.specular} {material.specular}",
        f"Ns {900 * (1 - material.roughness) ** 2:.6g}",
        f"Pr {material.roughness}",
        f"Pm {material.metallic}",
        f"illum {3 if material.metallic > 0.5 else 2}",
        f"map_Kd texture{index}.png",
    ]
    return "\n".join(statements)
