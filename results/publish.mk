# `make publish SAMPLES=folder` repeats the runs that results/README.md describes. Keep the machine quiet meanwhile.

SAMPLES ?= $(LOADERBENCH_SAMPLES)
MACHINE ?= zen3-2-cores

PUBLISHED = results/$(MACHINE)
PHOTOS = --data "$(SAMPLES)/imagenet"
ALONE = --encoder none --images 1200 --repeats 7
FAST = pipeline,threads,tuned-dataloader,decode-only,decode-only-turbo

RUN_imagenet = $(PHOTOS) $(ALONE) --loaders baseline,prefetch,$(FAST),dali,dali-torchvision,spdl
# The simulated device is faster than any loader that decodes, so a cache's first pass has nothing to hide behind.
RUN_caches = --encoder simulated:50000 --images 1000 --repeats 9 --loaders baseline,prefetch,threads,pixel-cache,feature-cache
RUN_yolov8n = $(PHOTOS) --encoder yolov8n --seconds 1 --repeats 5 --loaders prefetch,threads,tuned-dataloader
RUNS = imagenet caches yolov8n

# Files in tests/benchmarks, without their "test_".
BENCHMARKS = readme containers without_vector_code dataloader formats draft profile
BENCHMARK_containers = -k "local or remote or real"
BENCHMARK_dataloader = -k "drop_in or cpu_time"
BENCHMARK_formats = -k "ImageFolder or memory"
BENCHMARK_profile = -k "timm_loop-simulated"

RECIPES = timm
RECIPE_ROWS = imagefolder,threads,tuned-dataloader,albumentations,dali

.NOTPARALLEL:
.PHONY: publish publish-jobs publish-recipes publish-benchmarks

publish: $(addprefix publish-,$(RUNS)) publish-jobs publish-recipes publish-benchmarks ## Repeat the published runs, on the photos under SAMPLES

publish-%: $(VENV)/.peers
	rm -rf "$(PUBLISHED)/$*"
	$(BIN)/loaderbench run --device "$$DEVICE" --size 256 --batch-size 16 $(RUN_$*) --out "$(PUBLISHED)/$*"

publish-jobs: $(VENV)/.dev
	rm -rf "$(PUBLISHED)/jobs"
	$(BIN)/loaderbench jobs $(PHOTOS) $(ARGS) --out "$(PUBLISHED)/jobs"

publish-recipes: $(addprefix publish-recipe-,$(RECIPES)) ## Time the training transforms in RECIPES, and print one table
	@$(BIN)/python -m bench.reports.recipe_table $(foreach each,$(RECIPES),"$(PUBLISHED)/recipe-$(each)")

publish-recipe-%: $(VENV)/.peers
	rm -rf "$(PUBLISHED)/recipe-$*"
	$(BIN)/loaderbench run --device cpu $(PHOTOS) --encoder none --batch-size 16 --num-workers 2 --repeats 5 \
		--recipe $* --loaders $(RECIPE_ROWS) $(ARGS) --out "$(PUBLISHED)/recipe-$*"

publish-benchmarks: $(addprefix publish-benchmark-,$(BENCHMARKS))

publish-benchmark-%: $(VENV)/.dev
	mkdir -p "$(PUBLISHED)/benchmarks"
	LOADERBENCH_SAMPLES="$(SAMPLES)" $(BIN)/python -m pytest --benchmark-only tests/benchmarks/test_$*.py $(PHOTOS) \
		--benchmark-json "$(PUBLISHED)/benchmarks/$*.json" $(BENCHMARK_$*) $(ARGS)

# SPDL also needs FFmpeg's libraries, from the system's packages.
$(VENV)/.peers: $(VENV)/.bench
	$(VENV)/bin/python -m pip install --disable-pip-version-check --quiet -e ".[peers]"
	touch $@
