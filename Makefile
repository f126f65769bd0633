SHELL := bash
BIN := .venv/bin
CLUSTER := hack/cluster
INSTALL := $(BIN)/uv pip install -q --python $(BIN)/python --compile-bytecode -c constraints.txt
# Real servers and CLIs that the tests start, each as PACKAGE:COMMAND.
TEST_PACKAGES := git:git rclone:rclone docker-registry:docker-registry openssh-server:sshd postgresql:initdb \
	tinyproxy-bin:tinyproxy apache2-utils:htpasswd age:age curl:curl jq:jq openssl:openssl prometheus:promtool
WITHOUT_CLUSTER := --ignore tests/e2e --ignore tests/upgrade --ignore tests/office
# Importing what these files use would take a good part of `make quick`'s time.
WITHOUT_SLOW_FILES = $(addprefix --ignore=,$(shell grep -rl '^pytestmark = pytest.mark.slow' tests --include='*.py'))
COVERAGE = --cov
# The servers' tests spend part of their time waiting, so one more worker than cores keeps the cores busy.
WORKERS = $(shell echo $$(($$(nproc) + 1)))

.PHONY: help demo test quick unit e2e upgrade-test office-test open-model lint generate bench up down images tools lint-tools lock
.NOTPARALLEL:

help:
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / {printf "make %-14s %s\n", $$1, $$2}' Makefile

demo: up ## start a cluster, install the release, and show the main job
	@$(CLUSTER) run $(BIN)/python -m hack.demo

# The tools mostly wait for the network, so they are installed while lint runs.
test: COVERAGE =
test: .venv/installed lint-tools ## everything, installing what it needs; COVERAGE=--cov adds that report
	$(MAKE) tools & $(MAKE) lint; linted=$$?; wait $$! && exit $$linted
	$(MAKE) unit e2e COVERAGE=$(COVERAGE)

quick: .venv/installed ## the tests that need no cluster and no server
	$(BIN)/pytest -q -n auto -m "not slow" $(WITHOUT_CLUSTER) $(WITHOUT_SLOW_FILES)

unit: .venv/installed tools ## all the tests that need no cluster, with a report of coverage
	$(CLUSTER) tool $(BIN)/pytest -q -n $(WORKERS) $(COVERAGE) $(WITHOUT_CLUSTER)

e2e: .venv/installed tools ## the end-to-end tests; ARGS goes to pytest
	hack/with-cluster -- $(if $(ARGS),$(BIN)/pytest $(ARGS),hack/e2e-tests)

upgrade-test: .venv/installed tools ## install the last release, upgrade it to the working tree, and check what it held
	hack/upgrade-test $(ARGS)

office-test: .venv/installed ## build the office image, and try its programs and libraries in a sandbox
	hack/with-cluster --no-release --office -- $(BIN)/pytest tests/office $(ARGS)

bench: .venv/installed ## measure each figure of docs/explanation/performance.md beside its baseline
	@hack/mitmproxy >/dev/null
	hack/with-cluster --no-release $(if $(findstring --skills,$(ARGS)),--office) -- $(BIN)/python -m benchmarks $(ARGS)

open-model: .venv/installed ## count how often SmolLM2 under Ollama uses a skill; downloads 3.4 GB
	programs=$$(hack/open-model) && $(BIN)/python -m benchmarks.open_model "$$programs" $(ARGS)

lint: .venv/installed lint-tools ## style, types, imports, the chart, shell scripts and the bundled skills
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(CLUSTER) tool helm lint --strict charts/skillberth
	shellcheck .ci/run $$(grep -rlIE '^#(!.*sh$$| shellcheck shell)' hack docker gateway/console-libraries)
	for skill in skills/public/*/; do $(BIN)/skillberth review "$$skill" --fail-on error --fail-on-incomplete --format text || exit; done

generate: .venv/installed ## write the CRDs from the resource models
	$(BIN)/python hack/generate.py

lock: .venv/installed ## pin the dependencies anew in constraints.txt
	$(BIN)/uv pip compile -q pyproject.toml --all-extras --group dev --universal --no-header --no-annotate -o constraints.txt

up: .venv/installed-cli images ## the release `skillberth` on the development cluster; ARGS goes to `skillberth install`
	@$(CLUSTER) run $(BIN)/python -m hack.demo.release $(ARGS)

down: ## remove the development cluster
	$(CLUSTER) down

images:
	@$(CLUSTER) up
	@hack/images

lint-tools:
	@hack/apt-install shellcheck:shellcheck
	@$(CLUSTER) tool helm version >/dev/null

tools: .venv/installed
	@hack/apt-install $(TEST_PACKAGES)
	@hack/install-browser
	@hack/gh >/dev/null
	@hack/seaweedfs >/dev/null
	@hack/deepagents >/dev/null
	@hack/nodejs >/dev/null
	@hack/console-libraries
	@hack/npm-package oidc-provider >/dev/null
	@hack/npm-package mcp-searxng >/dev/null
	@hack/npm-package langgraph-js >/dev/null

$(BIN)/uv:
	@python3 -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed")'
	python3 -m venv .venv && $(BIN)/pip install -q uv

# The demo needs only the command line. Some of the services' libraries have no wheels for older macOS.
.venv/installed-cli: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) -e . trustme
	@touch $@

.venv/installed: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) -e '.[operator,provisioner,gateway,deepagents]' --group dev
	@touch $@ .venv/installed-cli
