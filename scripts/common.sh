# shellcheck shell=bash
# Sourced by every script here. It moves to the repository root, which relative paths start from.

set -euo pipefail
script=$(realpath "$0")
cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit

# CMake's folder. What scripts/setup fetches stays under build/ wherever this points.
export BUILD_DIR=${BUILD_DIR:-build}
export PATH=$PWD/build/tools/bin:$PATH

say() { printf '==> %s\n' "$*"; }

die() {
  printf 'error: %s\n' "$*" >&2
  exit 1
}

# Prints the comment at the top of the running script, and exits with the given status.
usage() {
  sed -n '2,/^$/s/^# \?//p' "$script"
  exit "$1"
}

have() { command -v "$1" >/dev/null; }

# Leaves out an optional step and says why. In CI no step is optional.
skip() {
  [[ ${CI:-} != true ]] || die "$* (CI skips nothing)"
  say "Skipped: $*"
}

# Looks where scripts/cmake/Cuda.cmake does.
have_nvcc() { have nvcc || [[ -x ${CUDA_HOME:-}/bin/nvcc || -x /usr/local/cuda/bin/nvcc ]]; }

have_gpu() { have nvidia-smi && [[ $(nvidia-smi --list-gpus 2>/dev/null) == GPU* ]]; }

best_device() { if have_gpu && have_nvcc; then echo cuda:0; else echo cpu; fi; }

case ${1:-} in -h | --help) usage 0 ;; esac
