# Each target sets up what it needs. ARGS goes to the command, as in `make test ARGS="-k pause"`.
PYTHON ?= $(shell python3.11 -V >/dev/null 2>&1 && echo python3.11 || echo python3)
VENV ?= .venv
WORKERS ?= 3
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed
PYTEST := $(BIN)/python -m pytest --junitxml=build/junit.xml
PARALLEL := --numprocesses=$(WORKERS) --dist=worksteal
BENCHMARKS ?= $(basename $(notdir $(shell grep -l __main__ benchmarks/*.py)))

.PHONY: help demo test test-browser test-long test-karpenter test-aws bench lint tools

help:
	@sed -n 's/^\([a-z-]*\):.*## \(.*\)/\1\t\2/p' Makefile | expand -t 18

$(INSTALLED): requirements-dev.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "karpweb needs Python 3.11 or later: make PYTHON=/path/to/python")'
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --require-hashes --requirement $<
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --no-deps --no-build-isolation --editable .
	touch $@

tools: $(INSTALLED) ## Install the servers that tests run, with a conda client
	@$(BIN)/python -m tests.harness.tools

demo: $(INSTALLED) ## Run the whole product on a simulated cluster
	@exec $(BIN)/karpweb demo $(ARGS)

test: tools ## Run the tests
	$(PYTEST) $(PARALLEL) $(ARGS)

test-browser: $(INSTALLED) ## Run only the tests that drive Chromium
	$(PYTEST) -m 'browser and not long' $(ARGS)

test-long: tools ## Run the long tests
	$(PYTEST) $(PARALLEL) -m 'long and not karpenter' --timeout=3600 $(ARGS)

test-karpenter: ## Run the tests against the controller named by KARPWEB_TEST_KARPENTER
	@test -f "$$KARPWEB_TEST_KARPENTER" -a -x "$$KARPWEB_TEST_KARPENTER" || { \
		echo "Set KARPWEB_TEST_KARPENTER to an executable of Karpenter with its kwok provider." >&2; \
		echo "See docs/development.md." >&2; exit 2; }
	@$(MAKE) --no-print-directory tools
	$(PYTEST) $(PARALLEL) -m karpenter --timeout=900 $(ARGS)

test-aws: ## Run the tests against the controller named by KARPWEB_TEST_KARPENTER_AWS
	@test -f "$$KARPWEB_TEST_KARPENTER_AWS" -a -x "$$KARPWEB_TEST_KARPENTER_AWS" || { \
		echo "Set KARPWEB_TEST_KARPENTER_AWS to an executable of Karpenter with its AWS provider." >&2; \
		echo "See docs/development.md." >&2; exit 2; }
	@$(MAKE) --no-print-directory tools
	$(PYTEST) $(PARALLEL) -m aws --timeout=600 tests/aws $(ARGS)

bench: tools ## Run the benchmarks, or those named in BENCHMARKS
	@set -e; for name in $(BENCHMARKS); do echo "== $$name"; $(BIN)/python -m benchmarks.$$name $(ARGS); done

lint: export KARPWEB_DATA_DIR = $(CURDIR)/build/lint
lint: $(INSTALLED) ## Check format, types, layers and migrations
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/karpweb makemigrations --check --dry-run
