"""The device, sampling and camera settings that the `cycles` and `kubric` engines share."""

import ctypes

import bpy

from .records import CameraData, CyclesSettings

GPU_BACKENDS = ("OPTIX", "CUDA", "HIP", "ONEAPI", "METAL")
FILTER_WIDTH = 1.5  # pixels
CLIP_START = 1e-3
CLIP_END = 1e3


class EngineService:
    """The requests that both engines serve."""

    def configure_cycles(self, settings: CyclesSettings) -> str:
        """Set up the loaded scene as Kubric's Blender 2.93 was. Return `cpu`, or the GPU backend's name."""
        device = _select_gpu() if settings.prefer_gpu else "cpu"
        scene = bpy.context.scene
        scene.render.engine = "CYCLES"
        scene.render.threads_mode = "FIXED"
        scene.render.threads = settings.thread_count
        scene.render.dither_intensity = 0  # A tracker could follow a dither pattern, which is fixed to the image.
        scene.view_settings.view_transform = "Filmic"
        cycles = scene.cycles
        cycles.device = "CPU" if device == "cpu" else "GPU"
        cycles.use_adaptive_sampling = False
        cycles.seed = settings.seed
        cycles.use_light_tree = settings.use_light_tree
        cycles.denoiser = "OPENIMAGEDENOISE"
        cycles.denoising_use_gpu = device != "cpu"
        cycles.filter_width = FILTER_WIDTH
        self.set_sampling(settings.sample_count, use_denoising=True)
        return device

    def set_sampling(self, sample_count: int, use_denoising: bool) -> None:
        """Set the samples per pixel, and whether the images are denoised."""
        bpy.context.scene.cycles.samples = sample_count
        bpy.context.scene.cycles.use_denoising = use_denoising

    def diagnose_cuda(self) -> str:
        """Return why Cycles found no NVIDIA device, as a clause."""
        try:
            status = ctypes.CDLL("libcuda.so.1").cuInit(0)
        except OSError as error:
            return f"Blender cannot load the CUDA driver ({error})"
        if status != 0:
            return f"the CUDA driver failed to initialise (cuInit returned {status})"
        return f"Blender {bpy.app.version_string} does not support the device or its driver version"


def apply_intrinsics(camera: CameraData) -> None:
    """Set the image size, and the projection of the scene's active camera."""
    render = bpy.context.scene.render
    render.resolution_x, render.resolution_y = camera.size
    render.resolution_percentage = 100
    render.pixel_aspect_x, render.pixel_aspect_y = camera.pixel_aspect
    blender_camera = bpy.context.scene.camera.data
    blender_camera.sensor_fit = "HORIZONTAL"
    blender_camera.clip_start = CLIP_START
    blender_camera.clip_end = CLIP_END
    blender_camera.lens = camera.focal_ratio * blender_camera.sensor_width
    blender_camera.shift_x, blender_camera.shift_y = camera.shift


def _select_gpu() -> str:
    """Enable the first GPU of the best backend. Return the backend's name, or `cpu` if there is no GPU."""
    preferences = bpy.context.preferences.addons["cycles"].preferences
    compiled_backends = [backend for backend, *_ in preferences.get_device_types(bpy.context)]
    for backend in GPU_BACKENDS:
        if backend not in compiled_backends:
            continue
        gpus = [device for device in preferences.get_devices_for_type(backend) if device.type == backend]
        if gpus:
            preferences.compute_device_type = backend
            for device in preferences.devices:
                device.use = device == gpus[0]
            return backend.lower()
    return "cpu"
