PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
ENGINES := $(BIN)/python scripts/engines.py
EXAMPLE := examples/rust_source/Cargo.toml
NATIVE := python/wellhead/_native.abi3.so
RUST := Cargo.toml Cargo.lock $(shell find crates python/extension -name Cargo.toml -o -path '*/src/*' -type f)

export PYO3_PYTHON := $(CURDIR)/$(BIN)/python

# $(NATIVE) is one of three builds, and has the stamp of that one alone. `make run` takes whichever
# is there.
#   lean:    unoptimised, and without Kafka, object stores, Parquet and Avro, which take minutes
#   dev:     for the tests, in the profile that clippy and `cargo test` use
#   release: what `pip install .` gives
LEAN := $(VENV)/built-lean
DEV := $(VENV)/built-dev
RELEASE := $(VENV)/built-release
STAMPS := $(LEAN) $(DEV) $(RELEASE)
DEVELOP := env -u CONDA_PREFIX PIP_QUIET=1 VIRTUAL_ENV="$(CURDIR)/$(VENV)" $(BIN)/maturin develop --locked
DEVELOP_LEAN := $(DEVELOP) --profile lean --no-default-features
INSTALL := $(BIN)/pip install --quiet

# Most tests wait rather than compute, so there are more workers than cores.
WORKERS ?= 6
PYTEST := $(BIN)/pytest --numprocesses $(WORKERS) --dist loadgroup
LOWEST_BEAM := $(VENV)/lowest-beam
YAML_EXTRAS := $(VENV)/yaml-extras
PYTEST_LOWEST := PYTHONPATH="$(CURDIR)/$(LOWEST_BEAM)" $(PYTEST) --lowest-beam
# The tests that rest on Beam's insides.
BEAMS_INSIDES := $(addprefix tests/test_,beam_versions.py commit.py commit_shapes.py write_files_commits.py fn_api_runner.py long_runs.py \
	broken_off_jobs.py fail_closed.py progress.py savepoint_formats.py status.py stopping.py yaml.py)

.PHONY: run kafka check test test-lowest-beam test-rust stubs fixtures soak bench bench-memory fuzz check-release lint build wheel clean

# DIR is read from the environment, where make leaves it as it was typed.
override DIR := $(value DIR)
export DIR

run: $(firstword $(wildcard $(STAMPS)) $(LEAN))
ifeq ($(RUNNER),)
	@exec $(BIN)/python examples/watch_folder.py $${DIR:+--} $${DIR:+"$$DIR"}
else ifeq ($(RUNNER),prism)
	@prism=$$($(ENGINES) prism) && exec $(BIN)/python examples/count_by_window.py \
		--runner=PrismRunner --prism_location="$$prism" --streaming
else ifeq ($(RUNNER),flink)
	@jar=$$($(ENGINES) flink) && exec $(BIN)/python examples/count_by_window.py \
		--runner=FlinkRunner --flink_job_server_jar="$$jar" --streaming --parallelism=2 \
		--checkpointing_interval=1000 --max_bundle_time_mills=100 --shutdown_sources_after_idle_ms=20000
else
	$(error RUNNER must be prism or flink, or left out for FnApiRunner)
endif

kafka:
	@exec $(PYTHON) scripts/kafka_broker.py

# The tailer's model gets fewer seeds than in `make test`.
check: export WELLHEAD_SEEDS ?= 10
check: lint $(DEV) test-rust
	$(PYTEST) -m 'not engine and not slow'

test: lint stubs test-rust fixtures $(LOWEST_BEAM)
	$(PYTEST)
	$(PYTEST_LOWEST) $(BEAMS_INSIDES)

test-lowest-beam: fixtures $(LOWEST_BEAM)
	$(PYTEST_LOWEST)

test-rust: $(VENV)/ready
	cargo test --locked --workspace --exclude wellhead-python --exclude wellhead-native

stubs: $(DEV)
	$(BIN)/python -m mypy.stubtest wellhead._native --allowlist tests/stubtest-allowlist.txt

# The tests would build or fetch these by themselves, but against their time limits.
fixtures: $(DEV) $(YAML_EXTRAS)
	$(ENGINES) --if-possible prism flink kafka minio gcs azurite
	$(BIN)/python scripts/example_wheel.py
	cargo build --locked -p wellhead --example resume

