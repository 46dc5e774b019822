#!/usr/bin/env bash
# Installs kserve's, Cohere's and MLflow's clients into DIRECTORY/venv, PyTriton's into DIRECTORY/pytriton,
# TF Serving's into DIRECTORY/tensorflow, grpcurl into DIRECTORY/grpcurl, and Triton's perf_analyzer as
# DIRECTORY/perf_analyzer.
set -euo pipefail
mkdir -p "$1"
cd "$1"

"${PYTHON:-python3}" -m venv venv
venv/bin/pip install --quiet 'kserve==0.21.*' 'cohere==7.*' 'mlflow-skinny==3.*' pandas scipy psutil pytest pytest-asyncio

# It needs an older NumPy and a newer protobuf than the others do.
"${PYTHON:-python3}" -m venv pytriton
pytriton/bin/pip install --quiet 'nvidia-pytriton==0.7.*'

# It brings all of TensorFlow, which pins versions of its own.
"${PYTHON:-python3}" -m venv tensorflow
tensorflow/bin/pip install --quiet 'tensorflow-serving-api==2.*'

if ! command -v micromamba >/dev/null; then
    echo "These tests need micromamba, to install grpcurl from conda-forge." >&2
    exit 1
fi
micromamba create --quiet --yes --prefix "$PWD/grpcurl" --channel conda-forge grpcurl

# The platform is stated because, on an older glibc, pip would pick an empty placeholder.
venv/bin/pip install --quiet --upgrade --target wheel --no-deps --only-binary :all: \
    --platform "manylinux_2_38_$(uname -m)" perf-analyzer==2.60.0
command=("$PWD/wheel/perf_analyzer/bin/perf_analyzer")
chmod +x "${command[0]}"

if ! "${command[@]}" --version &>/dev/null; then
    # It needs glibc 2.38, so it gets a private copy.
    micromamba create --quiet --yes --prefix "$PWD/glibc" --channel conda-forge sysroot_linux-64=2.39 libstdcxx
    libraries="$PWD/glibc/x86_64-conda-linux-gnu/sysroot/lib64"
    search_path="$libraries:$PWD/glibc/lib:/lib/x86_64-linux-gnu"
    command=("$libraries/ld-linux-x86-64.so.2" --library-path "$search_path" "${command[@]}")
fi
printf '#!/usr/bin/env bash\nexec %s "$@"\n' "${command[*]@Q}" >perf_analyzer
chmod +x perf_analyzer
./perf_analyzer --version
