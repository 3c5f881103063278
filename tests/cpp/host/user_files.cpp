#include "host/user_files.hpp"

#include <catch2/catch.hpp>

using namespace std::string_literals;
using fxfarm::host::plain_text;

TEST_CASE("text is read in each encoding and with each line end that the manual names") {
  for (const std::string& bytes : {"\xC3\xA9\n\n"s, "\xC3\xA9\r\r\n"s, "\xEF\xBB\xBF\xC3\xA9\r\n\r"s,
                                   "\xFF\xFE\xE9\0\r\0\n\0\n\0"s, "\xFE\xFF\0\xE9\0\r\0\r"s}) {
    CHECK(plain_text(bytes) == "\xC3\xA9\n\n");
  }
}

TEST_CASE("a password without a byte order mark keeps its bytes") {
  for (const char* password : {"", "s\xE9same", "+/v8abc"}) CHECK(plain_text(password) == password);
}
