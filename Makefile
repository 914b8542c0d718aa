# Each target sets up the environment that it needs in .venv.
PYTHON ?= python3
BIN := .venv/bin
LOWEST ?= .venv/lowest

.PHONY: demo test test-long test-lowest lint stubs docs reference examples figures validate clean

demo: .venv/.product
	$(BIN)/glmfmri demo

# The tests already fill the cores, and several of them start Python again.
test: .venv/.test
	$(BIN)/python -m compileall -q glmfmri
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n auto --dist loadfile -m 'not long' $(PYTEST_FLAGS)

test-long: .venv/.test
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n auto --dist loadfile -m long $(PYTEST_FLAGS)

# The dependencies are at their lowest declared versions, and the tests' own tools at their latest.
test-lowest: $(LOWEST)/.test
	OPENBLAS_NUM_THREADS=1 $(LOWEST)/bin/pytest -n auto --dist loadfile -m 'not long' $(PYTEST_FLAGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The typing files that show editors every option.
stubs: .venv/.dev
	$(BIN)/python -m tools.stubs

docs: .venv/.docs
	rm -rf docs/reference/api
	$(BIN)/sphinx-build --quiet --fail-on-warning --conf-dir docs --doctree-dir build/doctrees . build/site
	@echo 'Open build/site/docs/index.html.'

# The manual's lists of options and flags.
reference: .venv/.product
	$(BIN)/python -m tools.manual.options

# What the manual's examples print and draw.
examples: .venv/.product
	$(BIN)/python -m tools.manual.examples

figures: .venv/.product
	$(BIN)/python -m tools.manual.figures

# VALIDATIONS="noise group" chooses some.
validate: .venv/.test
	$(BIN)/python -m validation $(VALIDATIONS)

clean:
	rm -rf .venv build dist

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.product: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/.test .venv/.docs .venv/.dev: .venv/.%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@

# Each bound is pinned apart from the others, so bounds that cannot be met together fail here.
$(LOWEST)/.test: pyproject.toml
	$(PYTHON) -m venv $(LOWEST)
	$(LOWEST)/bin/pip install --quiet uv
	$(LOWEST)/bin/uv pip compile --quiet --python $(LOWEST)/bin/python --resolution lowest-direct \
	    --no-deps pyproject.toml > $(LOWEST)/pins.txt
	$(LOWEST)/bin/uv pip install --quiet --python $(LOWEST)/bin/python \
	    --constraints $(LOWEST)/pins.txt --editable '.[test]'
	touch $@
