# shellcheck shell=bash

# Sorts the files named, or else all of the project's, into `formatted`, `compiled`, `scripts` and `python`.
sort_files() {
  local file files=("$@")
  formatted=() compiled=() scripts=() python=()
  if ((!$#)); then
    mapfile -d '' files < <(find . \( -path './build*' -o -path './.[!c]*' -o -path ./shared -o -path ./tests/fuzz/corpus \) \
      -prune -o -type f -printf '%P\0')
  fi
  for file in "${files[@]}"; do
    [[ -f $file ]] || die "$file: no such file. Name it from the top of the checkout."
    case $file in
      *.cpp | *.cc | *.c) formatted+=("$file") compiled+=("$file") ;;
      *.hpp | *.h | *.cu | *.cuh) formatted+=("$file") ;;
      *.py) python+=("$file") ;;
      scripts/*.sh) ((!$#)) || scripts+=(dev) ;; # checked as part of ./dev, which sources them
      dev | .ci/run | *.sh) scripts+=("$file") ;;
    esac
  done
}

dev_format() {
  sort_files "$@"
  need_llvm "clang-format-$llvm_major"
  ((!${#formatted[@]})) || "$llvm_bin/clang-format" -i "${formatted[@]}"
  ((${#python[@]})) || return 0
  need_python
  "$venv/bin/ruff" check --quiet --fix-only --select I "${python[@]}"
  "$venv/bin/ruff" format --quiet "${python[@]}"
}

dev_lint() {
  local status=0
  sort_files "$@"
  need_llvm "clang-$llvm_major" "clang-format-$llvm_major" "clang-tidy-$llvm_major"
  need_packages shellcheck=shellcheck
  ((!${#scripts[@]})) || shellcheck --external-sources --check-sourced "${scripts[@]}" || status=1
  ((!${#formatted[@]})) || "$llvm_bin/clang-format" --dry-run --Werror "${formatted[@]}" || status=1
  if ((${#python[@]})); then
    need_python
    "$venv/bin/ruff" check --quiet "${python[@]}" || status=1
    "$venv/bin/ruff" format --quiet --check "${python[@]}" || status=1
    # The package as built, since the extension's stubs are generated.
    [[ " ${python[*]}" != *" python/"* ]] || dev_python -m mypy --no-error-summary --package oncejit || status=1
  fi
  if ((${#compiled[@]})); then
    [[ " ${compiled[*]}" != *" python/"* ]] || need_python
    need_catch2
    need_benchmark
    preset=lint
    CC=$llvm_bin/clang CXX=$llvm_bin/clang++ build build.ninja # brings the compile commands up to date
    printf '%s\0' "${compiled[@]}" |
      xargs -0 -n 1 -P "$jobs" "$llvm_bin/clang-tidy" --quiet -p "$build_dir" || status=1
  fi
  ((status == 0)) || die "lint failed. ./dev format fixes what clang-format and ruff format report."
  say "lint passed: ${#formatted[@]} C++ files, ${#python[@]} Python files and ${#scripts[@]} scripts"
}
