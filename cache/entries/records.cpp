#include "cache/entries/records.hpp"

#include <fmt/format.h>

#include "cache/entries/seal.hpp"

namespace fxfarm::cache {
namespace {

/// Keeps any text from meaning something in a path or in a Redis pattern.
std::string escaped(std::string_view text) {
  std::string part;
  for (const unsigned char c : text) {
    const bool plain = std::isalnum(c) != 0 || c == '-' || c == '_' || (c == '.' && !part.empty());
    part += plain ? std::string(1, static_cast<char>(c)) : fmt::format("%{:02x}", c);
  }
  return part;
}

}  // namespace

Records::Records(Store& store, std::string_view secret, std::string_view name_space)
    : store_(&store), secret_(secret), prefix_(escaped(name_space.empty() ? "default" : name_space) + "/") {}

std::string Records::name(Kind kind, std::string_view id) const {
  return fmt::format("{}{}/{}", prefix_, ir::name_of(kind), escaped(id));
}

std::vector<Records::Read<std::string>> Records::read_bytes(Kind kind, const std::vector<std::string>& ids,
                                                            Use use) const {
  std::vector<std::string> names;
  for (const std::string& id : ids) names.push_back(name(kind, id));
  const std::vector<std::optional<std::string>> found = store_->get(names, use);
  std::vector<Read<std::string>> records(ids.size());
  for (std::size_t i = 0; i < ids.size(); ++i) {
    try {
      if (found[i]) records[i].content = unseal(names[i], *found[i], secret_);
    } catch (const ir::Error& error) {
      records[i].damage = error.what();
    }
  }
  return records;
}

Store::Record Records::sealed(Kind kind, std::string_view id, std::string_view content) const {
  Store::Record record{.name = name(kind, id)};
  record.bytes = seal(record.name, content, secret_);
  return record;
}

std::vector<std::string> Records::ids(Kind kind) const {
  const std::string directory = name(kind, "");
  std::vector<std::string> ids;
  for (const Store::Listed& record : store_->list(directory)) ids.push_back(record.name.substr(directory.size()));
  return ids;
}

void Records::count(Counter counter, std::int64_t amount) const {
  store_->add(name(Kind::counter, ir::name_of(counter)), amount);
}

}  // namespace fxfarm::cache
