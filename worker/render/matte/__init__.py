"""A Dr.Jit ray tracer for purely diffuse scenes, compiled from one source for the CPU's vector units or for CUDA.

A diffuse surface has the same radiance in every direction. Its irradiance is therefore estimated at most once per
frame, at probes on the surfaces, and every view interpolates it. Only what varies within a pixel is traced per view:
silhouettes, texture, motion blur and the shadows of key lights. Nothing is random, so no denoiser is needed.

Start at `renderer.MatteRenderer`, which runs these steps:

    Per scene   `sky`, `key_lights`              Split the HDRI into key lights and strata of soft light.
                `scene_mesh`, `probe_placement`  Merge the bodies into one fine mesh and place probes on it.
    Per frame   `geometry`, `motion_blur`        Pose the mesh and build its bounding volume hierarchy (BVH).
                `invalidation`                   Select the probes whose irradiance the bodies' motion made stale.
                `irradiance`, `gather`           Estimate the irradiance at those probes.
    Per view    `adaptive_sampling`, `shading`   Trace camera rays, more of them where the image has detail.
                `film`, `tonemap`                Apply the pixel filter and the Filmic view transform.

Terms:

    key light   A small, bright light, such as the sun. Its shadows are sharp, so they are traced per pixel.
    soft light  The rest of the HDRI, and all light that surfaces reflect.
    probe       A surface point at which irradiance is estimated and cached.
    stratum     A set of neighbouring directions that one ray represents.
    lane        One element of a Dr.Jit array. A kernel runs once per lane.

Lengths are in world units unless stated otherwise. A length "in pixels" is a multiple of `Scene.pixel_size`, the width
that a pixel covers at the typical camera distance. Colours are linear RGB in an `mi.Vector3f`.
"""
