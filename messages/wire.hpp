// msgpack one item at a time, with bounds on what hostile bytes can cost. codec.hpp builds on it.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "ir/error.hpp"

namespace fxfarm::messages {

/// Deep enough for 32 nested regions with long expressions inside, and shallow enough for any thread's stack.
inline constexpr std::size_t max_depth = 256;
/// What one decoded value may occupy. One byte can stand for a struct of hundreds, so its length is no bound.
inline constexpr std::size_t max_decoded_bytes = std::size_t{1} << 30;
/// Errors quote no more than this many characters of a sender's text.
inline constexpr std::size_t max_quoted = 80;

/// Always picks the shortest form, so equal items give equal bytes.
class Writer {
 public:
  void nil();
  void boolean(bool value);
  void integer(std::int64_t value);
  void real(double value);
  void text(std::string_view value);
  void binary(std::string_view value);
  void array(std::size_t items);
  void map(std::size_t pairs);
  std::string take() { return std::move(bytes_); }

 private:
  std::string bytes_;
};

FXFARM_ENUM(ItemKind, nil, boolean, integer, float_, string, binary, array, map);

enum class UnknownFields : unsigned char { skip, reject };

/// Reads the items of one msgpack value in order. Every mismatch is an `invalid` error that gives the field's path.
class Reader {
 public:
  struct Item {
    ItemKind kind = ItemKind::nil;
    /// In bytes, items or pairs.
    std::uint32_t size = 0;
    union {
      std::int64_t integer = 0;
      double real;
      const char* data;
    };
  };

  /// `bytes` must outlive the reader. `subject` starts each path in errors.
  Reader(std::string_view bytes, std::string_view subject, UnknownFields unknown = UnknownFields::skip);

  ItemKind peek() const { return items_[next_].kind; }
  bool boolean() { return take(ItemKind::boolean).integer != 0; }
  std::int64_t integer(std::int64_t lowest = INT64_MIN, std::int64_t highest = INT64_MAX);
  /// Takes an integer too: some libraries pack whole floats so.
  double real();
  std::string_view text();
  std::string_view binary();
  /// These give the count, and charge `bytes_each` for each against `max_decoded_bytes`.
  std::size_t array(std::size_t bytes_each);
  std::size_t map(std::size_t bytes_each);
  void skip();
  /// For the value of a field that its struct does not have.
  void skip_unknown(std::string_view field);

  void enter(std::string_view field) { path_.push_back(field); }
  void leave() { path_.pop_back(); }
  [[noreturn]] void fail(std::string_view cause, ir::ErrorKind kind = ir::ErrorKind::invalid) const;

 private:
  const Item& take(ItemKind kind);
  std::size_t charge(std::size_t count, std::size_t bytes_each);

  UnknownFields unknown_;
  std::vector<Item> items_;
  std::size_t next_ = 0;
  std::size_t decoded_bytes_ = 0;
  std::vector<std::string_view> path_;
};

}  // namespace fxfarm::messages
