#include "file/copy_file.hpp"

#include "copy/pending_writes.hpp"
#include "copy/route.hpp"
#include "file/file_cargo.hpp"
#include "file/open_file.hpp"
#include "staging/stage.hpp"

namespace gpubuf::detail {
namespace {

// Bounds a round's table to about 1 MiB.
constexpr std::size_t copies_per_round = 8192;

void require_file(const FileCopy& copy) {
  refuse_if(!copy.file(), "the file range has been moved from");
}

void run_all(std::span<const FileCopy* const> copies, StreamCall& call, Completion completion) {
  for (const FileCopy* const copy : copies) call.touch(copy->device.ticket.record);
  for (std::size_t at = 0; at < copies.size(); at += copies_per_round) {
    FileCargo cargo(copies.subspan(at, std::min(copies_per_round, copies.size() - at)));
    const auto give_up = on_throw([&] { cargo.give_up(); });
    stage(cargo, cargo.bytes(), copies[0]->reads_file ? Direction::upload : Direction::download,
          call.stream(), completion);
  }
}

void sort_by_place(std::vector<const FileCopy*>& copies) {
  std::ranges::sort(copies, {}, [](const FileCopy* copy) {
    return std::pair(to_address(copy->file().get()), copy->offset());
  });
}

// `reads` is sorted, so one look at a file's size serves most of its ranges. Earlier work may yet
// write a range that is missing.
void require_present(std::span<const FileCopy* const> reads, const ActiveStream& stream) {
  const OpenFile* file = nullptr;
  std::uint64_t size = 0;
  for (const FileCopy* const copy : reads) {
    if (std::exchange(file, copy->file().get()) != copy->file().get()) size = file->size();
    if (copy->end() <= size) continue;
    stream.synchronize();
    file->require_present(copy->offset(), copy->bytes());
  }
}

}  // namespace

void check_file_copy(const FileCopy& copy) {
  require_file(copy);
  if (copy.bytes() != copy.device.bytes) {
    refuse(
        "a copy needs equal sizes, but the range at offset {} of '{}' has {} bytes and the buffer "
        "{}",
        copy.offset(), copy.file()->path(), copy.bytes(), copy.device.bytes);
  }
  check_operand(copy.device);
  check_array(copy.device.data, copy.device.bytes, 1, 1);
  copy.reads_file ? copy.file()->require_readable(copy.offset(), copy.bytes())
                  : copy.file()->require_writable(copy.offset(), copy.bytes());
}

std::size_t elements_to_read(const FileRange& range, std::size_t element_bytes,
                             const Stream& stream) {
  const FileCopy copy{range, {}, true};
  require_file(copy);
  if (copy.bytes() % element_bytes != 0) {
    refuse("the {} bytes at offset {} of '{}' are not a whole number of {}-byte elements",
           copy.bytes(), copy.offset(), copy.file()->path(), element_bytes);
  }
  copy.file()->require_readable(copy.offset(), copy.bytes());
  if (copy.end() <= PendingWrite::end_in(copy.file()->id())) {
    const StreamScope scope(stream);
    if (scope.stream().is_live()) scope.stream().synchronize();
  }
  copy.file()->require_present(copy.offset(), copy.bytes());
  return copy.bytes() / element_bytes;
}

void copy_file(const FileCopy& copy, const Stream& stream, Completion completion) {
  check_file_copy(copy);
  if (copy.bytes() == 0) {
    if (completion == Completion::finished) stream.synchronize();
    return;
  }
  call_on(copy.device.ticket.device, stream,
          [&](StreamCall& call) { queue_file_copy(copy, call, completion); });
}

void queue_file_copy(const FileCopy& copy, StreamCall& call, Completion completion) {
  call.stream().require_live("a copy to or from a file");
  if (copy.reads_file) require_present(std::array{&copy}, call.stream());
  run_all(std::array{&copy}, call, completion);
}

FilePlan::FilePlan(const std::vector<FileCopy>& copies, const StreamCall& call) {
  for (const FileCopy& copy : copies) {
    check_operand(copy.device);
    if (copy.bytes() == 0) continue;
    call.stream().require_live("a copy to or from a file");
    (copy.reads_file ? reads_ : writes_).push_back(&copy);
  }
  sort_by_place(reads_);
  sort_by_place(writes_);
  require_present(reads_, call.stream());
  for (std::vector<const FileCopy*>* const list : {&reads_, &writes_}) {
    std::erase_if(*list, [&](const FileCopy* copy) {
      if (copy->device.ticket.device == call.device()) return false;
      elsewhere_.push_back(copy);
      return true;
    });
  }
}

void FilePlan::run(StreamCall& call, const Stream& stream) const {
  run_all(writes_, call, Completion::queued);
  run_all(reads_, call, Completion::queued);
  for (const FileCopy* const copy : elsewhere_) copy_file(*copy, stream, Completion::queued);
}

}  // namespace gpubuf::detail
