// Any reflected struct to msgpack and back, as docs/internals/protocol.md lays down.
#pragma once

#include <concepts>
#include <limits>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "ir/call_state.hpp"
#include "ir/plan/plan.hpp"
#include "messages/options.hpp"
#include "messages/wire.hpp"

namespace fxfarm::messages {

/// How a type is written and read. `read` is given a value that is still default-constructed.
template <class T>
struct Codec;

template <class T>
void write_value(Writer& out, const T& value) {
  Codec<T>::write(out, value);
}

template <class T>
void read_value(Reader& in, T& value) {
  Codec<T>::read(in, value);
}

/// The encoding is canonical: equal values give equal bytes, on any machine, so it may be hashed.
template <class T>
std::string encode(const T& value) {
  Writer out;
  write_value(out, value);
  return out.take();
}

/// Throws an `invalid` or `limit` error that names the field. It checks form only: a program still needs `ir::verify`.
template <class T>
T decode(std::string_view bytes, UnknownFields unknown = UnknownFields::skip) {
  std::string_view subject = "the value";
  if constexpr (ir::Reflected<T>) subject = T::type_name;
  Reader in(bytes, subject, unknown);
  T value{};
  read_value(in, value);
  return value;
}

template <class T>
concept Primitive = std::same_as<T, bool> || std::same_as<T, double> || std::same_as<T, std::string> ||
                    std::same_as<T, ir::Bytes> || std::same_as<T, ir::Expr> || std::same_as<T, ir::Arg>;

/// Defined in codec.cpp.
void write_primitive(Writer& out, bool value);
void write_primitive(Writer& out, double value);
void write_primitive(Writer& out, const std::string& value);
void write_primitive(Writer& out, const ir::Bytes& value);
void write_primitive(Writer& out, const ir::Expr& value);
void write_primitive(Writer& out, const ir::Arg& value);
void read_primitive(Reader& in, bool& value);
void read_primitive(Reader& in, double& value);
void read_primitive(Reader& in, std::string& value);
void read_primitive(Reader& in, ir::Bytes& value);
void read_primitive(Reader& in, ir::Expr& value);
void read_primitive(Reader& in, ir::Arg& value);
std::size_t read_enumerator(Reader& in, std::span<const std::string_view> spellings);
[[noreturn]] void reject_option(const Reader& in, std::string_view name);

template <Primitive T>
struct Codec<T> {
  static void write(Writer& out, const T& value) { write_primitive(out, value); }
  static void read(Reader& in, T& value) { read_primitive(in, value); }
};

/// An unsigned 64-bit integer travels as the signed one with the same bits.
template <std::integral T>
  requires(!Primitive<T>)
struct Codec<T> {
  static void write(Writer& out, T value) { out.integer(static_cast<std::int64_t>(value)); }
  static void read(Reader& in, T& value) {
    using Limits = std::numeric_limits<std::conditional_t<sizeof(T) == sizeof(std::int64_t), std::int64_t, T>>;
    value = static_cast<T>(in.integer(Limits::min(), Limits::max()));
  }
};

template <ir::NamedEnum T>
struct Codec<T> {
  static void write(Writer& out, T value) { out.text(ir::name_of(value)); }
  static void read(Reader& in, T& value) { value = static_cast<T>(read_enumerator(in, ir::spellings_of<T>)); }
};

template <class T>
struct Codec<std::optional<T>> {
  static void write(Writer& out, const std::optional<T>& value) { value ? write_value(out, *value) : out.nil(); }
  static void read(Reader& in, std::optional<T>& value) {
    value.reset();
    in.peek() == ItemKind::nil ? in.skip() : read_value(in, value.emplace());
  }
};

template <class T>
struct Codec<std::vector<T>> {
  static void write(Writer& out, const std::vector<T>& items) {
    out.array(items.size());
    for (const T& item : items) write_value(out, item);
  }
  static void read(Reader& in, std::vector<T>& items) {
    items = std::vector<T>(in.array(sizeof(T)));
    if constexpr (std::same_as<T, bool>) {
      for (auto&& item : items) item = in.boolean();
    } else {
      for (T& item : items) read_value(in, item);
    }
  }
};

template <class Key, class T>
struct Codec<std::map<Key, T>> {
  static void write(Writer& out, const std::map<Key, T>& pairs) {
    out.map(pairs.size());
    for (const auto& [key, item] : pairs) {
      write_value(out, key);
      write_value(out, item);
    }
  }
  static void read(Reader& in, std::map<Key, T>& pairs) {
    pairs.clear();
    for (std::size_t left = in.map(sizeof(Key) + sizeof(T)); left > 0; --left) {
      Key key{};
      read_value(in, key);
      read_value(in, pairs[std::move(key)]);
    }
  }
};

/// A class of its own, since GCC 12 cannot declare a constrained specialisation `extern`.
template <class T>
struct StructCodec {
  static void write(Writer& out, const T& value);
  static void read(Reader& in, T& value);
};

template <ir::Reflected T>
struct Codec<T> : StructCodec<T> {};

template <class T>
void StructCodec<T>::write(Writer& out, const T& value) {
  [[maybe_unused]] static const T defaults{};
  std::size_t present = 0;
  T::each_field([&](std::string_view, auto field) { present += value.*field == defaults.*field ? 0 : 1; });
  out.map(present);
  T::each_field([&](std::string_view name, auto field) {
    if (value.*field == defaults.*field) return;
    out.text(name);
    write_value(out, value.*field);
  });
}

template <class T>
void StructCodec<T>::read(Reader& in, T& value) {
  for (std::size_t left = in.map(0); left > 0; --left) {
    const std::string_view key = in.text();
    bool known = false;
    in.enter(key);
    T::each_field([&](std::string_view name, auto field) {
      if (known || name != key) return;
      known = true;
      read_value(in, value.*field);
    });
    in.leave();
    // Ignoring an option would give the client something other than what it asked for.
    if (!known && std::same_as<T, Options>) reject_option(in, key);
    if (!known) in.skip_unknown(key);
  }
}

// The large structs are compiled once, in codec.cpp.
extern template struct StructCodec<ir::Type>;
extern template struct StructCodec<ir::Node>;
extern template struct StructCodec<ir::Graph>;
extern template struct StructCodec<ir::Convention>;
extern template struct StructCodec<ir::Program>;
extern template struct StructCodec<ir::CallState>;
extern template struct StructCodec<Options>;
extern template struct StructCodec<ir::Kernel>;
extern template struct StructCodec<ir::Plan>;
extern template struct StructCodec<ir::Artifact>;

}  // namespace fxfarm::messages
