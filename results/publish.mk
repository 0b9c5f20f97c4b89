# `make publish SAMPLES=folder` repeats the runs that results/README.md describes. Keep the machine quiet meanwhile.

SAMPLES ?= $(LOADERBENCH_SAMPLES)
MACHINE ?= xeon-2-cores

PUBLISHED = results/$(MACHINE)
PHOTOS = --data "$(SAMPLES)/imagenet"
ALONE = --encoder none --images 1200 --repeats 9
FAST = pipeline,threads,tuned-dataloader,decode-only,decode-only-turbo

RUN_imagenet = $(PHOTOS) $(ALONE) --loaders baseline,prefetch,$(FAST),dali,spdl
RUN_avx2 = $(PHOTOS) $(ALONE) --loaders $(FAST)
RUN_embedded = $(ALONE) --loaders prefetch,$(FAST),dali,spdl
RUN_augment = $(PHOTOS) $(ALONE) --augment --loaders prefetch,pipeline,threads,tuned-dataloader
RUN_camera = --data "$(SAMPLES)/camera" --encoder none --images 64 --repeats 9 --draft --loaders $(FAST)
RUN_workers = $(PHOTOS) --encoder none --images 2000 --repeats 21 --num-workers 1,2 --loaders pipeline,threads,decode-only
RUN_caches = --encoder simulated:2000 --images 1000 --repeats 15 --loaders baseline,threads,pixel-cache,feature-cache
RUN_slow-device = --encoder simulated:500 --images 1000 --seconds 2 --repeats 7 --loaders threads,pixel-cache,feature-cache
RUN_first-pass = --encoder yolov8n --images 1000 --seconds 4 --repeats 9 --loaders threads,feature-cache
RUN_ofa-tiny = $(PHOTOS) --encoder ofa-tiny --repeats 9 --loaders prefetch,pipeline,threads,pixel-cache
RUN_yolov8n = $(PHOTOS) --encoder yolov8n --seconds 2 --repeats 7 --loaders baseline,prefetch,pipeline,threads,pixel-cache,feature-cache,tuned-dataloader
RUN_pillow-simd = $(PHOTOS) $(ALONE) --loaders prefetch,pipeline,threads,tuned-dataloader
RUNS = imagenet avx2 embedded augment camera workers caches slow-device first-pass yolov8n ofa-tiny pillow-simd

RECIPES = timm resnet simclr dino
RECIPE_ROWS = imagefolder,threads,pipeline,tuned-dataloader,albumentations,dali
# A pass over all the photos would take DataLoader too long with ten views of each.
RECIPE_dino = --images 96

.NOTPARALLEL:
.PHONY: publish publish-recipes

publish: $(addprefix publish-,$(RUNS)) publish-recipes ## Repeat the published runs, on the photos under SAMPLES

publish-avx2: export LOADERBENCH_INSTRUCTIONS = avx2
publish-pillow-simd: BIN = .venv-simd/bin
publish-pillow-simd: .venv-simd/.ready

publish-%: $(VENV)/.peers
	rm -f "$(PUBLISHED)/$*/results.json"
	$(BIN)/loaderbench run --device "$$DEVICE" --size 256 --batch-size 16 $(RUN_$*) --out "$(PUBLISHED)/$*"

publish-recipes: $(addprefix publish-recipe-,$(RECIPES)) ## Time the four training recipes, and print one table
	@$(BIN)/python -m bench.reports.recipe_table $(foreach each,$(RECIPES),"$(PUBLISHED)/recipe-$(each)")

publish-recipe-%: $(VENV)/.peers
	rm -f "$(PUBLISHED)/recipe-$*/results.json"
	$(BIN)/loaderbench run --device cpu $(PHOTOS) --encoder none --batch-size 16 --num-workers 2 --repeats 5 \
		--recipe $* --loaders $(RECIPE_ROWS) $(RECIPE_$*) $(ARGS) --out "$(PUBLISHED)/recipe-$*"

# SPDL also needs FFmpeg's libraries, from the system's packages.
$(VENV)/.peers: $(VENV)/.bench
	$(VENV)/bin/python -m pip install --disable-pip-version-check --quiet -e ".[peers]"
	touch $@
