# Each target sets up what it needs. Pass pytest's options in ARGS, as in: make e2e ARGS="--yunikorn 1.8.0"
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL_STAMP := $(VENV)/.ready
PYTEST_E2E = $(BIN)/pytest e2e/ --junitxml=build/junit.xml $(ARGS)
NO_FALLBACK := $(CI)$(YUNIKORN_E2E_YUNIKORN)$(filter --yunikorn --yunikorn=%,$(ARGS))

.PHONY: e2e explore report test lint format benchmarks mutation-score

$(INSTALL_STAMP): pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --editable ".[dev]"
	touch $@

# If the default release cannot be downloaded, fall back to the embedded core, unless a YuniKorn was specified or CI is
# set. kind's node image comes from the same registry, so on Linux the fallback's default cluster is local.
e2e: $(INSTALL_STAMP)
ifneq ($(strip $(NO_FALLBACK)),)
	$(PYTEST_E2E)
else
	@$(BIN)/yunikorn-e2e fetch --ignore-unknown $(ARGS); case $$? in \
	0) set -x; $(PYTEST_E2E) ;; \
	4) echo "make: continuing with the embedded core, which does NOT test the k8shim."; \
	   if [ "$$(uname)" = Linux ]; then export YUNIKORN_E2E_CLUSTER="$${YUNIKORN_E2E_CLUSTER:-local}"; fi; \
	   set -x; $(PYTEST_E2E) --yunikorn core ;; \
	*) exit 2 ;; \
	esac
endif

explore report: $(INSTALL_STAMP)
	$(BIN)/yunikorn-e2e $@ $(ARGS)

test: $(INSTALL_STAMP)
	$(BIN)/pytest tests/ -n 3 --dist worksteal $(ARGS)

lint: $(INSTALL_STAMP)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python .ci/lint_with_fetched_tools.py

format: $(INSTALL_STAMP)
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

benchmarks: $(INSTALL_STAMP)
	$(BIN)/python benchmarks/speed.py $(ARGS)

mutation-score: $(INSTALL_STAMP)
	$(BIN)/python benchmarks/mutation/score.py $(ARGS)
