PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
NATIVE := python/wellhead/_native.abi3.so
RUST := Cargo.toml Cargo.lock $(shell find crates -name Cargo.toml -o -path '*/src/*' -name '*.rs')

export PYO3_PYTHON := $(CURDIR)/$(BIN)/python

.PHONY: run test lint build wheel clean

# DIR is read from the environment, where make leaves it as it was typed.
override DIR := $(value DIR)
export DIR

run: build
	@exec $(BIN)/python examples/watch_folder.py $${DIR:+--} $${DIR:+"$$DIR"}

test: lint build
	cargo test --locked --workspace --exclude wellhead-python
	$(BIN)/pytest

lint: $(VENV)/ready
	cargo fmt --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	$(BIN)/ruff format --check .
	$(BIN)/ruff check .
	$(BIN)/mypy

build: $(NATIVE)

wheel: $(VENV)/ready
	$(BIN)/maturin build --release --locked --out dist

clean:
	rm -rf $(VENV) target dist $(NATIVE)

# Build output goes to standard error, so that `make run | ...` carries only the pipeline's.
$(VENV)/ready: requirements-dev.txt
	@echo "Installing Beam and the build tools into $(VENV)" >&2
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Wellhead needs Python 3.11 or later: set PYTHON.")'
	@$(PYTHON) -m venv $(VENV)
	@$(BIN)/pip install --quiet -r requirements-dev.txt >&2
	@touch $@

$(NATIVE): $(VENV)/ready pyproject.toml $(RUST)
	@env -u CONDA_PREFIX PIP_QUIET=1 VIRTUAL_ENV="$(CURDIR)/$(VENV)" $(BIN)/maturin develop --release --locked >&2
	@touch $@
