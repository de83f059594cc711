# shellcheck shell=bash
# Each way_* function gets oncejit as a user might, in the empty folder `scratch`, and runs the main job.

way_fetchcontent() {
  need_build_tools
  cmake -S tests/packaging/consumer -B "$scratch" -G Ninja "${settings[@]/#/-D}" \
    -DONCEJIT_GIT_URL="file://$PWD" -DONCEJIT_GIT_TAG="$(git rev-parse HEAD)"
  ninja -C "$scratch" -j "$jobs"
  "$scratch/consumer"
}

install_with_pip() {
  CMAKE_BUILD_PARALLEL_LEVEL=$jobs ONCEJIT_WHEEL=$1 dev_pytest -q tests/python/test_package.py -k installed
}

way_git() { install_with_pip "git+file://$PWD@$(git rev-parse HEAD)"; }

way_sdist() {
  need_python
  git clone --quiet . "$scratch/source"
  "$venv/bin/uv" build --quiet --sdist --python "$venv" --out-dir "$scratch" "$scratch/source"
  install_with_pip "$(echo "$scratch"/*.tar.gz)"
}

way_clang() {
  need_llvm "clang-$llvm_major"
  CC=$llvm_bin/clang CXX=$llvm_bin/clang++ ONCEJIT_PRESET=clang ./dev test --output-on-failure
}

# with_nvrtc VERSION ARGUMENT...: runs the command with that release.
with_nvrtc() {
  once "nvrtc-$1" from_wheels "nvidia-cuda-nvrtc-cu12==$1" || die "cannot get NVRTC $1"
  ONCEJIT_NVRTC=$deps/nvrtc-$1/lib/libnvrtc.so.12 ONCEJIT_CACHE_DIR=$scratch/$1 "$build_dir/oncejit" "${@:2}"
}

way_nvrtc12() {
  local version oldest=12.0.140 newest=12.9.86
  build oncejit_cli
  for version in $oldest $newest; do
    with_nvrtc "$version" demo --steps 8 --json | grep -Eq '^\{"steps": 8, "shapes": [2-8], "compiles": 1,' ||
      die "the demo failed with NVRTC $version, or did not compile exactly once"
    with_nvrtc "$version" warm rope rms_norm gated cross_entropy paged_attention decode_step --target sm_90 --set T=bf16
  done
  touch "$scratch/k.h"
  printf '#pragma oncejit kernel k\n#if __has_include("k.h")\n__global__ void k() {}\n#endif\n' >"$scratch/k.cu"
  with_nvrtc $newest compile "$scratch/k.cu" --target sm_90
  [[ $(with_nvrtc $oldest compile "$scratch/k.cu" --target sm_90 2>&1) == *"use 12.4 or later"* ]] ||
    die "NVRTC $oldest was given a __has_include that it answers wrongly"
}

# The two ends of the range that pyproject.toml gives, beside the rest of the tests' requirements.
way_pytorch() {
  local version wheel
  wheel=$(dev_wheel)
  need_python
  for version in 2.8.0 2.16.0; do
    "$venv/bin/uv" venv --quiet --python "$venv/bin/python" "$scratch/venv"
    grep -v '^torch==' scripts/python-requirements.txt |
      "$venv/bin/uv" pip install --quiet --python "$scratch/venv" --requirements - "torch==$version" "${wheel}[torch]"
    say "testing with PyTorch $version"
    OMP_NUM_THREADS=1 PYTHONPATH=tests/packaging "$scratch/venv/bin/python" -m pytest -p older_pytorch -q -n "$jobs" \
      -m 'not real_weights' tests/python/test_{arrays,torch_*,hf_*}.py
    rm -rf "$scratch/venv"
  done
}

dev_packages() {
  local way scratch
  (($#)) || set -- fetchcontent git sdist clang nvrtc12 pytorch
  for way; do
    declare -F "way_$way" >/dev/null || die "unknown way '$way'; docs/development.md lists them"
    scratch=$PWD/build-packages/$way
    rm -rf "$scratch" && mkdir -p "$scratch"
    ("way_$way")
    say "$way passed"
  done
}
