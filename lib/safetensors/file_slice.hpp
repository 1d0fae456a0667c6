// Reading evenly spaced rows of a file, such as some columns of a matrix, end to end into memory.
#pragma once

#include <cstddef>
#include <functional>
#include <gpubuf/file.hpp>
#include <span>
#include <vector>

namespace gpubuf::detail {

struct SliceAxis {
  std::size_t count;
  std::size_t pitch;  // in bytes
};

class FileSlice {
public:
  /// The first row starts `offset` bytes into `whole`. The axes, outermost first, repeat it, and
  /// the rows fill `to`, which is not empty. Throws if they do not lie within `whole`.
  FileSlice(const FileRange& whole, std::size_t offset, std::span<const SliceAxis> axes,
            const Operand& to);

  /// From the first row to the last.
  [[nodiscard]] const FileRange& range() const noexcept { return copy_.range; }
  [[nodiscard]] const Operand& to() const noexcept { return copy_.device; }
  [[nodiscard]] bool has_gaps() const noexcept { return !axes_.empty(); }

  /// Reads the result's bytes from `at` on. On any thread.
  void gather(std::size_t at, std::span<std::byte> into) const;
  /// For a result on the stream's device. The file is finished with on return.
  void upload(const Stream& stream) const;

private:
  FileCopy copy_;
  std::vector<SliceAxis> axes_;  // innermost first
  std::size_t width_;            // of a row
};

/// For results in host memory. It reads on several threads, and tells `advance`, on this one, how
/// many more bytes are done.
void read_on_host(std::span<const FileSlice> slices,
                  const std::function<void(std::size_t)>& advance);

}  // namespace gpubuf::detail
