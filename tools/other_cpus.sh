#!/usr/bin/env bash
# Runs the C++ tests on CPUs that this one is not, under qemu. It needs a build of all
# platforms first: `EAVES_CPU_PLATFORMS=all ./run build`.
#
#   tools/other_cpus.sh x86    without AVX, and with AVX2 but not AVX-512
#   tools/other_cpus.sh neon   cross-compiled for aarch64
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
source "$root/tools/setup.sh"
install_system_packages qemu-user

case ${1:-} in
  x86)
    # The sweep takes minutes under qemu, so it runs only for a platform that the machine lacks.
    native=$(python -c 'import eaves; print(*eaves._core.platforms())')
    for pair in Nehalem:baseline Haswell:avx2; do
      filter='*'
      [[ $native != *${pair#*:}* ]] || filter='-Sweep.*'
      EAVES_EXPECTED_PLATFORM=${pair#*:} qemu-x86_64 -cpu "${pair%:*},check=off" \
        "$build_dir/tests/cpp/api_test" --gtest_brief=1 --gtest_filter="$filter"
    done
    [[ $native == *avx512* ]] || echo "Not run: avx512, which this CPU and qemu both lack"
    ;;
  neon)
    install_system_packages g++-aarch64-linux-gnu googletest
    cross=$build_dir-neon
    mkdir -p "$cross/root/include"
    ln -sfn /usr/include/hwy "$cross/root/include/hwy"
    toolchain=(--toolchain "$root/cmake/aarch64.cmake" -DCMAKE_CXX_COMPILER_LAUNCHER=ccache)
    cmake -S /usr/src/googletest -B "$cross/gtest" "${toolchain[@]}" -DBUILD_GMOCK=OFF \
      -DCMAKE_INSTALL_PREFIX="$cross/root" >/dev/null
    cmake --build "$cross/gtest" --target install >/dev/null
    cmake -S "$root" -B "$cross/eaves" "${toolchain[@]}" -DEAVES_TESTS=ON \
      -DCMAKE_FIND_ROOT_PATH="$cross/root" -DCMAKE_PREFIX_PATH=/ >/dev/null
    cmake --build "$cross/eaves"
    EAVES_EXPECTED_PLATFORM=neon ctest --test-dir "$cross/eaves" -j "$(nproc)" --output-on-failure
    ;;
  *) echo "usage: $0 x86|neon" >&2 && exit 2 ;;
esac
