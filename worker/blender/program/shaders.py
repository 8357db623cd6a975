"""The shader node graphs of bodies, the dome and the world."""

import bpy
import numpy as np

from .records import DomeData, MaterialData


class ShaderGraph:
    """Builds the node tree of a material or a world. A node's input is another node's output socket, or a constant."""

    def __init__(self, owner: bpy.types.Material | bpy.types.World) -> None:
        self._tree = owner.node_tree
        self._tree.nodes.clear()

    def add_node(
        self, node_type: str, inputs: dict[str | int, object] | None = None, **properties: object
    ) -> bpy.types.NodeOutputs:
        """Add a `ShaderNode<node_type>` with `inputs` by socket name or index, and return its output sockets."""
        node = self._tree.nodes.new(f"ShaderNode{node_type}")
        for name, value in properties.items():
            setattr(node, name, value)
        for socket, value in (inputs or {}).items():
            if isinstance(value, bpy.types.NodeSocket):
                self._tree.links.new(value, node.inputs[socket])
            else:
                node.inputs[socket].default_value = value
        return node.outputs

    def add_math(self, operation: str, *operands: object) -> bpy.types.NodeSocket:
        """Add a scalar operation, and return its result."""
        return self.add_node("Math", dict(enumerate(operands)), operation=operation)[0]

    def add_vector_math(self, operation: str, *operands: object) -> bpy.types.NodeSocket:
        """Add a vector operation, and return its result."""
        outputs = self.add_node("VectorMath", dict(enumerate(operands)), operation=operation)
        return outputs["Value" if operation in ("DOT_PRODUCT", "LENGTH") else "Vector"]


def create_body_material(data: MaterialData) -> bpy.types.Material:
    """Return the Blender material that `data` describes."""
    material = bpy.data.materials.new("surface")
    graph = ShaderGraph(material)
    if isinstance(data.base_colour, str):
        colour = graph.add_node("TexImage", image=bpy.data.images.load(data.base_colour))[0]
    else:
        colour = (*data.base_colour, 1)
    if data.is_diffuse:
        bsdf = graph.add_node("BsdfDiffuse", {"Color": colour})
    else:
        bsdf = graph.add_node(
            "BsdfPrincipled",
            {
                "Base Color": colour,
                "Specular IOR Level": data.specular,
                "Roughness": data.roughness,
                "Metallic": data.metallic,
            },
        )
    graph.add_node("OutputMaterial", {"Surface": bsdf[0]})
    return material


def create_world(dome: DomeData) -> bpy.types.World:
    """Return a world that lights the scene with the dome's HDRI."""
    world = bpy.data.worlds.new("world")
    graph = ShaderGraph(world)
    colour = graph.add_node("TexEnvironment", image=_load_hdri(dome))[0]
    background = graph.add_node("Background", {"Color": colour})[0]
    graph.add_node("OutputWorld", {"Surface": background})
    return world


def create_wall_material(dome: DomeData) -> bpy.types.Material:
    """Return a material that emits the HDRI's radiance in the direction from the dome's centre."""
    material = bpy.data.materials.new("wall")
    material.cycles.emission_sampling = "NONE"
    graph = ShaderGraph(material)
    position = graph.add_node("NewGeometry")["Position"]
    direction = graph.add_vector_math("SUBTRACT", position, (0, 0, dome.centre_height))
    colour = graph.add_node("TexEnvironment", {"Vector": direction}, image=_load_hdri(dome))[0]
    emission = graph.add_node("Emission", {"Color": colour})[0]
    graph.add_node("OutputMaterial", {"Surface": emission})
    return material


def create_floor_material(dome: DomeData) -> bpy.types.Material:
    """Return a diffuse material whose albedo is the HDRI at the point of the dome's sphere directly below."""
    hdri = _load_hdri(dome)
    material = bpy.data.materials.new("floor")
    graph = ShaderGraph(material)
    position = graph.add_node("NewGeometry")["Position"]
    squared_radius = graph.add_vector_math("DOT_PRODUCT", position, position)
    depth = graph.add_math("SQRT", graph.add_math("SUBTRACT", dome.radius**2, squared_radius))
    # The direction stays half a texel from the pole, where Cycles would blend in the zenith and leave a bright spot.
    radius = graph.add_vector_math("LENGTH", position)
    max_depth = graph.add_math("DIVIDE", radius, np.tan(np.pi / 2 / hdri.size[1]))
    depth = graph.add_math("MINIMUM", depth, max_depth)
    direction = graph.add_vector_math("SUBTRACT", position, graph.add_node("CombineXYZ", {"Z": depth})[0])
    colour = graph.add_node("TexEnvironment", {"Vector": direction}, image=hdri)[0]
    albedo = graph.add_vector_math("MINIMUM", colour, (1, 1, 1))
    bsdf = graph.add_node("BsdfDiffuse", {"Color": albedo})[0]
    graph.add_node("OutputMaterial", {"Surface": bsdf})
    return material


def _load_hdri(dome: DomeData) -> bpy.types.Image:
    return bpy.data.images.load(dome.hdri_path, check_existing=True)
