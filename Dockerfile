# Linted, but never built. docs/devices.md has the build and run lines for each vendor.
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
