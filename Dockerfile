# docker build --tag unbatch .
# docker build --tag unbatch:cuda --target cuda .

# Debian, Ubuntu, or an image made from either. Its own Python is used if it has one.
ARG BASE_IMAGE=docker.io/library/debian:trixie-slim

FROM ${BASE_IMAGE} AS base
USER root
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        ca-certificates tini $(command -v python3 > /dev/null || echo python3-venv) \
    && rm -rf /var/lib/apt/lists/*
ENV PATH=/opt/unbatch/bin:$PATH PIP_NO_CACHE_DIR=1


FROM base AS build
ARG EXTRAS=grpc,onnx
WORKDIR /source
COPY pyproject.toml constraints.txt README.md ./
COPY client client
COPY server server
RUN python3 -m venv /opt/unbatch && pip install --constraint constraints.txt ".[${EXTRAS}]"


FROM build AS build-cuda
ARG CUDA_MAJOR=12
# ctk brings CUDA's libraries, and the headers that CuPy needs to compile its kernels.
RUN pip install --constraint constraints.txt "cupy-cuda${CUDA_MAJOR}x[ctk]>=14"


FROM base AS runtime
RUN groupadd --gid 10001 unbatch && useradd --uid 10001 --gid 10001 --home-dir /tmp unbatch
# ONNX Runtime's text operators ask for this locale. They need only its letter cases, which C.UTF-8 has too.
RUN test -e /usr/lib/locale/en_US.utf8 || ln -s C.utf8 /usr/lib/locale/en_US.utf8
COPY docker/healthcheck.py /opt/healthcheck.py
# A number, as Kubernetes can't tell that a name isn't root.
USER 10001:10001
WORKDIR /models
# Libraries keep their caches under HOME, and /tmp is all that a read-only container can write to.
ENV HOME=/tmp UNBATCH_HOST=0.0.0.0
# GKE mounts NVIDIA's driver here, and leaves it to the image to look.
ENV LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}/usr/local/nvidia/lib64
# The second is for gRPC, once UNBATCH_GRPC_PORT names it.
EXPOSE 8000 8001
HEALTHCHECK --interval=5s --timeout=5s --start-period=10m CMD ["python3", "-I", "/opt/healthcheck.py"]
# tini passes signals on, and reaps the processes that a killed worker's model leaves behind.
ENTRYPOINT ["tini", "--", "unbatch"]
CMD ["serve"]


FROM runtime AS cuda
COPY --from=build-cuda /opt/unbatch /opt/unbatch
ENV UNBATCH_BACKEND=cupy NVIDIA_DRIVER_CAPABILITIES=compute,utility


# Last, so that it is the default.
FROM runtime AS cpu
COPY --from=build /opt/unbatch /opt/unbatch
