BUILD ?= build
PREFIX ?= /usr/local
JOBS ?= $(shell nproc)
NCCL_GATE_DEPS_DIR ?= $(CURDIR)/.deps
export JOBS NCCL_GATE_DEPS_DIR

BUILD_PACKAGES := g++ cmake ninja-build python3 python3-pip xz-utils
TEST_PACKAGES := binutils git pkg-config iproute2 libbenchmark-dev libgmock-dev libgtest-dev \
                 python3-venv shellcheck zsh

FETCH = scripts/fetch-deps.sh $(NCCL_GATE_DEPS_DIR)
CONFIGURE = cmake -S . -G Ninja -DNCCL_GATE_DEPS_DIR=$(NCCL_GATE_DEPS_DIR) $(CMAKE_FLAGS)
TEST_PYTHON = $(NCCL_GATE_DEPS_DIR)/test-tools/bin/python
PYTEST = env NCCL_GATE_TEST_BUILD=$(BUILD) $(TEST_PYTHON) -m pytest

.PHONY: all install deps test-deps demo tests-built test gpu-test lint asan tsan fuzz clean

all:
	@scripts/check-tools.sh
	$(CONFIGURE) -B $(BUILD)
	cmake --build $(BUILD) -j $(JOBS) --target product

install: all
	cmake --install $(BUILD) --prefix "$(PREFIX)"

deps:
	scripts/install-packages.sh $(BUILD_PACKAGES)
	$(FETCH) abseil json cli11 zlib cuda nccl nvrtc

test-deps: deps
	scripts/install-packages.sh $(TEST_PACKAGES)
	$(FETCH) test-tools

demo: deps
	$(MAKE) all
	scripts/demo.sh $(BUILD)

tests-built: test-deps
	$(CONFIGURE) -B $(BUILD) -DNCCL_GATE_TESTS=ON
	cmake --build $(BUILD) -j $(JOBS)

# The process tests mostly wait, so twice as many run as there are CPUs.
test: tests-built
	ctest --test-dir $(BUILD) -j $(JOBS) --output-on-failure
	$(PYTEST) -n $$((2 * $(JOBS))) --ignore tests/plugin/net --ignore tests/gpu
	tests/plugin/net/sandbox.sh $(PYTEST) tests/plugin/net
	scripts/gpu-test.sh $(BUILD) $(TEST_PYTHON)

gpu-test: tests-built
	scripts/gpu-test.sh $(BUILD) $(TEST_PYTHON)

# The linter reads each file by itself, which also shows that each includes what it needs.
lint: test-deps
	scripts/install-packages.sh clang-format
	$(FETCH) lint-tools
	$(CONFIGURE) -B $(BUILD)-lint -DNCCL_GATE_TESTS=ON -DNCCL_GATE_UNITY=OFF
	scripts/lint.sh $(BUILD)-lint

# Without optimisation these build much sooner.
CHECKED = $(CMAKE_FLAGS) -DCMAKE_BUILD_TYPE=Debug -DCMAKE_CXX_FLAGS_DEBUG=-g1

asan:
	$(MAKE) test BUILD=$(BUILD)-asan CMAKE_FLAGS="$(CHECKED) -DNCCL_GATE_SANITIZE=address,undefined"

tsan:
	$(MAKE) test BUILD=$(BUILD)-tsan CMAKE_FLAGS="$(CHECKED) -DNCCL_GATE_SANITIZE=thread"

fuzz: test-deps
	scripts/install-packages.sh clang libclang-rt-dev
	CC=clang CXX=clang++ $(CONFIGURE) -B $(BUILD)-fuzz $(CHECKED) -DNCCL_GATE_TESTS=ON \
	  -DNCCL_GATE_SANITIZE=fuzzer-no-link,address
	cmake --build $(BUILD)-fuzz -j $(JOBS) --target fuzzers
	ctest --test-dir $(BUILD)-fuzz -j $(JOBS) -L fuzz --output-on-failure

clean:
	rm -rf $(BUILD) $(BUILD)-asan $(BUILD)-tsan $(BUILD)-fuzz $(BUILD)-lint
