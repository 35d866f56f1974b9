# `make run` and `make test` each set up all that they need, in .venv.
PYTHON ?= python3
PROFILE ?= explorer
PROMPT ?= summarize how profiles are resolved in this repo
DIR ?= .
export PROFILE PROMPT DIR

BIN := $(CURDIR)/.venv/bin
UV := .uv/bin/uv

.PHONY: run test test-slow lint bench

run: .venv/.local
	@cd "$$DIR" && "$(BIN)/remit" run --download -p "$$PROFILE" "$$PROMPT"

test: .venv/.test
	"$(BIN)/pytest" -n auto -q -m "not slow"

test-slow: .venv/.test
	"$(BIN)/pytest" -n auto -q -m slow

lint: .venv/.test .venv/.lint
	"$(BIN)/ruff" check
	"$(BIN)/ruff" format --check
	"$(BIN)/mypy"
	"$(BIN)/lint-imports"

bench: .venv/.all .venv/.test
	PATH="$$PATH:$(CURDIR)/.uv/bin" "$(BIN)/python" -m benchmarks $(ARGS)

# Any Python can install uv, which then finds or fetches the version in .python-version.
$(UV):
	$(PYTHON) -m venv .uv
	.uv/bin/python -m pip install --quiet --disable-pip-version-check uv

.venv/pyvenv.cfg: .python-version | $(UV)
	$(UV) venv --quiet --clear --python "$$(cat .python-version)" .venv

# One stamp for each extra.
.venv/.%: pyproject.toml .venv/pyvenv.cfg | $(UV)
	$(UV) pip install --quiet --compile-bytecode --python .venv -e ".[$*]"
	@touch $@
