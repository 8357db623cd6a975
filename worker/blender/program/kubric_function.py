"""Calls a user's Kubric function, and returns its scene as data."""

import os
import random
import runpy
import sys
import traceback
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import bpy  # noqa: F401  # If Kubric imports it first, a missing system library exits the process instead of raising.
import kubric
import numpy as np

from .kubric_patches import patch_kubric_renderer
from .kubric_serialization import serialize_scene
from .records import FunctionCall, FunctionFailure, KubricScene

PLACEMENT_ERROR_MESSAGE = "Failed to place"  # The first argument of the error from `kubric.move_until_no_overlap`.
MAX_MESSAGE_LENGTH = 200


@dataclass(frozen=True, eq=False)
class FunctionArgument:
    """The one argument of a user's function, which the manual calls `draw`.

    Attributes:
        id: The scene's id.
        split: The scene's split.
        frames: The number of frames that the scene must have.
        fps: The frame rate that the scene must have.
        rng: A generator that is seeded for this attempt at this scene.
        options: The recipe's `kubric.options`.
        objects: Objects sampled from the recipe's assets.
        hdri: An HDRI sampled from the recipe's assets.
        scratch: An empty directory for the simulator.
    """

    id: int
    split: str
    frames: int
    fps: int
    rng: np.random.RandomState
    options: Mapping[str, object]
    objects: list[kubric.FileBasedObject]
    hdri: kubric.Texture
    scratch: Path


class KubricFunctionService:
    """Runs the attempts at a scene."""

    def __init__(self) -> None:
        patch_kubric_renderer()  # A function may create Kubric's renderer, as Kubric's own workers do.

    def call_function(self, call: FunctionCall) -> KubricScene | FunctionFailure:
        """Seed the generators, call the function in its file's directory, and return its scene or its error."""
        function_seed, numpy_seed, python_seed = call.seeds
        # Kubric's helpers use the global generators by default.
        np.random.seed(numpy_seed)
        random.seed(python_seed)
        function_directory = Path(call.file).parent
        os.chdir(function_directory)
        _extend_module_path(function_directory)
        objects = [kubric.FileBasedObject(**arguments) for arguments in call.objects]
        hdri = kubric.Texture(**call.hdri)
        argument = FunctionArgument(
            id=call.scene_id,
            split=call.split,
            frames=call.frame_count,
            fps=call.fps,
            rng=np.random.RandomState(function_seed),
            options=call.options,
            objects=list(objects),
            hdri=hdri,
            scratch=Path(call.scratch_directory),
        )
        try:
            function = runpy.run_path(call.file).get(call.name)
            if not callable(function):
                return FunctionFailure(f"kubric.function: {call.file} has no function {call.name}")
            scene = function(argument)
        except MemoryError:
            raise
        except (Exception, SystemExit) as error:
            is_placement_failure = bool(error.args) and str(error.args[0]) == PLACEMENT_ERROR_MESSAGE
            return FunctionFailure(_describe_exception(error, call.file), is_placement_failure)
        if not isinstance(scene, kubric.Scene):
            return FunctionFailure(f"kubric.function: {call.name} returned {type(scene).__name__}, not a kubric.Scene")
        return serialize_scene(scene, objects, hdri)


def _extend_module_path(function_directory: Path) -> None:
    """PYTHONPATH goes last, because it may hold builds of Blender's packages for another Python version."""
    for directory in (*os.environ.get("PYTHONPATH", "").split(os.pathsep), str(function_directory)):
        if directory and directory not in sys.path:
            sys.path.append(directory)


def _describe_exception(error: BaseException, file: str) -> str:
    """Return one line with the exception, and the last line of `file` that its traceback passes through."""
    line_numbers = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file]
    location = f"{file}, line {line_numbers[-1]}" if line_numbers else file
    message = " ".join(str(error).split())[:MAX_MESSAGE_LENGTH]
    description = f"{location}: {type(error).__name__}: {message}".removesuffix(": ")
    if isinstance(error, ModuleNotFoundError):
        description += (
            "; kubric.function runs in Blender's Python, so install the package there: "
            f"uv pip install --python {sys.executable} PACKAGE"
        )
    return description
