# What ./run and the .ci scripts share. They set $root and source this file.

EAVES_HOME=${EAVES_HOME:-${XDG_CACHE_HOME:-$HOME/.cache}/eaves}
venv=$EAVES_HOME/venv
build_dir=$EAVES_HOME/build-$(printf %s "$root" | cksum | cut -d' ' -f1)
build_packages=(g++ cmake ninja-build ccache libhwy-dev libdnnl-dev libeigen3-dev libgtest-dev
  python3-dev python3-venv)
test_packages=(libopenmpi-dev openmpi-bin)

export CCACHE_DIR=${CCACHE_DIR:-$EAVES_HOME/ccache} CCACHE_BASEDIR=$root
export CCACHE_SLOPPINESS=pch_defines,time_macros # For precompiled headers.
export CMAKE_GENERATOR=Ninja CMAKE_BUILD_PARALLEL_LEVEL=${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}
export PATH=$venv/bin:$PATH

install_system_packages() {
  if ! command -v apt-get >/dev/null; then
    for tool in c++ cmake ninja python3; do
      command -v $tool >/dev/null && continue
      cat >&2 <<EOF
$tool is missing. Install a C++20 compiler with OpenMP, CMake 3.25, Ninja, GoogleTest and
Python 3.11 or later with its headers, then run this again. oneDNN, Highway, Eigen and ccache are
used if present.
EOF
      exit 2
    done
    return
  fi
  local missing=() package sudo=()
  for package; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  if ((EUID != 0)); then
    command -v sudo >/dev/null || { echo "As root, run: apt-get install ${missing[*]}" >&2; exit 2; }
    sudo=(sudo)
  fi
  echo "Installing ${missing[*]}" >&2
  "${sudo[@]}" apt-get update -qq >&2
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${missing[@]}" >&2
}

# Installs what pyproject.toml lists for building and testing, whenever that file has changed.
prepare_environment() {
  if [[ ! -x $venv/bin/pip ]]; then
    python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))' ||
      { echo "eaves needs Python 3.11 or later; python3 is $(python3 -V)" >&2; exit 2; }
    python3 -m venv "$venv"
    hash -r
  fi
  cmp -s "$root/pyproject.toml" "$venv/pyproject.toml" && return
  echo "Installing Python packages into $venv" >&2
  python - "$root/pyproject.toml" >"$venv/requirements.txt" <<'EOF'
import sys, tomllib
with open(sys.argv[1], "rb") as file:
    project = tomllib.load(file)
lists = [project["build-system"]["requires"], *project["project"]["optional-dependencies"].values()]
print(*(name for names in lists for name in names if not name.startswith("eaves")), sep="\n")
EOF
  pip install -q -r "$venv/requirements.txt" >&2
  cp "$root/pyproject.toml" "$venv/"
}

# EAVES_CUDA=ON or OFF overrides the choice, which is ON where there is a GPU and nvcc.
# EAVES_CPU_PLATFORMS is as in CMake; by default this machine's best, and any that EAVES_PLATFORM names.
build() {
  local cuda=OFF architectures=90
  if nvidia-smi -L >/dev/null 2>&1 && command -v nvcc >/dev/null; then cuda=ON architectures=native; fi
  if command -v ccache >/dev/null; then
    export CMAKE_CXX_COMPILER_LAUNCHER=ccache CMAKE_CUDA_COMPILER_LAUNCHER=ccache
  fi
  mkdir -p "$build_dir"
  echo "Building in $build_dir; the first time takes a few minutes" >&2
  local settings=(build-dir="$build_dir" cmake.define.{EAVES_TESTS=ON,EAVES_CUDA="${EAVES_CUDA:-$cuda}"}
    cmake.define.EAVES_CPU_PLATFORMS="${EAVES_CPU_PLATFORMS:-native;${EAVES_PLATFORM:-}}"
    cmake.define.CMAKE_{CUDA_ARCHITECTURES="$architectures",EXPORT_COMPILE_COMMANDS=ON})
  # Debian 12's pip does not know this option as -C.
  pip install -v -e "$root" --no-build-isolation --no-deps "${settings[@]/#/--config-settings=}" \
    >"$build_dir/build.log" 2>&1 ||
    { tail -n 60 "$build_dir/build.log" >&2; echo "The build failed: $build_dir/build.log" >&2; exit 2; }
}

# Runs a Python program with AddressSanitizer, which must be loaded first, and finds how to throw
# only if libstdc++ is there too.
sanitized() {
  LD_PRELOAD="$(c++ -print-file-name=libasan.so) $(c++ -print-file-name=libstdc++.so)" "$@"
}

# Builds the CUDA module for one architecture. A warning or a register spill is an error. It is
# never run, so its host code is not optimised.
compile_cuda() {
  if ! command -v nvcc >/dev/null; then
    pip install -q 'cuda-toolkit[nvcc,cudart,cccl,crt,nvvm,cublas,cufft]==13.0.*' --target "$EAVES_HOME/toolkit"
    PATH=$EAVES_HOME/toolkit/nvidia/cu13/bin:$PATH
    export LIBRARY_PATH=$EAVES_HOME/toolkit/nvidia/cu13/lib
  fi
  cmake -S "$root" -B "$build_dir-cuda$1" -DEAVES_CUDA=ON -DEAVES_CPU_PLATFORMS=none \
    -DCMAKE_CUDA_ARCHITECTURES="$1-real" -DCMAKE_CUDA_COMPILER_LAUNCHER=ccache \
    -DCMAKE_CUDA_FLAGS_RELEASE=-DNDEBUG \
    -DCMAKE_CUDA_FLAGS="-Werror=all-warnings -Xptxas=--warn-on-spills,--warning-as-error" >/dev/null
  cmake --build "$build_dir-cuda$1" --target eaves_cuda
}
