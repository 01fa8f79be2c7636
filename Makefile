PYTHON ?= python3
PYTEST_ARGS ?=
# More than the two cores of a small machine, because most tests spend much of their time waiting.
WORKERS ?= 4
SOAK_ARGS ?=
KIND_ARGS ?=
IMAGE ?= slipway:dev
BUILDER ?= $(firstword $(shell command -v podman; command -v buildah; command -v docker) docker)

BIN := $(CURDIR)/.venv/bin
BOOTSTRAP := .cache/bootstrap
# A small environment without PyTorch, for the unit tests and the linters.
SMALL := .cache/small
# The programs and the kubeconfig of the trial cluster.
KIND := .cache/kind
# Few of the installed modules are ever imported, so Python compiles each when it is first needed.
unexport PYTHONDONTWRITEBYTECODE
PIP_INSTALL := -m pip install --quiet --no-compile --disable-pip-version-check --root-user-action=ignore -c constraints.txt
BENCHMARKS ?= $(basename $(notdir $(shell grep -ls '^if __name__ == "__main__"' bench/*.py)))

# Replicas run `python` and `torchrun` from PATH; packages in the user's home must not shadow ours.
IN_ENV := PATH="$(BIN):$$PATH" PYTHONNOUSERSITE=1
IN_SMALL_ENV := PATH="$(CURDIR)/$(SMALL)/bin:$$PATH"
IN_KIND_ENV := PATH="$(CURDIR)/$(KIND)/bin:$(CURDIR)/$(SMALL)/bin:$$PATH"
PYTEST = pytest --durations=10 --junitxml=build/junit-$@.xml

.PHONY: env demo lint test test-unit test-integration test-all test-peers quick soak bench image dist kind kind-delete deploy-files constraints

env: .venv/.development

demo: .venv/.serve
	$(IN_ENV) python scripts/demo.py

lint: $(SMALL)/.linters
	$(IN_SMALL_ENV) ruff check .
	$(IN_SMALL_ENV) ruff format --check .
	$(IN_SMALL_ENV) mypy --strict src
	$(IN_SMALL_ENV) lint-imports

# One after the other even under `make --jobs`, because both install into the small environment.
quick:
	$(MAKE) --jobs=1 lint test-unit

ifeq ($(PYTEST_ARGS),)
test: test-unit
	$(MAKE) test-integration
else
# The arguments may choose tests of any tier, so one run gets them all.
test: .venv/.development
	$(IN_ENV) $(PYTEST) --numprocesses=$(WORKERS) $(PYTEST_ARGS)
endif

test-unit: $(SMALL)/.unit
	$(IN_SMALL_ENV) $(PYTEST) --numprocesses=auto --maxprocesses=$(WORKERS) tests/unit $(PYTEST_ARGS)

test-integration: .venv/.development
	$(IN_ENV) $(PYTEST) --numprocesses=$(WORKERS) --ignore=tests/unit $(PYTEST_ARGS)

test-all: .venv/.development
	$(IN_ENV) $(PYTEST) --numprocesses=$(WORKERS) -m "slow or not slow" $(PYTEST_ARGS)

test-peers: .venv/.development
	$(IN_ENV) pytest tests/peers -m "slow or not slow" $(PYTEST_ARGS)

soak: .venv/.development
	$(IN_ENV) python -m tests.api.storm $(SOAK_ARGS)

bench: .venv/.development
	$(IN_ENV) python $(PIP_INSTALL) 'transformers[serving]'
	for name in $(BENCHMARKS); do $(IN_ENV) python -m bench.$$name || exit; done

image:
	$(BUILDER) build --file Containerfile --tag $(IMAGE) .

dist: $(SMALL)/.unit
	$(IN_SMALL_ENV) python scripts/dist.py '$(IMAGE)' dist

kind: $(KIND)/.ready
	$(IN_KIND_ENV) python scripts/kind.py $(KIND)/config $(KIND_ARGS)

kind-delete: $(KIND)/.ready
	$(IN_KIND_ENV) python scripts/kind.py $(KIND)/config --delete

deploy-files: .venv/.slipway
	$(IN_ENV) python -m slipway.install.deploy_files deploy

constraints: .venv/.pytorch
	$(IN_ENV) python scripts/pin_dependencies.py

$(SMALL)/.unit: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(SMALL)
	$(IN_SMALL_ENV) python $(PIP_INSTALL) -e '.[unit]'
	@touch $@

$(SMALL)/.linters: $(SMALL)/.unit
	$(IN_SMALL_ENV) python $(PIP_INSTALL) -e '.[dev]'
	@touch $@

$(BOOTSTRAP)/.ready:
	$(PYTHON) -m venv --clear $(BOOTSTRAP)
	$(BOOTSTRAP)/bin/python $(PIP_INSTALL) py-rattler
	@touch $@

$(KIND)/.ready: scripts/kind-environment.txt | $(SMALL)/.unit $(BOOTSTRAP)/.ready
	$(BOOTSTRAP)/bin/python scripts/conda_prefix.py $(KIND) $$(cat $<)
	ln -sf ../../small/bin/slipway $(KIND)/bin/slipway
	@touch $@

# PyPI's torch for Linux brings gigabytes of CUDA, so .venv is a conda-forge prefix with the CPU build.
.venv/.pytorch: scripts/pytorch-environment.txt | $(BOOTSTRAP)/.ready
	rm -rf .venv
	$(BOOTSTRAP)/bin/python scripts/conda_prefix.py .venv $$(cat $<)
	@touch $@

.venv/.slipway: .venv/.pytorch pyproject.toml constraints.txt
	$(IN_ENV) python $(PIP_INSTALL) -e .
	@touch $@

.venv/.serve: .venv/.slipway
	$(IN_ENV) python $(PIP_INSTALL) -e '.[serve]'
	@touch $@

.venv/.development: .venv/.pytorch pyproject.toml constraints.txt
	$(IN_ENV) python $(PIP_INSTALL) -e '.[dev,test]'
	@touch $@ .venv/.slipway .venv/.serve
