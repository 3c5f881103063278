# Sourced by ./dev: packs fxfarm for a machine that has only Python and PyTorch. It leaves the checkout's own build alone.

# Prints the Python that the kit is for: the chosen one, or one that all checkouts share.
python_for_kit() {
  if [[ -n ${FXFARM_DEV_PYTHON:-} ]]; then
    echo "$FXFARM_DEV_PYTHON"
    return
  fi
  local cache=${XDG_CACHE_HOME:-$HOME/.cache}/fxfarm-dev
  local shared=$cache/torch-2.11-py3.12 uv=$cache/uv/bin/uv
  if [[ ! -e $shared/.complete ]]; then
    echo "dev: installing Python 3.12 with PyTorch 2.11 into $shared" >&2
    # A command substitution does not heed `set -e`. uv takes a Python 3.12 from PATH, or else downloads one.
    { [[ -x $uv ]] || { python3 -m venv "$cache/uv" && "$cache/uv/bin/pip" install -q uv; }; } >&2 &&
      "$uv" venv -q --clear --no-project --python 3.12 "$shared" >&2 &&
      "$uv" pip install -q --python "$shared/bin/python" 'torch==2.11.0' numpy >&2 &&
      touch "$shared/.complete" || {
      echo "dev: put python3.12 on PATH, or set FXFARM_DEV_PYTHON to a Python that has PyTorch" >&2
      return 1
    }
  fi
  echo "$shared/bin/python"
}

kit() {
  local base tools=$build/kit-venv
  install_build_packages
  base=$(python_for_kit)
  # The second is as deep as build/cmake, so that ccache serves both.
  [[ $(cat "$tools/.base" 2>/dev/null) == "$base" ]] || rm -rf "$tools" "$build/kit-cmake"
  lay_over "$base" "$tools"
  cd "$caller"
  CMAKE_BUILD_PARALLEL_LEVEL=$jobs "$tools/bin/python" "$root/scripts/kit/pack.py" --build "$build" "$@"
}
