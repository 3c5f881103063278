#include "messages/wire.hpp"

#include <fmt/format.h>

#include <bit>
#include <msgpack/null_visitor.hpp>
#include <msgpack/pack.hpp>
#include <msgpack/unpack.hpp>

namespace fxfarm::messages {
namespace {

class Sink {
 public:
  explicit Sink(std::string& bytes) : bytes_(bytes) {}
  void write(const char* data, std::size_t size) { bytes_.append(data, size); }
  msgpack::packer<Sink> pack() { return {*this}; }

 private:
  std::string& bytes_;
};

std::uint32_t length(std::size_t size) {
  if (size > UINT32_MAX) throw ir::Error(ir::ErrorKind::limit, "an item is too long for msgpack");
  return static_cast<std::uint32_t>(size);
}

/// Lists the items as they arrive. Unlike `msgpack::unpack`, it reserves nothing on the word of a header.
// NOLINTBEGIN(bugprone-derived-method-shadowing-base-method): msgpack calls its visitors statically
class Flattener : public msgpack::null_visitor {
 public:
  Flattener(std::vector<Reader::Item>& items, const Reader& reader) : items_(items), reader_(reader) {}

  bool visit_nil() { return add({}); }
  bool visit_boolean(bool value) { return add({.kind = ItemKind::boolean, .integer = value}); }
  bool visit_negative_integer(std::int64_t value) { return add({.kind = ItemKind::integer, .integer = value}); }
  bool visit_positive_integer(std::uint64_t value) {
    if (value > INT64_MAX) reader_.fail(fmt::format("{} does not fit a signed 64-bit integer", value));
    return visit_negative_integer(static_cast<std::int64_t>(value));
  }
  bool visit_float32(float value) { return visit_float64(value); }
  bool visit_float64(double value) { return add({.kind = ItemKind::float_, .real = value}); }
  bool visit_str(const char* data, std::uint32_t size) {
    return add({.kind = ItemKind::string, .size = size, .data = data});
  }
  bool visit_bin(const char* data, std::uint32_t size) {
    return add({.kind = ItemKind::binary, .size = size, .data = data});
  }
  bool visit_ext(const char*, std::uint32_t) { reader_.fail("msgpack extension types are not used"); }
  bool start_array(std::uint32_t size) { return open(ItemKind::array, size); }
  bool start_map(std::uint32_t size) { return open(ItemKind::map, size); }
  bool end_array() { return close(); }
  bool end_map() { return close(); }
  void parse_error(std::size_t, std::size_t offset) { reader_.fail(fmt::format("not msgpack at byte {}", offset)); }
  void insufficient_bytes(std::size_t, std::size_t) { reader_.fail("the data is truncated"); }

 private:
  /// A graph takes about 60 items a node.
  static constexpr std::size_t max_items = std::size_t{1} << 25;

  bool add(const Reader::Item& item) {
    if (items_.size() == max_items) reader_.fail(fmt::format("more than {} items", max_items), ir::ErrorKind::limit);
    items_.push_back(item);
    return true;
  }
  bool open(ItemKind kind, std::uint32_t size) {
    if (++depth_ > max_depth) reader_.fail(fmt::format("nested more than {} deep", max_depth), ir::ErrorKind::limit);
    return add({.kind = kind, .size = size});
  }
  bool close() {
    --depth_;
    return true;
  }

  std::vector<Reader::Item>& items_;
  const Reader& reader_;
  std::size_t depth_ = 0;
};
// NOLINTEND(bugprone-derived-method-shadowing-base-method)

}  // namespace

void Writer::nil() { Sink(bytes_).pack().pack_nil(); }
void Writer::boolean(bool value) {
  Sink sink(bytes_);
  value ? sink.pack().pack_true() : sink.pack().pack_false();
}
void Writer::integer(std::int64_t value) { Sink(bytes_).pack().pack_int64(value); }
void Writer::text(std::string_view value) {
  Sink(bytes_).pack().pack_str(length(value.size()));
  bytes_ += value;
}
void Writer::binary(std::string_view value) {
  Sink(bytes_).pack().pack_bin(length(value.size()));
  bytes_ += value;
}
void Writer::array(std::size_t items) { Sink(bytes_).pack().pack_array(length(items)); }
void Writer::map(std::size_t pairs) { Sink(bytes_).pack().pack_map(length(pairs)); }

// The library packs whole doubles as integers, which loses the type, and the sign of zero.
void Writer::real(double value) {
  constexpr char float64_marker = '\xcb';
  const auto bits = std::bit_cast<std::uint64_t>(value);
  bytes_ += float64_marker;
  for (int shift = 56; shift >= 0; shift -= 8) bytes_ += static_cast<char>(bits >> shift);
}

Reader::Reader(std::string_view bytes, std::string_view subject, UnknownFields unknown)
    : unknown_(unknown), path_{subject} {
  Flattener flattener(items_, *this);
  std::size_t offset = 0;
  if (bytes.empty() || !msgpack::parse(bytes.data(), bytes.size(), offset, flattener)) fail("the data is truncated");
  if (offset != bytes.size()) fail(fmt::format("{} stray bytes follow the value", bytes.size() - offset));
}

std::int64_t Reader::integer(std::int64_t lowest, std::int64_t highest) {
  const std::int64_t value = take(ItemKind::integer).integer;
  if (value < lowest || value > highest) fail(fmt::format("{} is outside {} to {}", value, lowest, highest));
  return value;
}

double Reader::real() {
  return peek() == ItemKind::integer ? static_cast<double>(integer()) : take(ItemKind::float_).real;
}

std::string_view Reader::text() {
  const Item& item = take(ItemKind::string);
  return {item.data, item.size};
}

std::string_view Reader::binary() {
  const Item& item = take(ItemKind::binary);
  return {item.data, item.size};
}

std::size_t Reader::array(std::size_t bytes_each) { return charge(take(ItemKind::array).size, bytes_each); }
std::size_t Reader::map(std::size_t bytes_each) { return charge(take(ItemKind::map).size, bytes_each); }

void Reader::skip() {
  for (std::size_t left = 1; left > 0; --left) {
    const Item& item = items_[next_++];
    if (item.kind == ItemKind::array) left += item.size;
    if (item.kind == ItemKind::map) left += std::size_t{2} * item.size;
  }
}

void Reader::skip_unknown(std::string_view field) {
  if (unknown_ == UnknownFields::reject) fail(fmt::format("unknown field '{:.{}}'", field, max_quoted));
  skip();
}

void Reader::fail(std::string_view cause, ir::ErrorKind kind) const {
  constexpr std::size_t shown = 12;
  const auto end = path_.begin() + static_cast<std::ptrdiff_t>(std::min(path_.size(), shown));
  throw ir::Error(kind, fmt::format("cannot read {}: {}", fmt::join(path_.begin(), end, "."), cause));
}

const Reader::Item& Reader::take(ItemKind kind) {
  if (peek() != kind) fail(fmt::format("expected {}, found {}", ir::name_of(kind), ir::name_of(peek())));
  return items_[next_++];
}

std::size_t Reader::charge(std::size_t count, std::size_t bytes_each) {
  decoded_bytes_ += count * bytes_each;
  if (decoded_bytes_ > max_decoded_bytes) {
    fail(fmt::format("it would take more than {} MiB of memory", max_decoded_bytes >> 20), ir::ErrorKind::limit);
  }
  return count;
}

}  // namespace fxfarm::messages
