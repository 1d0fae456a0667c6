#include <array>
#include <cstdio>
#include <cstring>
#include <gpubuf/drain.hpp>
#include <gpubuf/error.hpp>
#include <string_view>
#include <system_error>

#include "base/text.hpp"
#include "c/arguments.hpp"

namespace gpubuf::detail {
namespace {

struct Cause {
  gpubuf_status status = GPUBUF_OTHER_ERROR;
  int code = 0;
};

// Neither has a destructor, so they still work in exit handlers and as a thread ends.
constinit thread_local std::array<char, 4096> last_message{};
constinit thread_local int last_code = 0;

Cause cause_of(const std::exception& error) noexcept {
  if (const auto* const cuda = dynamic_cast<const CudaError*>(&error))
    return {GPUBUF_CUDA_ERROR, cuda->code()};
  if (const auto* const system = dynamic_cast<const std::system_error*>(&error))
    return {GPUBUF_SYSTEM_ERROR, system->code().value()};
  if (dynamic_cast<const std::bad_alloc*>(&error) != nullptr) return {GPUBUF_OUT_OF_MEMORY};
  if (dynamic_cast<const std::logic_error*>(&error) != nullptr) return {GPUBUF_INVALID_ARGUMENT};
  return {};
}

gpubuf_status note(const char* function, Cause cause, const char* what) noexcept {
  constexpr std::string_view prefix = "gpubuf: ";
  if (std::string_view(what).starts_with(prefix)) what += prefix.size();
  const int length =
      std::snprintf(last_message.data(), last_message.size(), "%s: %s", function, what);
  if (static_cast<std::size_t>(length) >= last_message.size()) {
    const std::size_t end =
        whole_characters(last_message.data(), last_message.size() - sizeof("..."));
    std::memcpy(&last_message[end], "...", sizeof("..."));
  }
  last_code = cause.code;
  return cause.status;
}

}  // namespace

gpubuf_status note_failure(const char* function) noexcept {
  try {
    throw;
  } catch (const std::exception& error) {
    return note(function, cause_of(error), error.what());
  } catch (...) {
    return note(function, {}, "a C++ callback threw something that is no std::exception");
  }
}

}  // namespace gpubuf::detail

using namespace gpubuf;
using namespace gpubuf::detail;

int gpubuf_version() { return GPUBUF_VERSION; }

const char* gpubuf_status_name(gpubuf_status status) {
  static constexpr std::array names{
      "GPUBUF_OK",         "GPUBUF_INVALID_ARGUMENT", "GPUBUF_OUT_OF_MEMORY",
      "GPUBUF_CUDA_ERROR", "GPUBUF_SYSTEM_ERROR",     "GPUBUF_OTHER_ERROR"};
  const auto index = static_cast<std::size_t>(status);
  return index < names.size() ? names[index] : "an unknown status";
}

const char* gpubuf_last_error() { return last_message.data(); }

int gpubuf_last_error_code() { return last_code; }

gpubuf_status gpubuf_set_error_handler(gpubuf_error_handler handler, void* context) {
  const auto call = [handler, context](const std::exception& error) {
    handler(cause_of(error).status, error.what(), context);
  };
  return status_of([&] { set_error_handler(handler != nullptr ? call : ErrorHandler()); });
}

gpubuf_status gpubuf_drain() { return status_of(drain); }
