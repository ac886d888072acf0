PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed
VERSION := $(shell sed -n 's/^__version__ = "\(.*\)"/\1/p' controller/scalegate/__init__.py)
PYTEST := $(BIN)/pytest $(PYTEST_FLAGS)
# Cluster tests mostly wait, so three at a time share one sandbox. Those that cannot share run afterwards.
ALONE := own_sandbox or disruptive or live_ray
SHARING := --one-sandbox -n 3 --dist loadfile -m "not ($(ALONE) or long)"
HELM = "$$($(BIN)/python -c 'from scalegate.sandbox.programs import tool; print(tool("helm"))')"
OVERLAY_FLAG := $(if $(OVERLAY),--overlay $(OVERLAY))

.DEFAULT_GOAL := help
# One sandbox at a time.
.NOTPARALLEL:
.PHONY: help demo run test test-fast test-e2e test-agreement test-matrix test-returns test-image test-kind bench soak \
	test-long test-simulation test-replay lint fmt lock programs manifests verify helm-lint docker-build package-chart push-chart deploy undeploy install uninstall

help: ## List the targets.
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / {printf "  %-15s %s\n", $$1, $$2}' Makefile

$(INSTALLED): requirements.lock pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "scalegate needs Python 3.11 or later; pass PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --requirement requirements.lock
	$(BIN)/python -m pip install --quiet --no-deps --editable .
	@touch $@

demo: $(INSTALLED) ## Show fallback, moving back and idle termination live, on a local cluster.
	$(BIN)/scalegate demo

run: $(INSTALLED) ## Run the controller against the current kubeconfig.
	$(BIN)/scalegate run --log-format text $(ARGS)

# Beforehand, since compiling Kueue takes longer than a test may.
programs: $(INSTALLED)
	$(BIN)/scalegate sandbox prepare

test: lint programs ## Run every check and all but the long tests, on a local cluster.
	$(PYTEST) $(SHARING)
	$(PYTEST) -m "($(ALONE)) and not long"

test-long: programs ## Run the slow tests that `make test` leaves out to stay under an hour.
	$(PYTEST) -m long

test-fast: $(INSTALLED) ## Run the unit tests; no cluster.
	$(PYTEST) -n 2 tests/unit

test-e2e: programs ## Run the end-to-end tests only.
	$(PYTEST) tests/e2e

test-agreement: programs ## Check the quota arithmetic against real Kueue in 200 scenes.
	SCALEGATE_TEST_SCENES=200 $(PYTEST) tests/integration/test_agreement.py

test-matrix: $(INSTALLED) ## Run the main tests on other versions of Kueue, KubeRay and Ray.
	$(BIN)/python hack/matrix.py $(ARGS)

test-returns: programs ## Move workers back beside Serve, Data and Train, on live Ray.
	$(PYTEST) tests/libraries

test-simulation: test-replay ## Also check the simulation against real Kueue in 100 scenes.
	SCALEGATE_TEST_SIMULATED=100 $(PYTEST) -s tests/e2e/test_simulated_scenes.py

test-replay: programs ## Record ten minutes of live Ray, and check that a replay gives the same hours.
	$(PYTEST) tests/replay

test-image: programs ## Build the image and play the fallback story with it; needs Docker, or root with buildah and debootstrap.
	$(BIN)/python hack/image.py
	$(PYTEST) tests/image

test-kind: $(INSTALLED) ## Run the end-to-end tests on kind; needs Docker.
	SCALEGATE_TEST_BACKEND=kind $(PYTEST) tests/e2e

bench: $(INSTALLED) ## Run the benchmarks; BENCH_JSON names a file for the figures.
	$(BIN)/python -m benchmarks $(ARGS)

soak: programs ## Force each race 200 times, then run under faults with every feature on; about 20 minutes.
	SCALEGATE_TEST_RACES=$${SCALEGATE_TEST_RACES:-200} $(PYTEST) --one-sandbox -n 4 --maxschedchunk 1 \
		tests/integration/test_faults_withdrawals.py tests/unit/autoscaler/test_races.py
	$(PYTEST) -s tests/soak/test_everything_on.py
	$(PYTEST) -s tests/soak/test_live_work.py

lint: $(INSTALLED) ## Run ruff, mypy and the import linter.
	$(BIN)/ruff format --check .
	$(BIN)/ruff check .
	$(BIN)/mypy
	$(BIN)/lint-imports

fmt: $(INSTALLED) ## Format the code.
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

lock: $(INSTALLED) ## Update requirements.lock from pyproject.toml.
	$(BIN)/uv pip compile --quiet pyproject.toml --extra dev --universal --python-version 3.11 \
		--no-header --no-annotate --output-file requirements.lock

manifests: $(INSTALLED) ## Regenerate the kustomize tree and the chart's copy of the extension.
	$(BIN)/python hack/generate.py

verify: $(INSTALLED) ## Fail if a generated file is out of date.
	$(BIN)/python hack/generate.py --check

helm-lint: $(INSTALLED) ## Lint the chart.
	$(HELM) lint --strict config/chart

docker-build: ## Build the controller's image, named IMG.
	docker build -t $(or $(IMG),scalegate:$(VERSION)) .

package-chart: $(INSTALLED) ## Package the chart into dist/ for the release TAG, with IMG (no tag) as its image.
	$(BIN)/python hack/package_chart.py "$(TAG)" "$(IMG)" dist

push-chart: $(INSTALLED) ## Push that package to CHARTS, an oci:// address.
	$(HELM) push dist/scalegate-$(VERSION).tgz "$(CHARTS)"

deploy: $(INSTALLED) ## Install the controller with kustomize; takes IMG and OVERLAY.
	$(BIN)/python hack/deploy.py deploy $(if $(IMG),--image $(IMG)) $(OVERLAY_FLAG)

undeploy: $(INSTALLED) ## Stop the controller, take its gates off and remove it.
	$(BIN)/python hack/deploy.py undeploy $(OVERLAY_FLAG)

install: $(INSTALLED) ## Apply the optional patches to KubeRay's CRD.
	$(BIN)/scalegate crds apply

uninstall: $(INSTALLED) ## Take those patches off.
	$(BIN)/scalegate crds remove
