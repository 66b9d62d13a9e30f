PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin

# The test workers already fill the cores, so BLAS threads would only compete with them.
ONE_THREAD := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 MKL_NUM_THREADS=1 VECLIB_MAXIMUM_THREADS=1

.PHONY: demo test lint docs examples

# The targets share one environment, which two installs must not write at once.
.NOTPARALLEL:

demo: $(VENV)/.extra-plot
	$(BIN)/python examples/quick_start.py

test: $(VENV)/.extra-test
	$(ONE_THREAD) $(BIN)/python -m pytest -n auto --dist worksteal

lint: $(VENV)/.extra-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The gallery notices a change to an example but not to the library, so it is made anew.
docs: $(VENV)/.extra-docs
	rm -rf docs/gallery
	$(BIN)/sphinx-build -W -E --quiet docs build/docs

examples: $(VENV)/.extra-test $(VENV)/.extra-dask $(VENV)/.extra-examples
	$(ONE_THREAD) $(BIN)/python .ci/examples.py

$(VENV)/.created: pyproject.toml
	$(PYTHON) -m venv --clear $(VENV)
	touch $@

# One stamp an extra, so that each target installs only what it needs. An extra names all that
# its target imports, so the order of targets does not matter.
$(VENV)/.extra-%: $(VENV)/.created
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable ".[$*]"
	touch $@
