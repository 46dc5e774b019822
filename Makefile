PYTHON ?= python3
BIN := .venv/bin
# Tests spend much of their time waiting for processes, so more run at once than a small machine has cores.
PARALLEL := --numprocesses 3 --dist loadfile

.PHONY: serve test test-clients test-deployment test-examples test-lowest test-onnx test-ui lint constraints

serve: .venv/serve-installed
	$(BIN)/unbatch serve $(ARGS)

# Tests start hundreds of processes, and each would compile the source if PYTHONDONTWRITEBYTECODE is set.
test: .venv/dev-installed
	$(BIN)/python -m compileall -q server client
	$(BIN)/pytest $(PARALLEL) $(ARGS)

# The same tests on the lowest versions that pyproject.toml allows. The test tools' versions are free.
test-lowest: .lowest/installed
	.lowest/bin/python -m compileall -q server client
	.lowest/bin/pytest $(PARALLEL) $(ARGS)

.lowest/installed: pyproject.toml
	$(PYTHON) -m venv --clear .lowest
	.lowest/bin/pip install --quiet uv
	.lowest/bin/uv pip compile --quiet pyproject.toml --extra onnx --resolution lowest-direct --no-deps \
		--python .lowest/bin/python --output-file .lowest/constraints.txt
	.lowest/bin/pip install --quiet --constraint .lowest/constraints.txt --editable '.[dev]'
	touch $@

# kserve pins an older protobuf than tritonclient allows, so these tests have their own environment.
test-clients: .venv/dev-installed .clients/installed
	.clients/venv/bin/pytest tests/slow/clients $(ARGS)

.clients/installed: tests/slow/clients/install.sh
	PYTHON=$(PYTHON) $< .clients
	touch $@

# The examples that need PyTorch, which has an environment of its own. They download their weights.
test-examples: .peers/examples/installed
	.peers/examples/bin/pytest tests/slow/examples $(ARGS)

.peers/examples/installed: pyproject.toml
	$(PYTHON) -m venv .peers/examples
	.peers/examples/bin/pip install --quiet --editable . torch==2.13.0 'transformers>=5' pillow psutil pytest pytest-asyncio
	touch $@

# Real exports to ONNX, compared with ONNX Runtime. It borrows the examples' PyTorch.
test-onnx: .peers/examples/exporters-installed
	.peers/examples/bin/python -m pytest tests/slow/onnx $(ARGS)

.peers/examples/exporters-installed: .peers/examples/installed
	.peers/examples/bin/pip install --quiet onnxruntime skl2onnx onnxmltools onnxscript xgboost-cpu lightgbm pandas
	touch $@

# /ui and /docs in a real browser. It needs chromium on the PATH: apt install chromium
test-ui: .venv/browser-installed
	$(BIN)/pytest tests/slow/ui $(ARGS)

.venv/browser-installed: | .venv/dev-installed
	$(BIN)/pip install --quiet playwright
	touch $@

# Needs Debian, micromamba and root: it installs packages, and builds and runs the image.
test-deployment: .venv/dev-installed
	tests/slow/deployment/install.sh .peers/deployment
	$(BIN)/pytest tests/slow/deployment $(ARGS)

lint: .venv/dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# These need Linux, wrk and a C compiler. They install each server under .peers/, or the folder named in PEER_VENVS.
BENCHMARKS := $(addprefix bench-,client grpc load-tester memory pipelines replicas responsiveness scaling scheduling score sequences streams ui wide)
.PHONY: bench $(BENCHMARKS) soak

bench: .venv/dev-installed
	$(BIN)/python -m benchmarks.compare $(ARGS)

$(BENCHMARKS): bench-%: .venv/dev-installed
	$(BIN)/python -m benchmarks.$(subst -,_,$*) $(ARGS)

bench-ui: .venv/browser-installed

# These install CuPy for this machine's GPU, and need neither wrk nor root. Ahead of time, and with no
# GPU, it can be installed as in: make install-gpu ARGS=cuda13
.PHONY: check-gpu bench-gpu install-gpu
check-gpu:
	$(PYTHON) -m benchmarks.gpu check $(ARGS)

bench-gpu:
	$(PYTHON) -m benchmarks.gpu speed $(ARGS)

install-gpu:
	$(PYTHON) -m benchmarks.gpu install $(ARGS)

# Ten minutes, or longer as in: make soak ARGS="--minutes 60"
soak: .venv/dev-installed
	$(BIN)/python -m benchmarks.soak $(ARGS)

# Compiles gRPC's message definitions. The result is kept in the repository, so that installing needs no compiler.
.PHONY: protos
PROTOS := server/unbatch/api/grpc/protos
protos: .venv/dev-installed
	$(BIN)/python -m grpc_tools.protoc -I $(PROTOS) --include_imports -o $(PROTOS)/descriptors.binpb $(sort $(wildcard $(PROTOS)/*.proto))

# Pins the versions that are installed now.
constraints:
	$(BIN)/pip freeze --exclude-editable > constraints.txt

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/serve-installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

.venv/dev-installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@ .venv/serve-installed
