// Many copies for the price of few.
#pragma once

#include <cstddef>
#include <gpubuf/copy.hpp>
#include <gpubuf/detail/file_range.hpp>
#include <gpubuf/detail/layout_tags.hpp>
#include <gpubuf/detail/operand.hpp>
#include <gpubuf/stream.hpp>
#include <utility>
#include <vector>

#pragma GCC visibility push(default)

namespace gpubuf {

namespace detail {

struct BatchMember {
  Operand source;
  Operand destination;
};

}  // namespace detail

/// A list of copies in any mix of directions. They have no order among themselves, so none may
/// write what another touches. The ranges must live until submit returns.
class CopyBatch {
public:
  template <detail::TransferRange Source, detail::DestinationFor<Source> Destination>
  requires detail::Lasting<Source>
  void add(Source&& source, Destination&& destination) {
    // In place: copying a struct that has just been written field by field stalls the processor.
    detail::BatchMember& member = members_.emplace_back();
    try {
      member.source = detail::operand(source);
      member.destination = detail::operand(destination);
      detail::check_copy(member.source, member.destination, sizeof(detail::ValueOf<Source>));
    } catch (...) {
      members_.pop_back();
      throw;
    }
  }

  /// With a FileRange, from <gpubuf/file.hpp>. The batch keeps the file open.
  template <detail::DeviceDestination Destination>
  void add(const FileRange& source, Destination&& destination) {
    add_file({source, detail::operand(destination), true});
  }
  template <DeviceRange Source>
  requires detail::Lasting<Source>
  void add(Source&& source, const FileRange& destination) {
    add_file({destination, detail::operand(source), false});
  }

  /// Acts like copy_async on each member. The batch is unchanged and can be submitted again.
  void submit(const Stream& stream) const;

  [[nodiscard]] std::size_t size() const noexcept { return members_.size() + files_.size(); }
  [[nodiscard]] bool empty() const noexcept { return size() == 0; }
  void reserve(std::size_t count) { members_.reserve(count); }
  void clear() noexcept {
    members_.clear();
    files_.clear();
  }

private:
  void add_file(detail::FileCopy copy) {
    detail::check_file_copy(copy);
    files_.push_back(std::move(copy));
  }

  std::vector<detail::BatchMember> members_;
  std::vector<detail::FileCopy> files_;
};

}  // namespace gpubuf

#pragma GCC visibility pop
