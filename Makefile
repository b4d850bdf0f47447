BUILD ?= build
PREFIX ?= /usr/local
JOBS ?= $(shell nproc)
NCCL_GATE_DEPS_DIR ?= $(CURDIR)/.deps
export JOBS NCCL_GATE_DEPS_DIR

BUILD_PACKAGES := g++ cmake ninja-build python3 python3-pip xz-utils nlohmann-json3-dev libcli11-dev
TEST_PACKAGES := binutils pkg-config iproute2 libbenchmark-dev libgmock-dev libgtest-dev python3-venv
LINT_PACKAGES := clang-format clang-tidy git

CONFIGURE = cmake -S . -B $(BUILD) -G Ninja -DNCCL_GATE_DEPS_DIR=$(NCCL_GATE_DEPS_DIR) $(CMAKE_FLAGS)

.PHONY: all install demo tests-built test gpu-test lint asan tsan fuzz clean

all:
	scripts/install-packages.sh $(BUILD_PACKAGES)
	scripts/fetch-deps.sh $(NCCL_GATE_DEPS_DIR) abseil cuda
	$(CONFIGURE)
	cmake --build $(BUILD) -j $(JOBS) --target product

install: all
	cmake --install $(BUILD) --prefix "$(PREFIX)"

demo: all
	scripts/demo.sh $(BUILD)

tests-built:
	scripts/install-packages.sh $(BUILD_PACKAGES) $(TEST_PACKAGES)
	scripts/fetch-deps.sh $(NCCL_GATE_DEPS_DIR) abseil cuda nccl
	$(CONFIGURE) -DNCCL_GATE_TESTS=ON
	cmake --build $(BUILD) -j $(JOBS)

test: tests-built
	ctest --test-dir $(BUILD) -j $(JOBS) --output-on-failure

gpu-test: tests-built
	ctest --test-dir $(BUILD) -L gpu --verbose

lint: tests-built
	scripts/install-packages.sh $(LINT_PACKAGES)
	scripts/lint.sh $(BUILD)

# Without optimisation these build much sooner.
CHECKED = $(CMAKE_FLAGS) -DCMAKE_BUILD_TYPE=Debug -DCMAKE_CXX_FLAGS_DEBUG=-g1

asan:
	$(MAKE) test BUILD=$(BUILD)-asan CMAKE_FLAGS="$(CHECKED) -DNCCL_GATE_SANITIZE=address,undefined"

tsan:
	$(MAKE) test BUILD=$(BUILD)-tsan CMAKE_FLAGS="$(CHECKED) -DNCCL_GATE_SANITIZE=thread"

fuzz:
	scripts/install-packages.sh $(BUILD_PACKAGES) $(TEST_PACKAGES) clang libclang-rt-dev
	scripts/fetch-deps.sh $(NCCL_GATE_DEPS_DIR) abseil cuda nccl
	CC=clang CXX=clang++ cmake -S . -B $(BUILD)-fuzz -G Ninja $(CHECKED) -DNCCL_GATE_TESTS=ON \
	  -DNCCL_GATE_DEPS_DIR=$(NCCL_GATE_DEPS_DIR) -DNCCL_GATE_SANITIZE=fuzzer-no-link,address
	cmake --build $(BUILD)-fuzz -j $(JOBS) --target fuzzers
	ctest --test-dir $(BUILD)-fuzz -j $(JOBS) -L fuzz --output-on-failure

clean:
	rm -rf $(BUILD) $(BUILD)-asan $(BUILD)-tsan $(BUILD)-fuzz
