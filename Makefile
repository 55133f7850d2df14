PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
KERNELS := $(VENV)/.kernels
RUNNABLE := $(VENV)/.runnable
NATIVE := setup.py $(wildcard native/*.pyx native/*.pxi)
DEV_EXTRAS := lab,dev
RELEASED ?= 12d95cd

BUILDER ?= $(if $(shell command -v buildah),buildah,docker)
IMAGE ?= slo-extender:$(shell sed -n 's/^__version__ = "\(.*\)"/\1/p' extender/__init__.py)

.PHONY: install demo image manifests charts proto test test-tools test-oldest test-image test-upgrade lint clean

install: $(KERNELS)

# Takes the extras. It compiles the kernels too.
define pip_install
@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.11")'
$(PYTHON) -m venv $(VENV)
$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[$(1)]'
@touch $@ $(KERNELS) $(RUNNABLE)
endef

$(VENV)/.installed: pyproject.toml constraints.txt
	$(call pip_install,$(DEV_EXTRAS))

# The shell compares the times, because make read them before the install compiled the kernels.
$(KERNELS): $(VENV)/.installed $(NATIVE)
	@if [ ! -e $@ ] || [ -n "$$(find $(NATIVE) -newer $@)" ]; then $(BIN)/python setup.py --quiet build_ext --inplace; fi
	@touch $@ $(RUNNABLE)

# The demo does not wait for the developer's tools.
$(RUNNABLE): pyproject.toml constraints.txt $(NATIVE)
	$(call pip_install,lab)

demo: $(RUNNABLE)
	$(BIN)/slo-extender demo

# If this fails, so do the tests that need the missing program, and the rest still run.
test-tools: install
	-tests/install-tools.sh "$(CURDIR)/$(BIN)"

# In the order of the folders, so that the slow files start first and the unit tests fill the gaps.
PYTEST := $(BIN)/python -m pytest --dist loadfile --no-loadscope-reorder

test: test-tools
	$(PYTEST) --numprocesses 3 -m "not image and not upgrade" $(ARGS)

test-oldest: install
	SLO_EXTENDER_LAB_KUBERNETES=1.30 $(PYTEST) --numprocesses 2 -m core tests/e2e tests/deploy $(ARGS)

image:
	$(BUILDER) build $(BASE_IMAGE:%=--build-arg BASE_IMAGE=%) $(PLATFORM:%=--platform %) --tag $(IMAGE) .

# Needs root, buildah, bubblewrap and mmdebstrap.
test-image: install
	$(BIN)/python -B -m pytest -p no:cacheprovider -m image tests/image $(ARGS)

# Needs the repository's history.
test-upgrade: install
	rm -rf build/released && mkdir -p build/released
	git archive $(RELEASED) | tar -x -C build/released
	cd build/released && "$(CURDIR)/$(BIN)/python" setup.py --quiet build_ext --inplace
	SLO_EXTENDER_RELEASED="$(CURDIR)/build/released" $(BIN)/python -m pytest -m upgrade tests/e2e $(ARGS)

manifests: install
	$(BIN)/python manifests/derive.py

# Fails when a Chart.lock no longer matches its Chart.yaml.
charts: install
	helm=$$($(BIN)/python -c 'from extender.lab.binaries import find_binary; print(find_binary("helm"))') && \
	"$$helm" dependency build --skip-refresh manifests/slo-scheduler && \
	"$$helm" dependency build --skip-refresh manifests/examples/payments

proto: install
	$(BIN)/python proto/generate.py

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PATH="$(CURDIR)/$(BIN):$$PATH" cython-lint native
	$(BIN)/lint-imports

clean:
	rm -rf $(VENV) build dist *.egg-info extender/_native/*.so
