#include <malloc.h>

#include <cstdlib>
#include <new>

#include "cli/command_line.hpp"

#ifdef FXFARM_MIMALLOC
// mimalloc is built as C, so its own `new` aborts where it should throw. Its `delete` and `malloc` serve as they are.
namespace {

void* or_throw(void* memory) {
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}

}  // namespace

// NOLINTBEGIN(misc-new-delete-overloads,cert-dcl54-cpp)
void* operator new(std::size_t bytes) { return or_throw(std::malloc(bytes)); }
void* operator new[](std::size_t bytes) { return operator new(bytes); }
void* operator new(std::size_t bytes, std::align_val_t alignment) {
  return or_throw(memalign(static_cast<std::size_t>(alignment), bytes));
}
void* operator new[](std::size_t bytes, std::align_val_t alignment) { return operator new(bytes, alignment); }
// NOLINTEND(misc-new-delete-overloads,cert-dcl54-cpp)
#endif

int main(int argc, char** argv) { return fxfarm::cli::run_command_line(argc, argv); }
