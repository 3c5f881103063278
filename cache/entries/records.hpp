// The records of one namespace, by kind and id, each in its envelope.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cache/stores/store.hpp"
#include "messages/codec.hpp"
#include "messages/stored.hpp"

namespace fxfarm::cache {

FXFARM_ENUM(Kind,
            entry,        // by key: a `messages::Entry`
            artifact,     // an encoded `ir::Artifact`
            kernel,       // by kernel key: an ELF object
            description,  // by key: a `messages::Description`
            family,       // a `messages::KeyList`
            lease,        // by key: the holder, in no envelope
            counter);     // a decimal number, in no envelope

FXFARM_ENUM(Counter, hits, joined, misses, damaged);

/// Cheap to make and to copy. Every call may block, and throws an `unavailable` error if the store fails.
class Records {
 public:
  /// A record that is missing has neither member.
  template <class T>
  struct Read {
    std::optional<T> content;
    /// Why it cannot be used, such as "is truncated".
    std::optional<std::string> damage;
  };

  Records(Store& store, std::string_view secret, std::string_view name_space);

  Store& store() const { return *store_; }
  /// What all names in the namespace start with.
  const std::string& prefix() const { return prefix_; }
  std::string name(Kind kind, std::string_view id) const;

  std::vector<Read<std::string>> read_bytes(Kind kind, const std::vector<std::string>& ids, Use use = Use::real) const;
  Store::Record sealed(Kind kind, std::string_view id, std::string_view content) const;
  /// In no order.
  std::vector<std::string> ids(Kind kind) const;

  template <class T>
  std::vector<Read<T>> read_all(Kind kind, const std::vector<std::string>& ids, Use use = Use::real) const {
    std::vector<Read<T>> records;
    for (Read<std::string>& bytes : read_bytes(kind, ids, use)) {
      Read<T>& record = records.emplace_back(std::nullopt, std::move(bytes.damage));
      try {
        if (bytes.content) record.content = messages::decode<T>(*bytes.content);
      } catch (const ir::Error& error) {
        record.damage = std::string("cannot be decoded: ") + error.what();
      }
    }
    return records;
  }

  template <class T>
  Read<T> read(Kind kind, const std::string& id) const {
    return std::move(read_all<T>(kind, {id}).front());
  }

  void count(Counter counter, std::int64_t amount = 1) const;

 private:
  Store* store_;
  std::string_view secret_;
  std::string prefix_;
};

}  // namespace fxfarm::cache
