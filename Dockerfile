# Linted, but never built. To build it and run it for each vendor, with the base image that suits your driver:
#
#   docker build -t loaderbench .
#   docker build -t loaderbench --build-arg DEVICE=cuda .
#   docker build -t loaderbench --build-arg DEVICE=xpu --build-arg BASE=intel/pytorch:xpu-2.13.0-ubuntu24.04 .
#   docker build -t loaderbench --build-arg DEVICE=npu --build-arg BASE=quay.io/ascend/cann:9.1.0-910b-ubuntu22.04-py3.12 .
#
#   run() { docker run --rm --shm-size 8g -v "$PWD/photos:/data:ro" -v "$PWD/out:/out" "$@"; }
#   run loaderbench loaderbench run --data /data --device cpu
#   run --gpus all loaderbench loaderbench run --data /data --device cuda
#   run --device /dev/dri loaderbench loaderbench run --data /data --device xpu
#   run --device /dev/davinci0 --device /dev/davinci_manager --device /dev/devmm_svm --device /dev/hisi_hdc \
#       -v /usr/local/Ascend/driver:/usr/local/Ascend/driver:ro -v /etc/ascend_install.info:/etc/ascend_install.info:ro \
#       -v /usr/local/dcmi:/usr/local/dcmi:ro -v /usr/local/bin/npu-smi:/usr/local/bin/npu-smi:ro \
#       loaderbench loaderbench run --data /data --device npu
#
# --gpus needs NVIDIA's Container Toolkit. --shm-size is for torch's own workers, whose batches do not fit in 64 MB.
# BASE is a Debian or Ubuntu image with Python 3.10 or later. If it has a torch that suits DEVICE, that torch is kept.
ARG BASE=python:3.12-slim-bookworm
FROM ${BASE}
ARG DEVICE=cpu
ARG NPU_TORCH=
ARG TORCH_INDEX=

# Versions are left open because BASE decides the distribution.
# hadolint ignore=DL3008
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        build-essential python3-dev python3-venv \
    && rm -rf /var/lib/apt/lists/*

WORKDIR /opt/loaderbench
COPY . .
RUN PIP_NO_CACHE_DIR=1 make .venv/.bench VENV=.venv DEVICE="${DEVICE}"
ENV PATH=/opt/loaderbench/.venv/bin:${PATH}
# Only with `video` does NVIDIA's toolkit mount libnvcuvid, which nvJPEG's hardware decoder needs.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility,video

# No ENTRYPOINT: a vendor's own may set up its toolkit.
WORKDIR /out
CMD ["loaderbench", "doctor"]
