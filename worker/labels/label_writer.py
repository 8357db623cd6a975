"""Writing a trial: each rendered image with its labels, and then the files that cover the whole clip."""

from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import product
from pathlib import Path
from pkgutil import resolve_name

import numpy as np

from mvkubric.common.arrays import Floats, Ints, Pixels
from mvkubric.common.stage_timer import StageTimer
from mvkubric.postprocess.format.file_list import SURFACE_POINTS_FILE
from mvkubric.postprocess.format.frames import make_frame_directories, write_frame
from mvkubric.postprocess.format.trial_writer import SurfaceLabels, finish_trial
from mvkubric.postprocess.read.reader import Trial
from mvkubric.postprocess.store.trial_copy import CheckedTrial
from mvkubric.scene_specs.layers import LAYERS, Layer
from mvkubric.scene_specs.recipe.schema import Recipe
from mvkubric.scene_specs.scene import Scene
from mvkubric.worker.assets.model import Models
from mvkubric.worker.labels.layers import ClipFormat, LayerFunction, LayerInputs
from mvkubric.worker.labels.raycast import RayCaster
from mvkubric.worker.labels.visibility import compute_view_labels
from mvkubric.worker.render import Renderer

QUEUED_IMAGES_PER_THREAD = 4


class LabelWriter:
    """Writes one trial. Call `inherit_views` or `add_image` for every view of every frame, and then `finish_trial`.

    Args:
        scene: The scene.
        models: The geometry of its bodies.
        recipe: Gives `layers` and `visibility`.
        trial_directory: Where the files are written. It is created.
        timer: Receives the time of the stages `labels` and `encoding`.
    """

    def __init__(self, scene: Scene, models: Models, recipe: Recipe, trial_directory: Path, timer: StageTimer) -> None:
        self._scene = scene
        self._models = models
        self._recipe = recipe
        self._trial_directory = trial_directory
        self._timer = timer
        self._ray_caster = RayCaster(scene.bodies, models)

        mask_shape = (scene.frame_count, len(scene.points.local_positions), len(scene.cameras))
        self._tracks = SurfaceLabels(
            scene.compute_tracks(), {"exact": np.empty(mask_shape, bool), "kubric": np.empty(mask_shape, bool)}
        )
        self._layer_functions: dict[Layer, LayerFunction] = {}
        self._clip_formats: dict[Layer, ClipFormat] = {}
        self._clip_values: dict[Layer, Floats] = {}
        for layer in recipe.layers:
            spec = LAYERS[layer]
            self._layer_functions[layer] = resolve_name(spec.compute_function)
            if spec.clip_format is not None:
                self._clip_formats[layer] = resolve_name(spec.clip_format)
                self._clip_values[layer] = self._clip_formats[layer].allocate_values(scene)
        make_frame_directories(trial_directory, len(scene.cameras), recipe.layers)

    def inherit_views(self, base: Trial, link: bool) -> None:
        """Take the first views, with their labels, from an existing trial.

        Args:
            base: A trial of the same scene with fewer cameras.
            link: Whether its frame files are hard-linked instead of copied.
        """
        CheckedTrial(base.key, base.files).copy_views(base.views, self._trial_directory, link)
        view_count = len(base.views)
        base_arrays = base.read_arrays(SURFACE_POINTS_FILE)
        for rule, mask in self._tracks.visible.items():
            mask[..., :view_count] = base_arrays[f"vis_{rule}"]
        for layer, clip_format in self._clip_formats.items():
            self._clip_values[layer][:, :view_count] = clip_format.read_values(base)

    def add_image(self, frame: int, view_index: int, image: Pixels) -> None:
        """Compute the labels of one image, and write its frame files. It may be called in any order, from any thread.

        Args:
            frame: The frame index.
            view_index: The camera index.
            image: (height, width, 4), opaque sRGB.
        """
        with self._timer("labels"):
            view = self._ray_caster.get_view(self._scene.cameras[view_index], frame)
            labels = compute_view_labels(view, self._tracks.positions[frame], self._scene.points.instance_ids)
            self._tracks.visible["exact"][frame, :, view_index] = labels.exact_visibility
            self._tracks.visible["kubric"][frame, :, view_index] = labels.kubric_visibility
            frame_values: dict[str, Floats | Ints] = {"img": image, "depth": labels.depth}
            inputs = LayerInputs(self._scene, self._models, view, labels)
            for layer, compute_layer in self._layer_functions.items():
                if layer in self._clip_values:
                    self._clip_values[layer][frame, view_index] = compute_layer(inputs)
                else:
                    frame_values[layer] = compute_layer(inputs)
        with self._timer("encoding"):
            for kind, values in frame_values.items():
                write_frame(self._trial_directory, kind, view_index, frame, values)

    def finish_trial(self, has_evaluation_tracks: bool, provenance: dict[str, object]) -> None:
        """Write the files that cover the whole clip.

        Args:
            has_evaluation_tracks: Whether to write evaluation tracks, as the test split has.
            provenance: The entries of `metadata.yaml`'s `provenance` that do not follow from the scene.
        """
        for layer, clip_format in self._clip_formats.items():
            clip_format.write_values(self._trial_directory, self._scene, self._models, self._clip_values[layer])
        finish_trial(self._trial_directory, self._scene, self._tracks, self._recipe, has_evaluation_tracks, provenance)


def write_frames(scene: Scene, views: range, renderer: Renderer, label_writer: LabelWriter, thread_count: int) -> None:
    """Render every frame on the calling thread, while a thread pool computes the labels and writes the files.

    Args:
        scene: The scene.
        views: The camera indices to render.
        renderer: An open renderer of `scene`.
        label_writer: Receives each image.
        thread_count: The size of the thread pool.
    """
    # The bound keeps memory independent of the clip's length.
    max_pending_count = QUEUED_IMAGES_PER_THREAD * thread_count + len(scene.cameras)
    with ThreadPoolExecutor(thread_count) as executor:
        pending_writes: deque[Future[None]] = deque()
        for frame, view_index in product(range(scene.frame_count), views):
            image = renderer.render_image(frame, view_index)
            pending_writes.append(executor.submit(label_writer.add_image, frame, view_index, image))
            if len(pending_writes) > max_pending_count:
                pending_writes.popleft().result()
        for pending_write in pending_writes:
            pending_write.result()
