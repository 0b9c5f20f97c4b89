# `make help` lists the targets. Each one creates its environment and installs what it needs.

DEVICE ?= auto
ENCODER ?= yolov8n
DATA ?=
ARGS ?=
# The real jobs of `make bench`. They include those that gain least. `loaderbench jobs` runs all nineteen.
JOBS = tutorial deit dino detr text-recognition mosaic
PYTHON ?= python3
# Where torch comes from, if not from the usual place for DEVICE.
TORCH_INDEX ?=
# The release of torch-npu, if not the installed or the usual one. It must suit the CANN toolkit (docs/use/devices.md).
NPU_TORCH ?=
# The interpreters of `make matrix`: the oldest that pyproject.toml allows, the first that warns of a fork beside
# threads, and the newest on PATH that simplejpeg is built for. From 3.14 on, workers are not forked.
OLDEST_PYTHON ?= python3.10
MIDDLE_PYTHON ?= python3.12
NEWEST_PYTHON ?= $(firstword $(foreach minor,14 13 12 11,$(shell python3.$(minor) -c 'print("python3.$(minor)")' 2>/dev/null)) $(PYTHON))

# "auto" must choose a build of torch before there is a torch to ask, so it goes by the vendors' tools.
found = $(if $(shell command -v $(1)),$(2))
ASKED := $(firstword $(subst :, ,$(shell printf %s '$(subst ',,$(value DEVICE))' | tr A-Z a-z)) auto)
KIND := $(if $(filter auto,$(ASKED)),$(firstword \
	$(call found,nvidia-smi,cuda) $(call found,xpu-smi,xpu) $(call found,npu-smi,npu) cpu),$(ASKED))
ifeq ($(filter cpu cuda xpu npu,$(KIND)),)
$(error DEVICE must be auto, cpu, cuda, xpu or npu, not "$(value DEVICE)")
endif

# PyPI's torch serves cpu and cuda. The other builds can't share an environment with it.
VENV ?= .venv$(addprefix -,$(filter xpu npu,$(KIND)))
ifneq ($(words $(VENV)),1)
$(error VENV must name a folder, without spaces, not "$(VENV)")
endif

BIN = $(VENV)/bin
INTERPRETER = $(or $(wildcard $(BIN)/python),$(PYTHON))
# "auto" may end on the CPU, so it does not insist on a CUDA build.
INSTALL = $(INTERPRETER) -m bench.install $(VENV) $(if $(filter auto-cuda,$(ASKED)-$(KIND)),cpu,$(KIND))
KERNEL = $(wildcard setup.py loaders/native/*.[ch] loaders/native/*/*.[ch])

# The shell reads these from its environment, so a folder's name is never taken for a command.
override DATA := $(value DATA)
override DEVICE := $(or $(value DEVICE),auto)
override ENCODER := $(value ENCODER)
export DEVICE ENCODER DATA TORCH_INDEX NPU_TORCH
RUN = run --device "$$DEVICE" --encoder "$$ENCODER" $(if $(DATA),--data "$$DATA")
# pytest-timeout can't end a test that is stuck with the GIL in hand. This prints its stacks, and ends the run.
WATCHDOG = -o faulthandler_timeout=660 -o faulthandler_exit_on_timeout=true --max-worker-restart 0
PYTEST = OMP_WAIT_POLICY=PASSIVE $(BIN)/python -m pytest --numprocesses 2 $(WATCHDOG)

.PHONY: help bench doctor test slow integrations lint asan fuzz neon accelerator ipex pillow-simd torch
.PHONY: wheel installed matrix matrix-oldest matrix-middle matrix-newest

help: ## List the targets
	@grep -hE '^[a-z-]+:.*## ' $(MAKEFILE_LIST) | sed -E 's/:.*## /\t/' | expand -t 20
	@echo
	@echo 'Variables: DEVICE=auto|cpu|cuda|xpu|npu  ENCODER=yolov8n  DATA=folder  ARGS="more options"'
	@echo '           PYTHON=an interpreter, whose torch is used if it has one  VENV=.venv'
	@echo '           TORCH_INDEX=a wheel index for torch  NPU_TORCH=a release of torch-npu'
	@echo '           JOBS="tutorial dino", or empty for none. ARGS is not for these'
	@echo '           OLDEST_PYTHON=python3.10  MIDDLE_PYTHON=python3.12  NEWEST_PYTHON=the newest on PATH'

bench: $(VENV)/.bench ## Compare the loaders on DEVICE, feeding ENCODER from DATA, and time the real JOBS
	$(BIN)/loaderbench $(RUN) --seconds 0.5 $(ARGS)
	$(if $(JOBS),$(BIN)/loaderbench jobs $(JOBS) --repeats 3 --length 0.5 $(if $(DATA),--data "$$DATA"))

doctor: $(VENV)/.bench ## Check this machine's devices, decoders and telemetry
	$(BIN)/loaderbench doctor $(ARGS)

test: $(VENV)/.dev ## Run the quick tests
	$(PYTEST) --dist loadfile -m "not slow and not integration" $(ARGS)

slow: $(VENV)/.dev ## Run the tests that start whole commands, trainings and new interpreters
	$(PYTEST) --dist loadfile -m "slow and not integration" $(ARGS)

# The first line keeps a missing package from skipping its tests unnoticed.
integrations: $(VENV)/.dev $(VENV)/.peers $(if $(shell command -v weed),,.servers/bin/weed) ## Test with other projects' real packages and servers
	NO_ALBUMENTATIONS_UPDATE=1 $(BIN)/python -c "import accelerate, albumentations, lightning, nvidia.dali, spdl.io, transformers"
	$(PYTEST) -m integration $(ARGS)

.servers/bin/weed:
	@command -v micromamba > /dev/null || { echo "Put SeaweedFS's weed on PATH, or install micromamba, which fetches it."; exit 1; }
	micromamba create --quiet --yes --prefix "$$PWD/.servers" --channel conda-forge seaweedfs

lint: $(VENV)/.dev ## Run ruff and clang-format on all code, and mypy and the import linter on the source
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/clang-format --dry-run --Werror $(filter %.c %.h,$(KERNEL)) tests/fuzz/*.[ch]
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

asan: $(VENV)/.dev ## Run the C code's tests under AddressSanitizer
	bash tests/asan.sh $(BIN)/python

FUZZ_SECONDS ?= 1200
fuzz: $(VENV)/.dev ## Fuzz the decoders and the operations for FUZZ_SECONDS; needs clang
	bash tests/fuzz/fuzz.sh $(BIN)/python $(FUZZ_SECONDS) $(ARGS)

neon: $(VENV)/.dev ## Check the Arm code under qemu-user; needs a cross compiler
	bash tests/fuzz/neon.sh $(BIN)/python $(ARGS)

# With LOADERBENCH_DEVICE set, a missing accelerator fails the tests instead of skipping them.
accelerator: $(VENV)/.dev ## Run the tests that need a GPU or NPU, then compare the loaders on it
	LOADERBENCH_DEVICE="$$DEVICE" $(BIN)/python -m pytest -m accelerator
	$(BIN)/loaderbench $(RUN) $(ARGS)

# The first line keeps the IPEX tests from being skipped unnoticed.
ipex: .venv-ipex/.ready ## Run the IPEX and loader tests on the CPU, with torch 2.8.0 and IPEX 2.8.0
	.venv-ipex/bin/python -c "import sys, bench.integrations.ipex; sys.exit(bench.integrations.ipex.unusable_reason())"
	.venv-ipex/bin/python -m pytest tests/bench/integrations/test_ipex.py tests/bench/doctor tests/loaders $(ARGS)

# Most tests ask for the usual Pillow's rounding. These ask for whatever the installed one gives.
AS_INSTALLED = tests/loaders/intercept/test_programs.py tests/loaders/intercept/test_arrays.py \
	tests/loaders/pipeline/test_installed.py tests/loaders/pipeline/test_draws.py \
	tests/loaders/dataloader/test_like_torch.py::test_the_same_batches_errors_and_generators_states
pillow-simd: .venv-simd/.ready ## Build Pillow-SIMD, then check that the batches are torch's, and compare the loaders
	.venv-simd/bin/python -m pytest $(AS_INSTALLED)
	.venv-simd/bin/loaderbench $(RUN) $(ARGS)

# `build` makes the wheel from the sdist, which shows that the sdist is whole. auditwheel refuses a wheel without the C.
# Python's own link command may write its folder into the library, as a place to search.
wheel: .venv-wheel/.ready ## Build an sdist and a manylinux wheel in dist/
	rm -rf build/wheel dist/loaderbench-*
	LDSHARED="$(CC) -shared" .venv-wheel/bin/python -m build --outdir build/wheel
	PATH="$$PWD/.venv-wheel/bin:$$PATH" auditwheel repair --strip --wheel-dir dist build/wheel/*.whl
	cp build/wheel/*.tar.gz dist/

installed: wheel $(VENV)/.bench .venv-oldest/.ready .venv-middle/.ready .venv-newest/.ready ## Use the wheel and a git URL, outside the checkout
	@test "$$($(BIN)/python -V)" != "$$(.venv-newest/bin/python -V)" || \
		{ echo "Both environments have the same Python. Remove .venv-newest, and set NEWEST_PYTHON to another."; exit 1; }
	bash tests/installed/check.sh $(BIN)/python dist/loaderbench-*.whl
	bash tests/installed/check.sh .venv-middle/bin/python dist/loaderbench-*.whl
	bash tests/installed/check.sh .venv-newest/bin/python dist/loaderbench-*.whl
	bash tests/installed/check.sh .venv-oldest/bin/python "git+file://$$PWD@$$(git rev-parse HEAD)"

matrix: matrix-oldest matrix-middle matrix-newest ## Run the library's tests on three Pythons, with old and new dependencies

matrix-oldest matrix-middle matrix-newest: matrix-%: .venv-%/.ready
	$(<D)/bin/python --version
	$(<D)/bin/python -m pip list --disable-pip-version-check | grep -iE '^($(LIBRARY)) '
	OMP_WAIT_POLICY=PASSIVE $(<D)/bin/python -m pytest -m "not integration" $(or $(ARGS),tests/loaders)

# It returns at once if this torch has been checked for these variables.
torch:
	@$(INTERPRETER) -c 'import sys; sys.version_info < (3, 10) and sys.exit("loaderbench: Found Python %d.%d, and 3.10 or later is needed. Set PYTHON to one." % sys.version_info[:2])'
	@$(INSTALL)

$(VENV)/.bench: pyproject.toml $(KERNEL) | torch
	@$(INSTALL) -e ".[yolo,timm,tune]"
	@touch $@

# Where the tests run, C that does not compile is an error.
$(VENV)/.dev .venv-%/.ready: export LOADERBENCH_REQUIRE_NATIVE = 1

# modelscope is only the OFA tests' oracle; its own requirements would replace ours.
$(VENV)/.dev: pyproject.toml $(KERNEL) | torch
	@$(INSTALL) -e ".[dev]"
	$(BIN)/python -m pip install --disable-pip-version-check --quiet --no-deps modelscope==1.40.3
	@touch $@ $(VENV)/.bench

.venv-ipex/.ready: pyproject.toml $(KERNEL)
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet -e ".[dev,ipex]" torch==2.8.0 intel-extension-for-pytorch==2.8.0
	touch $@

# Pillow-SIMD installs as PIL, so Pillow must go first. It is compiled for this machine's instructions, uncached.
.venv-simd/.ready: pyproject.toml $(KERNEL)
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet -e ".[dev]"
	$(@D)/bin/python -m pip uninstall --quiet --yes pillow pillow-simd
	CC="$(CC) -march=native" $(@D)/bin/python -m pip install --quiet --no-cache-dir --no-deps pillow-simd
	touch $@

.venv-wheel/.ready:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet build auditwheel patchelf
	touch $@

LIBRARY = torch|torchvision|numpy|pillow|simplejpeg
OLDEST = $(shell sed -nE 's/^ *"($(LIBRARY))>=([0-9.]+)".*/\1==\2/p' pyproject.toml)

.venv-oldest/.ready: pyproject.toml $(KERNEL)
	test -e $(@D)/bin/python || $(OLDEST_PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet -e ".[test]" $(OLDEST)
	touch $@

.venv-middle/.ready .venv-newest/.ready: pyproject.toml $(KERNEL)
	test -e $(@D)/bin/python || $(if $(findstring middle,$@),$(MIDDLE_PYTHON),$(NEWEST_PYTHON)) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --upgrade -e ".[test,heic]" $(subst |, ,$(LIBRARY))
	touch $@

-include results/publish.mk
