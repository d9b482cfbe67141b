#!/usr/bin/env bash
# Installs eaves in each way of docs/installing.md, outside the checkout, and runs it there.
# It needs `./run build` first. Arguments choose among: wheel oldest_torch sdist git embedded.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
source "$root/tools/setup.sh"
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
export CMAKE_CXX_COMPILER_LAUNCHER=ccache OMP_WAIT_POLICY=passive

make_packages() {
  [[ -d dist ]] && return
  pip install -q build auditwheel patchelf wheel
  # In the usual folder, so that the kernels need not be compiled again.
  python "$root/tools/package.py" -o dist --no-isolation -Cbuild-dir="$build_dir" \
    -Ccmake.define.EAVES_CPU_PLATFORMS=all
}

# Without PyTorch, the operators work on NumPy's arrays and the command names the extra.
check_bare() {
  "$1/bin/eaves" info
  "$1/bin/python" -c 'import eaves, numpy; assert eaves.sum(numpy.ones(1 << 20)) == 1 << 20'
  local status=0
  "$1/bin/eaves" qualify 2>refusal || status=$?
  ((status == 2))
  grep -F "eaves[qualify]" refusal
}

# PyTorch takes minutes to install, so the environment borrows the tests' packages. eaves is its own.
check_qualify() {
  python -c 'import site; print(site.getsitepackages()[0])' >"$(echo "$1"/lib/python*/site-packages)/borrowed.pth"
  "$1/bin/eaves" info | grep -F "$scratch/$1/"
  "$1/bin/eaves" qualify --rows O13,O18,O51 --memory 4 --effort 0
}

install() {
  python -m venv "$1"
  "$1/bin/pip" install -q numpy "${@:2}"
  check_bare "$1"
}

wheel() {
  make_packages
  install wheel dist/*.whl
  # Nothing of the system's may be loaded but the C and C++ runtimes.
  ldd wheel/lib/python*/site-packages/eaves/*.so >loaded
  grep -q eaves.libs/libdnnl loaded
  if grep '=>' loaded | grep -Ev "site-packages/eaves|lib(c|m|dl|stdc\+\+|gcc_s)\.so"; then exit 1; fi
  grep -c libdnnl wheel/lib/python*/site-packages/eaves-*/licenses/bundled/README.txt
  check_qualify wheel
  wheel/bin/python -c 'import torch, eaves; eaves.sum(torch.ones(1 << 20))
assert len({x.split()[-1] for x in open("/proc/self/maps") if "libgomp" in x}) == 1'
}

oldest_torch() {
  make_packages
  install oldest dist/*.whl
  oldest/bin/pip install -q --no-compile 'torch==2.11.*' 'eaves[qualify]' pytest pytest-xdist \
    expecttest transformers
  oldest/bin/eaves qualify --rows O13,O18,O51 --memory 4 --effort 0
  oldest/bin/pytest -n auto --dist loadgroup --share 1/6 \
    "$root"/tests/python/test_{autograd,compose,distributed,enabled,enabled_modes,models,opinfo,optim,stacks,trace}.py
}

# With the build inside the source, ccache sees the same commands wherever pip unpacks that.
from_source() {
  CCACHE_BASEDIR=${TMPDIR:-/tmp} install "$1" "$2" --config-settings=build-dir=build \
    --config-settings=cmake.define.EAVES_CPU_PLATFORMS=native
  check_qualify "$1"
}

sdist() {
  make_packages
  from_source sdist dist/*.tar.gz
}

git() { from_source git "git+file://$root"; }

# With Clang, and with the newest Highway and oneDNN. CURRENT_LIBRARIES may name a prefix with them.
embedded() {
  install_system_packages clang libomp-dev
  local prefix=${CURRENT_LIBRARIES:-$EAVES_HOME/current-libraries} build=$build_dir-embedded
  [[ -d $prefix ]] || micromamba create -q -y -p "$prefix" -c conda-forge libhwy onednn
  cmake -S "$root/examples/embedded" -B "$build" -DCMAKE_CXX_COMPILER=clang++ \
    -DCMAKE_PREFIX_PATH="$prefix" >/dev/null
  cmake --build "$build"
  export LD_LIBRARY_PATH=$build/eaves/lib:$prefix/lib
  "$build/example" | grep -F "y: 0.849 11.314"
  python -c 'import eaves, sys; assert sys.argv[1] in open("/proc/self/maps").read()' "$build"
  pytest -n auto --dist loadgroup --share 1/4 "$root"/tests/python/test_{specs,hazards*,16_bit}.py
  unset LD_LIBRARY_PATH
}

(($#)) || set -- wheel oldest_torch sdist git embedded
for way; do
  echo "-- $way"
  "$way"
done
