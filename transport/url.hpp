// The addresses that a farm listens on.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace fxfarm::transport {

/// Blanks the user and the passwords of `value`, if that is a URL, wherever `message` repeats them.
std::string without_credentials(std::string message, std::string_view value);

/// Throws a `usage` error unless it is tcp://HOST:PORT or ipc://PATH.
void check_url(const std::string& url);
/// Each URL of a user's list, checked. An item may hold several, with spaces between them.
std::vector<std::string> urls_in(const std::vector<std::string>& items);
/// Whether only this machine can reach it.
bool is_local_url(const std::string& url);

/// Empty for a unix socket. An IPv6 address keeps its brackets.
std::string host_of(const std::string& url);
std::string with_host(const std::string& url, const std::string& host);
/// Whether it is one or more letters, digits, '.', '-' and '_', as the name of a host or of a key is.
bool is_name(std::string_view text);
/// Whether a URL's host is in digits, and so needs no resolver.
bool is_address(const std::string& host);

}  // namespace fxfarm::transport
