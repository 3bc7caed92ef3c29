PYTHON ?= python3
BIN := .venv/bin
# The paper's Triton has wheels for Python 3.12 and older.
OLD_PYTHON ?= $(PYTHON)
OLD_TRITON := build/triton-3.0.0
TORCH := build/torch
JIT := build/jit
SITE := import sysconfig; print(sysconfig.get_path("purelib"))
TOOLKIT := import importlib.metadata as m; print(m.version("cuda-toolkit"))

CORE_DIR := ptxscope/emulator/core
CPP := $(shell find $(CORE_DIR) ptxscope/host/cudart/client -name '*.cpp')
HEADERS := $(shell find $(CORE_DIR) ptxscope/host/cudart/client -name '*.h')
# clang-tidy needs PyTorch to read these, so they have a target of their own.
BACKEND := $(wildcard ptxscope/host/torch/backend/*) $(shell find ptxscope/toolchain/include -name '*.h')
CORE := setup.py $(shell find $(CORE_DIR) -type f)
SANITIZED := build/sanitized

.PHONY: demo quick test test-corpus test-conformance test-browser test-torch test-jit test-sanitizers tidy tidy-torch lint gpu add-gpu paper bench clean

demo: .venv/.base
	$(BIN)/ptxscope diff examples/softmax/correct.cu examples/softmax/buggy.cu
	@echo
	$(BIN)/ptxscope diff corpus/uncoalesced_add_bias/correct.cu corpus/uncoalesced_add_bias/buggy.cu

# For daily work: the tests that are marked `quick`, which every package has.
quick: .venv/.dev
	$(BIN)/python -m compileall -q ptxscope
	$(BIN)/pytest -q -n auto --dist loadfile -m quick

test: lint
	-$(MAKE) -s $(OLD_TRITON)/.done
	$(BIN)/python -m compileall -q ptxscope
	$(BIN)/python -m tests.gpu.standin.build
	$(BIN)/pytest -q -n auto --dist loadfile

# `make test` takes only a sample of the pairs, and of Triton's tensor-core code.
test-corpus: .venv/.dev
	WHOLE_CORPUS=1 $(BIN)/pytest -q -n auto tests/outputs/test_corpus.py tests/emulator/test_tensor_cores.py

# `make test` takes only a sample of the cases that a GPU was recorded on.
test-conformance: .venv/.dev
	WHOLE_CONFORMANCE=1 $(BIN)/pytest -q -n auto tests/conformance

# Takes a Chromium on the PATH, else Debian's, else Playwright's own.
test-browser: .venv/.dev
	$(BIN)/python -m pip install -q -e ".[browser]"
	command -v chromium || command -v google-chrome \
	  || (apt-get update -qq && apt-get install -qq -y chromium >/dev/null) \
	  || $(BIN)/playwright install chromium
	$(BIN)/python -m tests.gpu.standin.build
	$(BIN)/pytest -q tests/browser

test-torch: .venv/.dev $(TORCH)/.done
	PATH="$(abspath $(TORCH))/bin:$$PATH" $(TORCH)/bin/python -m pytest -q tests/torch

# NVRTC, nvJitLink, cuRAND, CUDA 12, Numba, cuda.core and PyCUDA, on our driver.
test-jit: .venv/.dev $(JIT)/.done
	$(BIN)/python -m tests.gpu.standin.build
	$(JIT)/bin/python -m pytest -q tests/jit

# The core's tests, and PTX that is mutated at random, under AddressSanitizer and UBSan.
test-sanitizers: .venv/.dev $(SANITIZED)/core.so
	PTXSCOPE_CORE=$(abspath $(SANITIZED)/core.so) ASAN_OPTIONS=detect_leaks=0 \
	  LD_PRELOAD="$$($(CXX) -print-file-name=libasan.so) $$($(CXX) -print-file-name=libstdc++.so)" \
	  $(BIN)/pytest -q -n auto --dist loadfile tests/emulator tests/review/test_execute.py

tidy: .venv/.dev
	echo $(CPP) | xargs -n 1 -P 2 sh -c '$(BIN)/clang-tidy --quiet "$$0" -- -std=c++20 -I$(CORE_DIR)'

tidy-torch: .venv/.dev $(TORCH)/.done
	$(BIN)/python scripts/tidy_backend.py $(BIN)/clang-tidy $(TORCH)/lib/python3*/site-packages/torch

lint: .venv/.dev
	$(BIN)/clang-format --dry-run --Werror $(CPP) $(HEADERS) $(BACKEND)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# For a machine with a driver but no CUDA toolkit.
gpu: .venv/.base
	$(BIN)/python scripts/build_pycuda.py
	$(BIN)/ptxscope doctor

# Times the corpus and the speed verdict on this machine's GPU. `make paper` then includes it.
add-gpu: .venv/.dev
	@test -n "$(NAME)" || { echo "name the GPU's folder, as in: make add-gpu NAME=a100" >&2; exit 2; }
	$(BIN)/python -c 'import pycuda.driver' 2>/dev/null || $(MAKE) gpu
	$(BIN)/python -m studies.timing_errors --record "studies/sweeps/$(NAME)/timing-errors.csv"
	$(BIN)/ptxscope sweep --gpu 0 --max-time 4 --out "studies/sweeps/$(NAME)"

paper: .venv/.dev $(OLD_TRITON)/.done
	$(BIN)/python -m studies.paper --old-python $(OLD_TRITON)/bin/python $(if $(SWEEP),--sweep "$(SWEEP)")

bench: .venv/.dev $(TORCH)/.done
	$(BIN)/python -m pip install -q -e ".[bench]"
	$(BIN)/python -m studies.benchmarks

clean:
	rm -rf .venv build *.egg-info ptxscope/emulator/*.so

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.base: setup.cfg $(CORE) | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	@touch $@

.venv/.dev: setup.cfg $(CORE) | $(BIN)/python
	$(BIN)/python -m pip install -q -e ".[dev,triton,cluster]"
	@touch $@ .venv/.base

$(SANITIZED)/core.so: $(CORE)
	mkdir -p $(SANITIZED)
	printf '#include "%s"\n' $(filter %.cpp,$(CORE)) | $(CXX) -std=c++20 -O1 -g1 -shared -fPIC \
	  -fno-strict-aliasing -ffp-contract=off -fsanitize=address,undefined -fno-sanitize-recover=all \
	  -D_GLIBCXX_ASSERTIONS -Wno-psabi -I$(CORE_DIR) -x c++ - -o $@

# PyTorch is kept out of .venv, so that the other tests run without it. The rest comes from there.
$(TORCH)/.done: | .venv/.dev
	$(PYTHON) -m venv $(TORCH)
	$(TORCH)/bin/python -m pip install -q torch==2.13.0 triton numpy pytest ninja
	echo "import site; site.addsitedir('$$($(BIN)/python -c '$(SITE)')')" \
	  > "$$($(TORCH)/bin/python -c '$(SITE)')/dev.pth"
	@touch $@

# Likewise for the compilers that programs load. They are of the release of CUDA that .venv has.
$(JIT)/.done: | .venv/.dev
	$(PYTHON) -m venv $(JIT)
	$(JIT)/bin/python -m pip install -q numba-cuda cuda-core "cuda-bindings>=13,<14" pytest \
	  nvidia-cuda-runtime-cu12 \
	  "cuda-toolkit[nvrtc,nvjitlink,nvvm,curand,cudart,cccl]==$$($(BIN)/python -c '$(TOOLKIT)')"
	echo "import site; site.addsitedir('$$($(BIN)/python -c '$(SITE)')')" \
	  > "$$($(JIT)/bin/python -c '$(SITE)')/dev.pth"
	@touch $@

$(OLD_TRITON)/.done:
	$(OLD_PYTHON) -m venv $(OLD_TRITON)
	$(OLD_TRITON)/bin/python -m pip install -q triton==3.0.0 setuptools
	@touch $@
