#!/usr/bin/env bash
# Builds libeaves and this machine's kernels with AddressSanitizer and UBSan, and runs the C++ tests
# and the odd calls of every operator on them. It needs `./run build` first. Arguments go to pytest:
# --rounds=20 is a long run.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
cd "$root"
source tools/setup.sh

build=$build_dir-sanitized
cmake -S . -B "$build" -DEAVES_TESTS=ON -DEAVES_SANITIZE=address,undefined,float-cast-overflow \
  -DEAVES_CPU_PLATFORMS=native -DCMAKE_CXX_COMPILER_LAUNCHER=ccache >/dev/null
cmake --build "$build"
ctest --test-dir "$build" -j "$(nproc)" --output-on-failure

# The binding then finds this libeaves before its own.
export ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1:max_allocation_size_mb=1024
export ASAN_OPTIONS+=:malloc_context_size=0:quarantine_size_mb=16 UBSAN_OPTIONS=print_stacktrace=1
LD_LIBRARY_PATH=$build/lib sanitized pytest -n auto tests/python/test_odd_input.py "$@"
