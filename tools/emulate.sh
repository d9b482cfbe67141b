#!/usr/bin/env bash
# Runs the CUDA kernels' tests without a GPU, under AddressSanitizer. Arguments go to pytest.
# It needs `./run build` first.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
cd "$root"
source tools/setup.sh

cmake --build "$build_dir" --target eaves_emulated
export EAVES_CUDA_MODULE=$build_dir/libeaves_emulated.so EAVES_BUILD_DIR=$build_dir
export OMP_NUM_THREADS=1 ASAN_OPTIONS=detect_leaks=0:detect_stack_use_after_return=0:malloc_context_size=0:allocator_may_return_null=1
sanitized pytest -n auto --maxprocesses 4 --device=emulated "$@"
