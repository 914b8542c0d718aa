# Each target sets up the environment that it needs in .venv.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint stubs validate clean

demo: .venv/.product
	$(BIN)/glmfmri demo

# The tests already fill the cores, and several of them start Python again.
test: .venv/.test
	$(BIN)/python -m compileall -q glmfmri
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n auto --dist loadfile $(PYTEST_FLAGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The typing files that show editors every option.
stubs: .venv/.dev
	$(BIN)/python -m tools.stubs

validate: .venv/.test
	set -e; for name in noise sampling shared_noise response timing surfaces trials learnt_trials components decoding cross_decoding group_decoding group group_studies connectivity permutations subject_permutations families regions; do $(BIN)/python -m validation.$$name; done

clean:
	rm -rf .venv build dist

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.product: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/.test .venv/.dev: .venv/.%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@
