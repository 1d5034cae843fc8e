PYTHON ?= python3
BIN := .venv/bin
# Most of a test's time is spent waiting for other processes, so three workers suit two cores.
WORKERS ?= 3
UNITS := runtime gateway readiness lattice coordinator ipam
# Long property searches and real waits, which `make test` runs.
SLOW_UNITS := ipam/test_safety.py lattice/test_ordering.py lattice/test_inventory.py

.PHONY: demo unit test e2e conformance lint format protos docs bench search soak constraints

demo: .venv/.demo ## Play the four stories against a local control plane
	@$(BIN)/netsteady demo $(ARGS)

unit: .venv/.dev ## The tests of planners and the runtime that need no API server
	$(BIN)/pytest -q -n $(WORKERS) --dist worksteal -m 'not live' $(addprefix tests/,$(UNITS)) \
		$(addprefix --ignore=tests/,$(SLOW_UNITS)) $(ARGS)

test: lint ## Linters, and every test that needs no root
	$(BIN)/pytest -n $(WORKERS) --dist worksteal -rs $(ARGS)

e2e: .venv/.dev ## The chart in real pods, carrying real requests. Needs root: see docs/testing.md
	@$(BIN)/python -m tests.e2e $(ARGS)

conformance: .venv/.dev ## The Gateway API's own suite, against the stand-in. Needs Go
	@$(BIN)/python -m tests.conformance $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

format: .venv/.dev
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

protos: .venv/.dev ## Generate the stubs again
	$(BIN)/python tools/generate_protos.py

docs: .venv/.dev ## Generate the tables of docs/reference.md again
	$(BIN)/python tools/reference.py

bench: .venv/.bench ## Measure netsteady beside its peers. UPSTREAM is an aws-load-balancer-controller binary
	$(BIN)/python -m bench $(if $(UPSTREAM),--upstream="$(UPSTREAM)") $(ARGS)

search: .venv/.dev ## Every mistake, in the simulated world
	$(BIN)/python -m tests.search $(if $(filter search,$(MAKECMDGOALS)),$(ARGS))

soak: search ## The fault suite, at length
	$(BIN)/python -m tests.faults $(ARGS)

constraints: ## Pin the newest versions that pyproject.toml allows
	$(PYTHON) -m venv --clear .venv
	$(BIN)/pip install --quiet --editable '.[dev,bench]'
	$(BIN)/pip freeze --exclude-editable > constraints.txt

.venv/.demo: EXTRAS = sandbox
.venv/.dev: EXTRAS = dev
.venv/.bench: EXTRAS = dev,bench
.venv/.demo .venv/.dev .venv/.bench: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "netsteady needs Python 3.11 or newer: try make PYTHON=python3.11")'
	@echo "Installing netsteady[$(EXTRAS)] into .venv"
	@test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	@$(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable '.[$(EXTRAS)]'
	@touch $@
