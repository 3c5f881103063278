// Memory for running generated code.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace fxfarm::testing {

/// Bytes with an unmapped page at one end, so that an access past that end crashes. Untouched pages cost nothing.
class GuardedBytes {
 public:
  enum Side { start, end };

  GuardedBytes(std::size_t size, Side guarded);
  ~GuardedBytes();
  GuardedBytes(const GuardedBytes&) = delete;
  GuardedBytes& operator=(const GuardedBytes&) = delete;

  char* data() const { return data_; }

 private:
  std::size_t mapped_;
  char* mapping_;
  char* data_;
};

/// A file that lives in memory.
class MemoryFile {
 public:
  explicit MemoryFile(std::size_t size);
  ~MemoryFile();
  MemoryFile(const MemoryFile&) = delete;
  MemoryFile& operator=(const MemoryFile&) = delete;

  int descriptor() const { return descriptor_; }
  void write(std::size_t offset, std::string_view bytes) const;
  std::string read(std::size_t offset, std::size_t size) const;

 private:
  int descriptor_;
};

}  // namespace fxfarm::testing
