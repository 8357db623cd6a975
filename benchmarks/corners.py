"""Compare the density of trackable corners on the builtin objects and on a manifest's objects.

python benchmarks/corners.py --objects GSO.json
"""

from contextlib import closing

import numpy as np
from options import create_recipe_parser, load_benchmark_recipe
from scipy import ndimage

from mvkubric.common.arrays import Bools, Floats, Ints
from mvkubric.common.parallel import count_usable_cores
from mvkubric.common.stage_timer import StageTimer
from mvkubric.scene_specs.recipe.schema import Recipe
from mvkubric.scene_specs.scene import BACKGROUND
from mvkubric.scene_specs.splits import SceneKey
from mvkubric.worker.assets.library import AssetLibrary
from mvkubric.worker.builders.scene_assembly import build_scene
from mvkubric.worker.labels.raycast import RayCaster
from mvkubric.worker.render import RenderSettings, open_renderer

MIN_EIGENVALUE = 9  # (Grey levels per pixel) squared.
SUPPRESSION_WINDOW = 5  # Pixels, for non-maximum suppression.
INTERIOR_WINDOW = 7  # Pixels. A corner counts only if the square around it shows a single object.


def detect_corners(image: Floats) -> Bools:
    """Return the mask of Shi-Tomasi corners in a greyscale `image`, (height, width) in 8-bit levels."""
    dy, dx = np.gradient(image)
    xx, xy, yy = (ndimage.gaussian_filter(product, 1) for product in (dx * dx, dx * dy, dy * dy))
    smaller_eigenvalues = (xx + yy) / 2 - np.hypot((xx - yy) / 2, xy)  # Of the structure tensor.
    is_local_maximum = smaller_eigenvalues == ndimage.maximum_filter(smaller_eigenvalues, SUPPRESSION_WINDOW)
    is_corner: Bools = is_local_maximum & (smaller_eigenvalues > MIN_EIGENVALUE)
    return is_corner


def find_interior_pixels(instance_ids: Ints) -> Bools:
    """Return the mask of the pixels in `instance_ids`, (height, width), that are on an object and not near its edge."""
    minimum_ids = ndimage.minimum_filter(instance_ids, INTERIOR_WINDOW)
    maximum_ids = ndimage.maximum_filter(instance_ids, INTERIOR_WINDOW)
    is_interior: Bools = (instance_ids != BACKGROUND) & (minimum_ids == maximum_ids)
    return is_interior


def measure_corner_density(recipe: Recipe, scene_count: int) -> float:
    """Return the corners per 1,000 interior pixels, in the middle frame of all views of the first scenes."""
    library = AssetLibrary(recipe)
    settings = RenderSettings("matte", recipe.render.device, "standard", count_usable_cores())
    corner_count = 0
    pixel_count = 0
    for scene_id in range(1, scene_count + 1):
        scene = build_scene(recipe, SceneKey("train", scene_id), library)
        assets = library.load_scene_assets(scene)
        ray_caster = RayCaster(scene.bodies, assets.models)
        frame = scene.frame_count // 2
        with closing(open_renderer(scene, assets, settings, StageTimer())) as renderer:
            for view, camera in enumerate(scene.cameras):
                _, instance_ids = ray_caster.get_view(camera, frame).cast_pixel_rays()
                is_interior = find_interior_pixels(instance_ids)
                image = renderer.render_image(frame, view)[..., :3].mean(axis=2)
                corner_count += int(np.count_nonzero(detect_corners(image) & is_interior))
                pixel_count += int(np.count_nonzero(is_interior))
    return 1000 * corner_count / pixel_count


def main() -> None:
    """Run the benchmark with the command line's arguments."""
    arguments = create_recipe_parser(__doc__, default_scene_count=4).parse_args()
    for source in ("builtin", arguments.objects):
        recipe = load_benchmark_recipe(arguments, {"assets.objects": source})
        print(f"{measure_corner_density(recipe, arguments.scenes):.2f} corners per 1,000 pixels: {source}")


if __name__ == "__main__":
    main()
