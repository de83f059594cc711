# shellcheck shell=bash
# Each need_* function installs what is missing and adds to `settings` what CMake must know of it.

readonly llvm_major=22
settings=()

# Worktrees share the downloads of the main checkout.
deps=$PWD/.deps
if [[ -f .git ]]; then deps=$(dirname "$(git rev-parse --path-format=absolute --git-common-dir)")/.deps; fi
deps=$(realpath -m "${ONCEJIT_DEPS_DIR:-$deps}")

say() { printf 'dev: %s\n' "$*" >&2; }
die() {
  say "$@"
  exit 1
}
have() { command -v "$1" >/dev/null; }

as_root() {
  if ((EUID == 0)); then "$@"; else have sudo && sudo "$@"; fi
}

apt_update() {
  [[ -n ${apt_is_current-} ]] || { have apt-get && as_root apt-get update -qq >&2 && apt_is_current=1; }
}

# Installs Debian packages. COMMAND=PACKAGE is satisfied by that command from any source. Where there is no
# dpkg, finding libraries is left to CMake.
try_packages() {
  local wanted missing=()
  for wanted; do
    if [[ $wanted == *=* ]]; then
      have "${wanted%=*}" || missing+=("${wanted#*=}")
    elif have dpkg && ! compgen -G "/var/lib/dpkg/info/${wanted}[.:]*list" >/dev/null; then
      missing+=("$wanted")
    fi
  done
  ((${#missing[@]})) || return 0
  say "installing ${missing[*]}"
  apt_update && as_root env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends -o DPkg::Lock::Timeout=300 "${missing[@]}" >&2
}

need_packages() {
  try_packages "$@" || die "cannot install those packages: that takes apt, and root or sudo. Install them and run this again."
}

# once NAME COMMAND...: has COMMAND fill the folder $deps/NAME, its last argument, unless that was done before.
once() {
  local folder=$deps/$1
  [[ -e $folder/.complete ]] && return
  mkdir -p "$deps"
  (
    flock 9
    [[ -e $folder/.complete ]] && exit
    say "installing $1 in $deps"
    rm -rf "$folder"
    "${@:2}" "$folder" >&2 && touch "$folder/.complete"
  ) 9>"$folder.lock"
}

conda_client() { command -v micromamba || command -v mamba || command -v conda; }

# from_conda PACKAGE... FOLDER
from_conda() {
  "$(conda_client)" create --yes --quiet --override-channels -c conda-forge --prefix "${!#}" "${@:1:$#-1}"
}

# from_wheels REQUIREMENT... FOLDER: merges the include/ and lib/ folders of NVIDIA's wheels.
from_wheels() {
  local folder=${!#}
  python3 -m pip --version >/dev/null 2>&1 || need_packages python3-pip
  python3 -m pip install --quiet --no-deps --only-binary :all: --target "$folder/wheels" "${@:1:$#-1}" &&
    cp -alf "$folder"/wheels/nvidia/*/{include,lib} "$folder" && rm -rf "$folder/wheels"
}

is_cuda_toolkit() {
  grep -Eqs '^#define CUDA_VERSION +(1[2-9]|[2-9][0-9])[0-9]{3}' "$1/include/cuda.h" &&
    [[ -f $1/include/nvrtc.h && -f $1/include/nvtx3/nvToolsExt.h ]] &&
    { compgen -G "$1/lib*/libnvrtc.so.*" || compgen -G "$1/lib/*/libnvrtc.so.*"; } >/dev/null
}

need_cuda() {
  local prefix name=cuda-13.0
  local wheels=(nvidia-cuda-{nvrtc==13.0.88,runtime==13.0.96,crt==13.0.88,cccl==13.0.85} nvidia-nvtx==13.0.85)
  for prefix in "${CUDA_HOME-}" "${CUDA_PATH-}" /usr/local/cuda /usr; do
    if [[ -n $prefix ]] && is_cuda_toolkit "$prefix"; then
      settings+=("ONCEJIT_CUDA_PREFIX=$prefix")
      return
    fi
  done
  # A driver runs machine code from any NVRTC of its own major version, but none from a later one.
  if have nvidia-smi && [[ $(nvidia-smi) =~ CUDA\ Version:\ 12\. ]]; then
    name=cuda-12.9
    wheels=(nvidia-cuda-{nvrtc-cu12==12.9.86,runtime-cu12==12.9.79,nvcc-cu12==12.9.86,cccl-cu12==12.9.27}
      nvidia-nvtx-cu12==12.9.79)
  fi
  once $name from_wheels "${wheels[@]}" ||
    die "cannot get NVIDIA's wheels. Set CUDA_HOME to a CUDA toolkit, 12.0 or later."
  settings+=("ONCEJIT_CUDA_PREFIX=$deps/$name")
}

# The build is told this folder before it exists, so installing ROCm later rebuilds nothing.
rocm_prefix=$deps/rocm-6.3.3
for prefix in /opt/rocm "${ROCM_PATH-}"; do
  if [[ -n $prefix ]] && compgen -G "$prefix/lib/libhiprtc.so.[6-9]" >/dev/null; then rocm_prefix=$prefix; fi
done

need_build_tools() {
  need_packages c++=g++ cmake=cmake ninja=ninja-build libfmt-dev libspdlog-dev nlohmann-json3-dev libcli11-dev \
    libsodium-dev libboost-context-dev libdlpack-dev libssl-dev
  need_cuda
  settings+=("ONCEJIT_DOWNLOAD_DIR=$deps")
  settings+=("ONCEJIT_ROCM_PREFIX=$rocm_prefix" "CMAKE_CXX_COMPILER_LAUNCHER=$(command -v ccache || true)")
}

# Where this finds no Catch2, CMake fetches its source.
need_catch2() {
  local offered
  settings+=(ONCEJIT_BUILD_TESTS=ON)
  need_packages libcpp-httplib-dev pkg-config=pkg-config
  if [[ ! -e $deps/catch2-3.8.0/.complete ]] && have apt-cache; then
    compgen -G '/var/lib/apt/lists/*_Packages*' >/dev/null || apt_update || true
    offered=$(apt-cache show --no-all-versions libcatch2-dev 2>/dev/null | sed -n 's/^Version: //p') || true
    if dpkg --compare-versions "$offered" ge 3.7.1 && try_packages libcatch2-dev; then return; fi
  fi
  # Later builds from conda-forge need a newer libstdc++ than g++ 12's.
  if { [[ -e $deps/catch2-3.8.0/.complete ]] || conda_client >/dev/null; } &&
    once catch2-3.8.0 from_conda --no-deps catch2=3.8.0; then
    settings+=("Catch2_DIR=$deps/catch2-3.8.0/lib/cmake/Catch2")
  else
    need_packages ca-certificates
  fi
}

need_benchmark() {
  need_packages libbenchmark-dev
  settings+=(ONCEJIT_BUILD_BENCH=ON)
}

# make_venv PYTHON FOLDER. uv installs PyTorch in a fraction of pip's time.
make_venv() {
  "$1" -m venv "$2" && "$2/bin/pip" install --quiet uv &&
    "$2/bin/uv" pip install --quiet --python "$2" --requirements scripts/python-requirements.txt
}

# Sets `venv`. Python 3.12 is preferred: an extension built for it serves every later one too.
need_python() {
  local name base=python3
  name=venv-$(sha256sum scripts/python-requirements.txt | cut -c 1-8)
  venv=$deps/$name
  settings+=(ONCEJIT_BUILD_PYTHON=ON "Python_EXECUTABLE=$venv/bin/python")
  [[ ! -e $venv/.complete ]] || return 0
  if ! python3 -c 'import sys; sys.exit(sys.version_info < (3, 12))' 2>/dev/null && conda_client >/dev/null &&
    once python-3.12 from_conda python=3.12; then
    base=$deps/python-3.12/bin/python
  elif ! have python3 || [[ $(command -v python3) == /usr/bin/python3 ]]; then
    need_packages python3-dev python3-venv
  fi
  once "$name" make_venv "$base" || die "cannot make the Python environment, which needs Python 3.10 or later."
}

need_rocm() {
  [[ $rocm_prefix != "$deps"/* || -e $rocm_prefix/.complete ]] && return
  { conda_client >/dev/null && once rocm-6.3.3 from_conda hip-runtime-amd=6.3.3; } ||
    say "no HIPRTC for its tests: that takes ROCm 6 or later, or micromamba, mamba or conda to install it"
}

# Installing the package would start a Prometheus server, so it is only unpacked.
unpack_promtool() {
  local package=prometheus
  apt_update || true
  if apt-cache show promtool 2>/dev/null | grep -q .; then package=promtool; fi
  mkdir "$1" && cd "$1" && apt-get download -qq $package &&
    dpkg-deb --fsys-tarfile ./*.deb | tar -x --strip-components=3 ./usr/bin/promtool && rm ./*.deb
}

need_promtool() {
  have promtool && return
  if have apt-get && once promtool unpack_promtool; then
    PATH+=:$deps/promtool
  else
    say "no promtool to check the metrics with: install Prometheus"
  fi
}

# Installing the package would start a server, so it is only unpacked, with the libraries that it alone needs.
# Debian's redis-server is a link to redis-check-rdb, a program that goes by the name it is called by.
unpack_redis() {
  local libraries package
  apt_update || true
  mapfile -t libraries < <(apt-get install --simulate --no-install-recommends redis-tools | awk '/^Inst lib/ { print $2 }')
  mkdir "$1" && cd "$1" && apt-get download -qq redis-tools "${libraries[@]}" || return
  for package in ./*.deb; do dpkg-deb --extract "$package" . && rm "$package" || return; done
  cat >redis-server <<'EOF'
#!/usr/bin/env bash
here=$(dirname "$0")
LD_LIBRARY_PATH=$(printf '%s:' "$here"/usr/lib/*-linux-*)$here exec -a redis-server "$here/usr/bin/redis-check-rdb" "$@"
EOF
  chmod +x redis-server && ./redis-server --version
}

need_redis() {
  try_packages openssl=openssl || say "no openssl to make the tests' certificates with: install it"
  have redis-server && return
  if have apt-get && once redis unpack_redis; then
    PATH+=:$deps/redis
  elif conda_client >/dev/null && once redis-conda from_conda redis-server; then
    PATH+=:$deps/redis-conda/bin
  else
    say "no redis-server to test the remote cache with: install Redis"
  fi
}

# need_llvm PACKAGE...: one major version, since formatting and checks change between them. Sets `llvm_bin`.
need_llvm() {
  llvm_bin=/usr/lib/llvm-$llvm_major/bin
  if [[ ! -e $deps/llvm-$llvm_major/.complete ]] && have dpkg && try_packages "$@"; then return; fi
  llvm_bin=$deps/llvm-$llvm_major/bin
  once llvm-$llvm_major from_conda {clang-tools,clangxx,compiler-rt,llvm-tools}=$llvm_major ||
    die "cannot get LLVM $llvm_major: install $*, or micromamba, mamba or conda to get it from conda-forge."
}