# It kills each job of the test 200 times.
soak: build
	WELLHEAD_KILLS=200 $(BIN)/pytest tests/test_kills.py tests/test_exactly_once.py

# ARGS go to benchmarks/run.py, such as ARGS='watch --runs 1'.
bench: build
	@$(BIN)/pip install --quiet -r requirements-bench.txt
	@PYTHONPATH=scripts:tests $(BIN)/python benchmarks/run.py $(ARGS)

# It takes an hour and a half. ARGS go to benchmarks/memory.py, such as ARGS=jobs.
bench-memory: build
	@PYTHONPATH=scripts:tests $(BIN)/python benchmarks/memory.py $(ARGS)

# It needs nightly Rust and `cargo install cargo-fuzz`.
SECONDS ?= 120
fuzz:
	targets=$$(cargo +nightly fuzz list) && for target in $$targets; do \
		cargo +nightly fuzz run $$target -- -max_total_time=$(SECONDS) -max_len=1024 || exit; \
	done

check-release: $(VENV)/ready
	$(BIN)/python scripts/check_release.py $(ARGS)

# `make stubs` overwrites the cache in mypy's usual place.
lint: $(VENV)/ready
	cargo fmt --check
	cargo fmt --check --manifest-path $(EXAMPLE)
	cargo clippy --locked --workspace --all-targets -- -D warnings
	cargo clippy --locked --manifest-path $(EXAMPLE) --target-dir target/rust_source -- -D warnings
	cargo fmt --check --manifest-path fuzz/Cargo.toml
	cargo clippy --locked --manifest-path fuzz/Cargo.toml --target-dir target -- -D warnings
	$(BIN)/ruff format --check .
	$(BIN)/ruff check .
	$(BIN)/mypy --cache-dir $(VENV)/mypy-cache

# It trusts no stamp, so the benchmarks measure this build whatever was installed before.
build: $(VENV)/ready
	@rm -f $(STAMPS)
	@$(DEVELOP) --release >&2
	@touch $(RELEASE)

wheel: $(VENV)/ready
	$(BIN)/maturin build --release --locked --out dist

clean:
	rm -rf $(VENV) target dist $(NATIVE)

# Build output goes to standard error, so that `make run | ...` carries only the pipeline's.
$(VENV)/created:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Wellhead needs Python 3.11 or later: set PYTHON.")'
	@$(PYTHON) -m venv $(VENV)
	@touch $@

$(VENV)/ready: requirements-dev.txt | $(VENV)/created
	@echo "Installing Beam and the tools into $(VENV)" >&2
	@$(INSTALL) -r requirements-dev.txt >&2
	@touch $@

# Each is put on Python's path for the tests that need it, and shares the other dependencies.
$(LOWEST_BEAM) $(YAML_EXTRAS): | $(VENV)/created
	@rm -rf $@ $@.new
	@$(INSTALL) --no-deps --target $@.new -r $^ >&2
	@mv $@.new $@

$(LOWEST_BEAM): requirements-lowest.txt
$(YAML_EXTRAS): requirements-yaml.txt

# Beam is installed while Rust compiles. The shell keeps Ctrl-C from its background jobs, hence the trap.
$(LEAN): requirements-dev.txt pyproject.toml $(RUST) | $(VENV)/created
	@echo "Installing Beam and Wellhead into $(VENV)" >&2
	@rm -f $(STAMPS)
	@$(INSTALL) -c requirements-dev.txt maturin >&2
	@$(INSTALL) -c requirements-dev.txt apache-beam >&2 & trap 'kill $$!' INT; \
		$(DEVELOP_LEAN) --skip-install >&2; built=$$?; wait $$! && exit $$built
	@$(DEVELOP_LEAN) >&2
	@touch $@

# The feature gives this build a PyO3 of its own. Maturin and clippy configure PyO3 differently, so
# each would otherwise rebuild it after the other.
$(DEV): $(VENV)/ready pyproject.toml $(RUST)
	@rm -f $(STAMPS)
	@$(DEVELOP) --profile dev --features pyo3/extension-module >&2
	@touch $@

$(RELEASE): $(VENV)/ready pyproject.toml $(RUST)
	@$(MAKE) --no-print-directory build
