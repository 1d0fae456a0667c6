#include "harness/trace.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <cstring>
#include <fstream>
#include <map>
#include <sstream>
#include <stdexcept>

namespace bench {
namespace {

constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";

std::vector<std::string> words_of(const std::string& text) {
  std::istringstream input(text);
  std::vector<std::string> words;
  for (std::string word; input >> word;) words.push_back(word);
  return words;
}

/// Short and printable, whatever kind of file it came from.
std::string excerpt(const std::string& text) {
  std::string shown = text.substr(0, 40);
  std::ranges::replace_if(
      shown, [](unsigned char c) { return c < ' ' || c > '~'; }, '?');
  return shown;
}

std::size_t number(const std::string& word, const char* what) {
  std::size_t value = 0;
  const char* const end = word.data() + word.size();
  const auto [stop, error] = std::from_chars(word.data(), end, value);
  if (error != std::errc() || stop != end) {
    throw std::invalid_argument(
        fmt::format("{} must be a whole number below 2^64, not '{}'", what, excerpt(word)));
  }
  return value;
}

class TraceBuilder {
public:
  void add_line(const std::string& line) {
    if (line.find('\0') != line.npos) {
      throw std::invalid_argument("this is binary or UTF-16; save the trace as UTF-8 text");
    }
    const std::size_t comment = line.find('#');
    if (comment != line.npos) read_comment(line.substr(comment + 1));
    const auto words = words_of(line.substr(0, comment));
    if (words.size() == (has_streams_ ? 4 : 3) && words[0] == "a") {
      const std::size_t slot = number(words[1], "SLOT");
      const std::size_t bytes = std::max<std::size_t>(number(words[2], "BYTES"), 1);
      allocate(slot, bytes, has_streams_ ? stream_index(number(words[3], "STREAM")) : 0);
    } else if (words.size() == 2 && words[0] == "f") {
      free(number(words[1], "SLOT"));
    } else if (!words.empty()) {
      const bool lacks_header = words.size() == 4 && words[0] == "a";
      throw std::invalid_argument(
          fmt::format("expected 'a SLOT BYTES{}' or 'f SLOT', not '{}'{}",
                      has_streams_ ? " STREAM" : "", excerpt(line),
                      lacks_header ? "; a trace with streams starts with '# gpubuf-trace 2'" : ""));
    }
  }

  Trace finish() {
    while (!live_.empty()) free(live_.begin()->first);
    return std::move(trace_);
  }

private:
  void read_comment(const std::string& comment) {
    const auto words = words_of(comment);
    if (words.size() < 2 || words[0] != "gpubuf-trace") return;
    const std::string& version = words[1];
    if (version != "1" && version != "2") {
      throw std::invalid_argument(fmt::format(
          "this is version {} of the format; only 1 and 2 are known", excerpt(version)));
    }
    if (has_streams_ != (version == "2") && !trace_.operations.empty()) {
      throw std::invalid_argument(
          fmt::format("version {} starts here, after lines of another version", version));
    }
    has_streams_ = version == "2";
  }

  std::uint32_t stream_index(std::size_t stream) {
    const auto next = static_cast<std::uint32_t>(streams_.size());
    const std::uint32_t index = streams_.try_emplace(stream, next).first->second;
    if (streams_.size() > max_trace_streams) {
      throw std::invalid_argument(
          fmt::format("a trace may have at most {} different streams", max_trace_streams));
    }
    trace_.streams = static_cast<unsigned>(streams_.size());
    return index;
  }

  void allocate(std::size_t slot, std::size_t bytes, std::uint32_t stream) {
    if (live_.contains(slot)) {
      throw std::invalid_argument(fmt::format("slot {} already holds a block", slot));
    }
    if (bytes > SIZE_MAX - live_bytes_) throw std::invalid_argument("the live bytes overflow");
    if (vacant_.empty()) vacant_.push_back(static_cast<std::uint32_t>(trace_.slots++));
    trace_.operations.push_back(live_[slot] = {bytes, vacant_.back(), stream});
    vacant_.pop_back();
    live_bytes_ += bytes;
    trace_.peak_bytes = std::max(trace_.peak_bytes, live_bytes_);
  }

  void free(std::size_t slot) {
    const auto block = live_.extract(slot);
    if (!block) throw std::invalid_argument(fmt::format("slot {} holds no block", slot));
    trace_.operations.push_back({0, block.mapped().slot});
    vacant_.push_back(block.mapped().slot);
    live_bytes_ -= block.mapped().bytes;
  }

  Trace trace_;
  std::map<std::size_t, Operation> live_;  // by the file's slot number
  std::vector<std::uint32_t> vacant_;
  std::size_t live_bytes_ = 0;
  bool has_streams_ = false;
  std::map<std::size_t, std::uint32_t> streams_;  // by the file's stream number
};

/// A line ends with LF, CRLF or CR.
bool read_line(std::istream& input, std::string& line) {
  line.clear();
  for (char c = 0; input.get(c);) {
    if (c == '\r' && input.peek() == '\n') input.ignore();
    if (c == '\r' || c == '\n') return true;
    line += c;
    if (c == '\0') return true;  // refused at once, since such a file may have no lines at all
  }
  return !line.empty();
}

}  // namespace

Trace read_trace(std::istream& input, const std::string& name) {
  TraceBuilder builder;
  std::string line;
  for (std::size_t line_number = 1; read_line(input, line); ++line_number) {
    if (line.starts_with(byte_order_mark)) line.erase(0, byte_order_mark.size());
    try {
      builder.add_line(line);
    } catch (const std::invalid_argument& error) {
      throw std::invalid_argument(fmt::format("{}:{}: {}", name, line_number, error.what()));
    }
  }
  if (input.bad()) throw std::invalid_argument(name + ": cannot be read as a file");
  Trace trace = builder.finish();
  if (trace.operations.empty()) throw std::invalid_argument(name + ": holds no allocation");
  return trace;
}

Trace read_trace(const std::string& path) {
  std::ifstream input(path, std::ios::binary);
  if (!input) throw std::invalid_argument(fmt::format("{}: {}", path, std::strerror(errno)));
  return read_trace(input, path);
}

}  // namespace bench
