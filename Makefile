PYTHON ?= python3
BIN := .venv/bin
# The paper's Triton has wheels for Python 3.12 and older.
OLD_PYTHON ?= $(PYTHON)
OLD_TRITON := build/triton-3.0.0
TORCH := build/torch
SITE := import sysconfig; print(sysconfig.get_path("purelib"))

.PHONY: demo test test-browser test-torch lint gpu paper bench clean

demo: .venv/.base
	$(BIN)/ptxscope diff corpus/gelu/correct.cu corpus/gelu/buggy.cu
	@echo
	$(BIN)/ptxscope diff corpus/softmax/correct.cu corpus/softmax/buggy.cu

test: lint
	-$(MAKE) -s $(OLD_TRITON)/.done
	$(BIN)/python -m compileall -q ptxscope
	$(BIN)/python -m tests.gpu.standin.build
	$(BIN)/pytest -q -n auto --dist loadfile

# Takes a Chromium on the PATH, else Debian's, else Playwright's own.
test-browser: .venv/.dev
	$(BIN)/python -m pip install -q -e ".[browser]"
	command -v chromium || command -v google-chrome \
	  || (apt-get update -qq && apt-get install -qq -y chromium >/dev/null) \
	  || $(BIN)/playwright install chromium
	$(BIN)/python -m tests.gpu.standin.build
	$(BIN)/pytest -q tests/browser

test-torch: $(TORCH)/.done
	$(TORCH)/bin/python -m pytest -q tests/torch

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# For a machine with a driver but no CUDA toolkit.
gpu: .venv/.base
	$(BIN)/python scripts/build_pycuda.py
	$(BIN)/ptxscope doctor

paper: .venv/.dev $(OLD_TRITON)/.done
	$(BIN)/python -m studies.paper --old-python $(OLD_TRITON)/bin/python $(if $(SWEEP),--sweep "$(SWEEP)")

bench: .venv/.dev
	$(BIN)/python -m pip install -q -e ".[bench]"
	$(BIN)/python -m studies.benchmarks

clean:
	rm -rf .venv build *.egg-info

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.base: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	@touch $@

.venv/.dev: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install -q -e ".[dev,triton,cluster]"
	@touch $@ .venv/.base

# PyTorch is kept out of .venv, so that the other tests run without it. The rest comes from there.
$(TORCH)/.done: | .venv/.dev
	$(PYTHON) -m venv $(TORCH)
	$(TORCH)/bin/python -m pip install -q torch==2.13.0 triton numpy pytest
	echo "import site; site.addsitedir('$$($(BIN)/python -c '$(SITE)')')" \
	  > "$$($(TORCH)/bin/python -c '$(SITE)')/dev.pth"
	@touch $@

$(OLD_TRITON)/.done:
	$(OLD_PYTHON) -m venv $(OLD_TRITON)
	$(OLD_TRITON)/bin/python -m pip install -q triton==3.0.0 setuptools
	@touch $@
