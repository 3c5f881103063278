// The addresses that a farm listens on.
#pragma once

#include <string>

namespace fxfarm::messages {

/// Throws a `usage` error unless it is tcp://HOST:PORT or ipc://PATH.
void check_url(const std::string& url);
/// Whether only this machine can reach it.
bool is_local_url(const std::string& url);

}  // namespace fxfarm::messages
