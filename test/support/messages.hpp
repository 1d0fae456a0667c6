// Checks that an error is of the right type and has the right words and numbers in it.
#pragma once

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers.hpp>
#include <concepts>
#include <string>
#include <vector>

#include "support/errors.hpp"

#define CHECK_REFUSED(Error, matcher, ...) \
  CHECK_THAT(gpubuf::test::message_of<Error>([&] { return __VA_ARGS__; }), matcher)

namespace gpubuf::test {

template <class T>
concept Word = std::integral<T> || std::convertible_to<T, std::string>;

class Mentions : public Catch::Matchers::MatcherBase<std::string> {
public:
  template <Word... Words>
  explicit Mentions(const Words&... words) : words_{text(words)...} {}

  bool match(const std::string& message) const override {
    return std::ranges::all_of(
        words_, [&](const std::string& word) { return message.find(word) != std::string::npos; });
  }
  std::string describe() const override { return "mentions " + Catch::Detail::stringify(words_); }

private:
  static std::string text(std::string word) { return word; }
  static std::string text(std::integral auto number) { return std::to_string(number); }

  std::vector<std::string> words_;
};

}  // namespace gpubuf::test
