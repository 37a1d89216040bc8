# Every build names the whole workspace, so that all of them share one set of compiled crates.
CARGO_TEST := cargo test --workspace --locked
TARGET := $(abspath $(or $(CARGO_TARGET_DIR),target))
LINTERS := $(or $(JUROR_CACHE),.cache)/linters
SCRIPTS := .ci/run $(wildcard deploy/local/*.sh tests/*.sh tests/images/*.sh)
STAND_IN := juror-stand-in-rabbitmq:bookworm
REFERENCE_DATA ?= ../shared/data

.PHONY: help run test test-container test-model test-reference lint schemas bench

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "%-16s%s\n", $$1, $$2 }' Makefile

run: ## Score the example traffic with a real model
	cargo build --workspace --locked
	@deploy/local/run.sh "$(TARGET)/debug/juror"

test: ## Run the tests, against a throwaway RabbitMQ
	$(CARGO_TEST)

test-container: ## Run the queue tests through testcontainers, on an image built here (needs root)
	tests/images/rabbitmq.sh $(STAND_IN)
	JUROR_TEST_RABBITMQ_IMAGE=$(STAND_IN) $(CARGO_TEST) --test e2e queue::

test-model: ## Run jobs through RabbitMQ against real llama.cpp
	tests/with-model.sh $(CARGO_TEST) --test e2e -- --ignored model::

test-reference: ## Check against the reference data in REFERENCE_DATA
	JUROR_REFERENCE_DATA="$(abspath $(REFERENCE_DATA))" $(CARGO_TEST) --test e2e -- --ignored reference::

lint: $(LINTERS)/bin/mypy ## Check formatting, lints and types
	cargo fmt --all --check
	cargo clippy --workspace --locked --all-targets -- -D warnings
	cargo check --workspace --locked
	shellcheck --external-sources $(SCRIPTS)
	$(LINTERS)/bin/ruff check deploy
	$(LINTERS)/bin/ruff format --check deploy
	$(LINTERS)/bin/mypy --strict deploy

$(LINTERS)/bin/mypy:
	python3 -m venv $(LINTERS)
	$(LINTERS)/bin/pip install --quiet gguf mypy ruff

schemas: ## Rewrite schemas/ from the types
	JUROR_WRITE_SCHEMAS=1 $(CARGO_TEST) --bins schemas::

bench: ## Measure jobs/s, CPU per job and peak memory, queue to queue
	cargo build --workspace --locked --release
	cargo bench --workspace --locked --bench queue
