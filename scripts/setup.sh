# Sourced by ./dev: installs what is missing, and does nothing twice.

install_packages() {
  local missing=() package sudo=()
  for package in "$@"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  if ! command -v apt-get >/dev/null; then
    echo "dev: this is not Debian; install the equivalents of: ${missing[*]}" >&2
    return 0
  fi
  ((EUID == 0)) || sudo=(sudo)
  echo "dev: installing ${missing[*]}" >&2
  "${sudo[@]}" apt-get update -qq >&2
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >&2
}

has_module() { "$1" -c "import importlib.util, sys; sys.exit(not importlib.util.find_spec('$2'))" 2>/dev/null; }

# Prints a Python that has PyTorch: the chosen one, the active one, or one that all checkouts share.
python_with_torch() {
  if [[ -n ${FXFARM_DEV_PYTHON:-} ]]; then
    echo "$FXFARM_DEV_PYTHON"
  elif [[ $(command -v python3) != "$venv"/* ]] && has_module python3 torch; then
    python3 -c 'import sys; print(sys.executable)'
  else
    local shared
    shared=${XDG_CACHE_HOME:-$HOME/.cache}/fxfarm-dev/torch-2.14-py$(python3 -c 'import sys; print("%d.%d" % sys.version_info[:2])')
    if [[ ! -e $shared/.complete ]]; then
      echo "dev: installing PyTorch into $shared" >&2
      python3 -m venv "$shared"
      "$shared/bin/pip" install -q uv >&2
      # Where Python may not write bytecode itself, every start would compile PyTorch again.
      "$shared/bin/uv" pip install -q --compile-bytecode --python "$shared/bin/python" 'torch==2.14.*' transformers numpy >&2
      touch "$shared/.complete"
    fi
    echo "$shared/bin/python"
  fi
}

# Makes an environment that lies over the one with PyTorch, which it never changes.
lay_over() {
  local base=$1 venv=$2 site
  [[ -d $venv ]] || "$base" -m venv --without-pip "$venv"
  echo "$base" >"$venv/.base"
  site=$("$venv/bin/python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
  "$base" -c 'import site; print("\n".join(site.getsitepackages()))' >"$site/torch-environment.pth"
  has_module "$venv/bin/python" pip || "$venv/bin/python" -m ensurepip >/dev/null
}

make_venv() {
  local stamp base
  stamp="$(cat pyproject.toml scripts/setup.sh | sha256sum) $root ${FXFARM_DEV_PYTHON:-}"
  [[ $(cat "$venv/.stamp" 2>/dev/null) == "$stamp" ]] && has_module "$venv/bin/python" torch && return
  base=$(python_with_torch)
  [[ $(cat "$venv/.base" 2>/dev/null) == "$base" ]] || rm -rf "$venv" "$build/cmake"
  lay_over "$base" "$venv"
  "$venv/bin/python" scripts/link_checkout.py
  echo "$stamp" >"$venv/.stamp"
}

# The tests of the Redis store run on Valkey too. Debian 12 has none, and without micromamba those tests are skipped.
install_valkey() {
  local shared=${XDG_CACHE_HOME:-$HOME/.cache}/fxfarm-dev/valkey
  command -v valkey-server >/dev/null && return
  if [[ ! -e $shared/.complete ]]; then
    if ! command -v micromamba >/dev/null; then
      echo "dev: skipping the tests on Valkey, which need valkey-server or micromamba" >&2
      return
    fi
    echo "dev: installing Valkey into $shared" >&2
    rm -rf "$shared"
    micromamba create -q -y -p "$shared" --override-channels -c conda-forge valkey-server >&2
    touch "$shared/.complete"
  fi
  ln -sf "$shared/bin/valkey-server" "$venv/bin/"
}

install_build_packages() {
  local packages
  mapfile -t packages <scripts/packages.txt
  install_packages "${packages[@]}"
}

set_up() {
  install_build_packages
  make_venv
  [[ -e $build/cmake/build.ninja ]] ||
    cmake -S . -B "$build/cmake" -G Ninja --log-level=WARNING -DFXFARM_PYTHON=ON -DFXFARM_TESTS=ON -DFXFARM_WERROR=ON \
      -DPython_EXECUTABLE="$venv/bin/python" >&2
}
