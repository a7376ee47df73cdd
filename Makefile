PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed
TF_READY := .venv-tf/.installed
TORCH_VERSIONS := 2.11.0 2.13.0 2.14.1
PYTEST := -m pytest -q --numprocesses auto --maxprocesses 4 --dist loadfile

.PHONY: demo test test-long test-torch-versions lint docs bench tensorflow

demo: $(READY)
	$(BIN)/python -m kerasish demo

test: $(READY)
	OMP_NUM_THREADS=1 $(BIN)/python $(PYTEST)

# With the comparisons that take long, or that download pretrained models.
test-long: $(READY)
	KERASISH_LONG_TESTS=1 OMP_NUM_THREADS=1 $(BIN)/python $(PYTEST)

# The whole suite on each supported torch. The environments take several GB each.
test-torch-versions: $(TORCH_VERSIONS:%=.venv-torch-%/.installed)
	failed=; for version in $(TORCH_VERSIONS); do \
	  OMP_NUM_THREADS=1 .venv-torch-$$version/bin/python $(PYTEST) || failed="$$failed $$version"; \
	done; test -z "$$failed" || { echo "Failed on torch$$failed"; exit 1; }

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The site, in build/site. From scratch, since Sphinx warns only of the pages that it reads.
docs: $(READY)
	rm -rf build/site build/doctrees
	$(BIN)/python -m sphinx --quiet --fail-on-warning --jobs auto --doctree-dir build/doctrees docs build/site

bench: $(READY)
	$(BIN)/python benchmarks/compare.py
	$(BIN)/python benchmarks/everyday.py
	$(BIN)/python benchmarks/processes.py
	$(BIN)/python benchmarks/shortcuts.py
	$(BIN)/python benchmarks/pretrained.py
	$(BIN)/python benchmarks/scaling.py
	$(BIN)/python benchmarks/data.py
	$(BIN)/python benchmarks/loops.py
	$(BIN)/python benchmarks/footprint.py
	$(BIN)/python benchmarks/files.py $(wildcard ../shared/keras-files/k2_func_lstm.h5)

$(READY): setup.cfg constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[test,lint,docs]"
	# Without its torchvision, which no test uses and which must match torch's build.
	$(BIN)/python -m pip install --quiet --no-deps "timm>=1.0,<2"
	touch $@

# Not with constraints.txt, which pins one torch. In one of them, timm finds a real torchvision.
.venv-torch-2.14.1/.installed: ALSO := torchvision==0.29.1
.venv-torch-%/.installed: setup.cfg
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet "torch==$*" $(ALSO) --editable ".[test]"
	$(@D)/bin/python -m pip install --quiet --no-deps "timm>=1.0,<2"
	touch $@

# The tests that exchange .h5 files with tf-keras run it from here, and skip without it.
tensorflow: $(TF_READY)

$(TF_READY): requirements-tf.txt
	$(PYTHON) -m venv .venv-tf
	.venv-tf/bin/python -m pip install --quiet --no-compile --requirement requirements-tf.txt
	touch $@
