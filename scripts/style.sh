# Sourced by ./dev: the formatters and linters. Each takes files, and by default all of them.

# From version 21 on, clang-tidy skips system headers, which makes it several times as fast on CAF, LLVM and libtorch.
clang_version=22

select_files() {
  local files=("$@")
  (($#)) || mapfile -t files < <(git ls-files --cached --others --exclude-standard)
  mapfile -t cpp_files < <(printf '%s\n' "${files[@]}" | grep -E '\.(cpp|hpp)$')
  mapfile -t python_files < <(printf '%s\n' "${files[@]}" | grep -E '\.pyi?$')
  install_packages clang-format-$clang_version clang-tidy-$clang_version
}

format() {
  select_files "$@"
  ((${#cpp_files[@]} == 0)) || clang-format-$clang_version -i "${cpp_files[@]}"
  ((${#python_files[@]} == 0)) || python -m ruff check -q --fix-only "${python_files[@]}"
  ((${#python_files[@]} == 0)) || python -m ruff format -q "${python_files[@]}"
}

lint() {
  local failed=0
  select_files "$@"
  if ((${#python_files[@]})); then
    python -m ruff format -q --check "${python_files[@]}" || failed=1
    python -m ruff check -q "${python_files[@]}" || failed=1
    python -m mypy || failed=1
    lint-imports --no-cache --no-logo || failed=1
  fi
  if ((${#cpp_files[@]})); then
    clang-format-$clang_version --dry-run -Werror "${cpp_files[@]}" || failed=1
    cmake --build "$build/cmake" --target build.ninja >/dev/null
    # clang-tidy cannot read GCC's precompiled header. Without it, it also finds an include that is missing.
    mkdir -p "$build/tidy"
    sed -E 's/ -include [^ ]*cmake_pch\.hxx//' "$build/cmake/compile_commands.json" >"$build/tidy/compile_commands.json"
    printf '%s\n' "${cpp_files[@]}" | sed -n '/\.cpp$/p' |
      xargs -r -d '\n' -n 1 -P "$jobs" clang-tidy-$clang_version --quiet -p "$build/tidy" \
        --extra-arg=-Wno-unknown-warning-option --extra-arg=-Wno-error || failed=1
  fi
  return $failed
}
