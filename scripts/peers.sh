# shellcheck shell=bash
# shellcheck disable=SC2154 # `venv` and `deps` are set by dependencies.sh

# make_peers_venv REQUIREMENT... FOLDER
make_peers_venv() {
  "$venv/bin/uv" venv --quiet --python "$venv/bin/python" "${!#}" &&
    "$venv/bin/uv" pip install --quiet --python "${!#}" --requirements scripts/python-requirements.txt "${@:1:$#-1}"
}

# After need_python, on a machine with a GPU, sets `venv` to one that also has what the benchmarks compare with.
need_peers() {
  local name peers=(liger-kernel==0.8.7 'quack-kernels[cu13]==0.6.5' cupy-cuda13x==14.2.0 matplotlib)
  have nvidia-smi && nvidia-smi --list-gpus >/dev/null || return 0
  if have nvcc; then
    peers+=(flashinfer-python==0.7.8.post1)
  else
    say "no nvcc, which FlashInfer builds its kernels with: it is left out"
  fi
  name=peers-$(sha256sum <<<"${venv##*/} ${peers[*]}" | cut -c 1-8)
  if once "$name" make_peers_venv "${peers[@]}"; then
    venv=$deps/$name
  else
    say "cannot install ${peers[*]}: the benchmarks that need them are skipped"
  fi
}
