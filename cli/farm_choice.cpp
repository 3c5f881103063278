#include "cli/farm_choice.hpp"

#include <unistd.h>

#include "host/identity.hpp"

namespace fxfarm::cli {

std::vector<Argument> FarmChoice::arguments() {
  return {{"--url", &urls, "The farm (default: the embedded one)", "FXFARM_URL"},
          {"--key-file", &key_file, "Credentials, from `fxfarm keygen`", "FXFARM_KEY_FILE"}};
}

std::unique_ptr<transport::Connection> FarmChoice::connect(const std::vector<std::string>& plugins) const {
  if (urls.empty()) return std::make_unique<transport::Connection>(own_embedded_farm(plugins));
  return std::make_unique<transport::Connection>(urls, key_file);
}

std::string own_client_name() { return host::host_name() + ':' + std::to_string(getpid()); }

transport::EmbeddedFarm own_embedded_farm(const std::vector<std::string>& plugins) {
  return {std::filesystem::read_symlink("/proc/self/exe"), transport::default_home(), {plugins.begin(), plugins.end()}};
}

}  // namespace fxfarm::cli
