// The failures of copies that outlive their call, on their way to whoever waits next.
#pragma once

#include <atomic>
#include <exception>
#include <memory>
#include <vector>

namespace gpubuf::detail {

class Outcome;

/// The failures on one stream, or of one file, that no wait has thrown. Thread-safe.
class UnseenFailures {
public:
  /// Whether a failure counts while its Transfer lives, and could still be asked.
  enum class Of : bool { dropped_copies, all_copies };

  /// Throws the first that counts, and forgets them all.
  void throw_first(Of which);

private:
  friend class Outcome;

  void add(std::shared_ptr<Outcome> outcome);

  std::atomic<bool> has_any_{false};
  std::vector<std::shared_ptr<Outcome>> outcomes_;
};

/// How one copy has ended. Thread-safe, and makes no CUDA call.
class Outcome : public std::enable_shared_from_this<Outcome> {
public:
  Outcome(std::weak_ptr<UnseenFailures> of_stream, std::weak_ptr<UnseenFailures> of_file,
          bool writes_file) noexcept
      : of_stream_(std::move(of_stream)), of_file_(std::move(of_file)), writes_file_(writes_file) {}

  /// At most once, and before the stream can pass the copy.
  void fail(std::exception_ptr error) noexcept;
  [[nodiscard]] bool has_failed() const noexcept { return has_failed_.load(); }

  /// Throws its own failure, or else that of a dropped copy on its stream.
  void throw_if_failed();
  /// The program has been told in another way.
  void note_seen() noexcept { is_seen_.store(true); }
  [[nodiscard]] bool is_seen() const noexcept { return is_seen_.load(); }

  /// Its Transfer is gone.
  void note_dropped() noexcept { is_dropped_.store(true); }
  /// Tells the error handler, once, if it has failed, and was dropped, and has not been seen.
  void report_if_unseen() noexcept;

private:
  friend class UnseenFailures;

  const std::weak_ptr<UnseenFailures> of_stream_;
  const std::weak_ptr<UnseenFailures> of_file_;
  const bool writes_file_;
  std::exception_ptr error_;  // is set before has_failed_
  std::atomic<bool> has_failed_{false};
  std::atomic<bool> is_seen_{false};
  std::atomic<bool> is_dropped_{false};
  std::atomic<bool> is_reported_{false};
};

}  // namespace gpubuf::detail
