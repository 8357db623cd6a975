# One image for CPUs and GPUs. From the repository's root:
#   podman build -f docker/Dockerfile -t mvkubric .
#   podman build -f docker/Dockerfile -t mvkubric:kubric --target kubric .

# Debian 13 with python3.14 and its pip. Debian's own Python is 3.13, which Blender needs.
ARG BASE_IMAGE=docker.io/library/python:3.14-slim-trixie

FROM ${BASE_IMAGE} AS system
COPY scripts/install-system-packages scripts/system-packages.txt /opt/source/scripts/
# KubeRay's health probes call wget.
RUN /opt/source/scripts/install-system-packages python3.13 wget && rm -rf /var/lib/apt/lists/*
WORKDIR /opt/source


# PyBullet has no wheel for either Python. These two stages compile it, so that the image has no compiler.
FROM system AS pybullet
RUN scripts/install-system-packages g++ python3.13-dev
COPY constraints.txt .
RUN python3.14 -m pip wheel --quiet --no-deps --constraint constraints.txt --wheel-dir /opt/wheels pybullet

FROM pybullet AS pybullet-for-blender
COPY worker/blender/requirements/kubric.txt .
RUN python3.14 -m pip --python /usr/bin/python3.13 wheel --quiet --no-deps --constraint kubric.txt \
    --wheel-dir /opt/wheels pybullet


FROM system AS dependencies
# NVIDIA's container toolkit mounts OptiX only with the `graphics` capability. GKE mounts the driver in /usr/local/nvidia.
ENV PATH=/opt/mvkubric/bin:$PATH:/usr/local/nvidia/bin \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility,graphics \
    MVKUBRIC_BLENDER=/opt/blender \
    MVKUBRIC_CACHE=/tmp/mvkubric \
    VIRTUAL_ENV=/opt/mvkubric \
    HOME=/tmp
COPY pyproject.toml constraints.txt ./
# Podman 4.3 cannot mount a cached stage, so the wheel is copied.
COPY --from=pybullet /opt/wheels /opt/wheels
# Bytecode is compiled now, because a read-only container cannot write it.
RUN python3.14 -m venv /opt/mvkubric \
    && pip install --quiet --no-cache-dir --constraint constraints.txt uv \
    && uv pip install --quiet --no-cache --compile-bytecode --find-links /opt/wheels --constraint constraints.txt \
        --requirement pyproject.toml --extra generate --extra kuberay
# Unless its home directory has this file, a Ray head probes cloud metadata addresses.
RUN echo '{}' >/tmp/ray_bootstrap_config.yaml
# Only what installs Blender, so that other source changes reuse that layer.
COPY common /opt/installer/mvkubric/common
COPY worker/blender/requirements /opt/installer/mvkubric/worker/blender/requirements
COPY worker/blender/environment.py /opt/installer/mvkubric/worker/blender/
COPY scripts/install-blender.py /opt/installer/


# Each target installs Blender in one step, so that its environments share their files through hard links. The imports
# check the system libraries, and compile the bytecode of the modules that are used.
FROM dependencies AS kubric
COPY --from=pybullet-for-blender /opt/wheels/*-cp313-* /opt/wheels/
RUN UV_CACHE_DIR=/opt/uv UV_FIND_LINKS=/opt/wheels python /opt/installer/install-blender.py cycles kubric \
    && rm -rf /opt/uv /opt/installer \
    && HOME=/root /opt/blender/cycles-*/bin/python -c 'import os, bpy, numpy; os._exit(0)' \
    && HOME=/root /opt/blender/kubric-*/bin/python -c 'import os, bpy, kubric.renderer, kubric.simulator; os._exit(0)'
COPY . .
RUN uv pip install --quiet --no-cache --compile-bytecode --no-deps .
WORKDIR /tmp
CMD ["mvkubric", "--help"]

FROM dependencies AS default
RUN UV_CACHE_DIR=/opt/uv python /opt/installer/install-blender.py cycles \
    && rm -rf /opt/uv /opt/installer \
    && HOME=/root /opt/blender/cycles-*/bin/python -c 'import os, bpy, numpy; os._exit(0)'
COPY . .
RUN uv pip install --quiet --no-cache --compile-bytecode --no-deps .
WORKDIR /tmp
CMD ["mvkubric", "--help"]
