# Every build names the whole workspace, so that all of them share one set of compiled crates.
CARGO_TEST := cargo test --workspace --locked
TARGET := $(abspath $(or $(CARGO_TARGET_DIR),target))
LINTERS := $(or $(JUROR_CACHE),.cache)/linters
PRICE_SOURCES := $(or $(JUROR_CACHE),.cache)/price-sources
SCRIPTS := .ci/run $(wildcard deploy/*/*.sh tests/*.sh tests/images/*.sh)
RABBITMQ_IMAGE ?= juror-stand-in-rabbitmq:bookworm
POSTGRES_IMAGE ?= juror-stand-in-postgres:bookworm
IN_CONTAINERS = JUROR_TEST_RABBITMQ_IMAGE=$(RABBITMQ_IMAGE) JUROR_TEST_POSTGRES_IMAGE=$(POSTGRES_IMAGE) \
	$(CARGO_TEST) --features juror-tests/containers
REFERENCE_DATA ?= ../shared/data

.PHONY: help run fleet test test-slow test-chaos test-container test-deploy test-model test-browser test-api test-clients test-sinks test-otel test-reference simulate lint schemas prices bench soak fuzz mutants dist

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "%-16s%s\n", $$1, $$2 }' Makefile

run: ## Score the example traffic with a real model
	cargo build --workspace --locked
	@deploy/local/run.sh "$(TARGET)/debug/juror"

fleet: ## Run a fleet and Prometheus until Ctrl-C; CONFIG names a config, and TRAFFIC=1 feeds it
	cargo build --workspace --locked
	@exec deploy/local/fleet.sh "$(TARGET)/debug/juror" "$(CONFIG)"

test: ## Run the tests, against a throwaway RabbitMQ and PostgreSQL
	$(CARGO_TEST)

test-slow: ## Run the slow tests: a cluster that loses a node or lags, a partition, 10,000 batched jobs, memory at scale, long waits, and a short soak
	$(CARGO_TEST) --test e2e -- --ignored a_cluster_that_loses a_cluster_whose_node a_worker_that_is_partitioned ten_thousand_batched at_scale no_job_waits_in_a_worker a_short_soak

test-chaos: ## Run the queue and fleet tests, slow ones too, on RabbitMQ 3 and on 4
	tests/with-each-rabbitmq.sh $(CARGO_TEST) --test e2e -- --include-ignored queue:: queues:: fleet::

test-container: ## Run the unit, queue and fleet tests through testcontainers (needs root)
	tests/images/stand-in.sh rabbitmq $(RABBITMQ_IMAGE)
	tests/images/stand-in.sh postgresql $(POSTGRES_IMAGE)
	$(IN_CONTAINERS) --lib
	$(IN_CONTAINERS) --test e2e -- queue:: fleet::

test-deploy: ## Build the image, score jobs on the Compose stack, and validate the rest (needs root)
	tests/deploy.sh

test-otel: ## Score real LangChain and OpenAI applications through the OpenTelemetry Python SDK
	tests/with-python.sh tests/otel/requirements.txt $(CARGO_TEST) --test e2e -- --ignored sdk::

test-browser: ## Drive the web pages in Chromium (needs chromedriver)
	$(CARGO_TEST) --test e2e -- --ignored in_chromium

test-api: ## Try the API with schemathesis
	tests/with-python.sh tests/api/requirements.txt $(CARGO_TEST) --test e2e -- --ignored schemathesis

test-clients: ## Check the scripted judge with the official clients, and run the example service
	tests/with-python.sh tests/clients/requirements.txt $(CARGO_TEST) --test e2e -- --ignored official_clients the_example_service

test-sinks: ## Send scores to a real Phoenix, and check a webhook with the Standard Webhooks library
	tests/with-python.sh tests/sinks/requirements.txt $(CARGO_TEST) --test e2e -- --ignored sinks::

test-model: ## Run jobs through RabbitMQ against real llama.cpp
	tests/with-model.sh $(CARGO_TEST) --test e2e -- --ignored model::

test-reference: ## Check against the reference data in REFERENCE_DATA
	JUROR_REFERENCE_DATA="$(abspath $(REFERENCE_DATA))" $(CARGO_TEST) --test e2e -- --ignored reference::

simulate: ## Run the simulations of the statistics at TIMES (10) their length in `make test`
	JUROR_SIMULATION_TIMES=$(or $(TIMES),10) cargo test --locked --release --package juror-core --lib -- simulated_ --nocapture

lint: $(LINTERS)/bin/mypy ## Check formatting, lints and types
	cargo fmt --all --check
	cargo clippy --workspace --locked --all-targets -- -D warnings
	cargo check --workspace --locked
	shellcheck --external-sources $(SCRIPTS)
	deploy/local/tool.sh actionlint deploy/github-action/example.yml $(wildcard .github/workflows/*.yml)
	$(LINTERS)/bin/ruff check deploy tests
	$(LINTERS)/bin/ruff format --check deploy tests
	$(LINTERS)/bin/mypy --strict deploy
	$(LINTERS)/bin/mypy --strict --ignore-missing-imports tests/benches

$(LINTERS)/bin/mypy: deploy/service/requirements.txt
	python3 -m venv $(LINTERS)
	$(LINTERS)/bin/pip install --quiet --requirement $< gguf mypy ruff
	touch $@

schemas: ## Rewrite schemas/ and the manual's reference from the code
	JUROR_WRITE_SCHEMAS=1 $(CARGO_TEST) --lib -- schemas:: cli::reference::

prices: ## Rewrite the built-in prices from the newest genai-prices and litellm on PyPI
	python3 -m venv $(PRICE_SOURCES)
	$(PRICE_SOURCES)/bin/pip install --quiet --upgrade genai-prices
	$(PRICE_SOURCES)/bin/pip install --quiet --upgrade --no-deps litellm
	$(PRICE_SOURCES)/bin/python deploy/release/prices.py

bench: ## Measure Juror beside its peers; ONLY names parts, and RUNS how often
	cargo build --workspace --locked --profile dist
	tests/with-python.sh tests/benches/speed/requirements.txt \
		cargo bench --workspace --locked --profile dist --bench speed -- $(ONLY)

soak: ## Put a million jobs through 1,000 seeded faults; JOBS and FAULTS change that
	cargo build --workspace --locked --profile dist
	cargo bench --workspace --locked --profile dist --bench soak

fuzz: ## Fuzz the readers of traffic, tables and judges' replies with libFuzzer, for SECONDS each
	tests/fuzz.sh $(or $(SECONDS),300)

# The two mutants that are left out change only what is logged, and how many rows are read.
mutants: ## Find changes to `decide` and the ledger's rules that no unit test notices (needs cargo-mutants)
	cargo mutants --package juror-engine --file workers/engine/src/pipeline/decide/mod.rs \
		--output "$$(mktemp -d)" --cargo-arg --lib -- -- decide::
	cargo mutants --package juror-store --file 'workers/store/src/ledger/{books/*,caps}.rs' \
		--exclude-re 'books/mod.rs:[0-9]+:17: replace == .*block_judge' --exclude-re 'replace && .*read_overrides' \
		--output "$$(mktemp -d)" --cargo-arg --lib -- -- ledger:: --skip postgres

dist: ## Build a Python wheel, a tarball and the image into dist/; NO_IMAGE=1 needs no Docker
	deploy/release/build.sh
