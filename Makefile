# Each target sets up what it needs under .venv and .envs. Only python3 and make are required.
PYTHON ?= python3
BIN := .venv/bin
SDKS := .envs/py-1.30.0/ready .envs/py-1.9.4/ready .envs/py-1.2.1/ready
# Tests that need Node skip without it.
NODE := $(if $(shell command -v npm),.envs/node/ready)

.PHONY: demo test lint conformance bench soak

demo: .venv/ready .envs/py-1.30.0/ready
	@$(BIN)/python examples/demo.py .envs/py-1.30.0/bin/python

test: .venv/ready $(SDKS) $(NODE)
	$(BIN)/pytest -n 3 $(ARGS)

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

conformance: .venv/ready .envs/py-1.30.0/ready .envs/node/ready
	@$(BIN)/python -m tests.conformance.run

bench: .venv/ready .envs/py-1.30.0/ready
	@$(BIN)/python -m benchmarks.run $(ARGS)

soak: .venv/ready
	@$(BIN)/python -m tests.soak.run $(ARGS)

.venv/ready: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python .venv --editable '.[dev]'
	@touch $@

# SDK 1.2 and 1.9 do not import with a later pydantic.
.envs/py-%/ready: | .venv/ready
	$(BIN)/uv venv --quiet --allow-existing --python .venv/bin/python $(@D)
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(@D) mcp==$* $(if $(filter 1.30.0,$*),,'pydantic<2.12')
	@touch $@

.envs/node/ready: tests/servers/package.json
	mkdir -p $(@D) && cp $< $(@D)
	cd $(@D) && npm install --silent --no-package-lock --ignore-scripts
	@touch $@
