// Looking at what the library throws, and at what it hands to the error handler.
#pragma once

#include <concepts>
#include <exception>
#include <gpubuf/error.hpp>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

namespace gpubuf::test {

/// Is the error handler while it lives.
class ErrorRecorder {
public:
  ErrorRecorder()
      : previous_(set_error_handler([log = log_](const std::exception& error) {
          const std::scoped_lock lock(log->mutex);
          log->messages.emplace_back(error.what());
        })) {}
  ErrorRecorder(const ErrorRecorder&) = delete;
  ErrorRecorder& operator=(const ErrorRecorder&) = delete;
  ~ErrorRecorder() { set_error_handler(std::move(previous_)); }

  /// The messages since the last call.
  [[nodiscard]] std::vector<std::string> take() {
    const std::scoped_lock lock(log_->mutex);
    return std::exchange(log_->messages, {});
  }

private:
  struct Log {
    std::mutex mutex;
    std::vector<std::string> messages;
  };

  std::shared_ptr<Log> log_ = std::make_shared<Log>();  // a library thread may still be reporting
  ErrorHandler previous_;
};

/// what() of the Error that `call` throws. Any other exception passes through.
template <std::derived_from<std::exception> Error, std::invocable Call>
std::string message_of(Call call) {
  try {
    static_cast<void>(call());
  } catch (const Error& error) {
    return error.what();
  }
  return "nothing was thrown";
}

}  // namespace gpubuf::test
