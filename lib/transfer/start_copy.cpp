#include <concepts>
#include <gpubuf/copy_batch.hpp>
#include <gpubuf/transfer.hpp>

#include "copy/route.hpp"
#include "cuda/pointers.hpp"
#include "file/copy_file.hpp"
#include "file/file_cargo.hpp"
#include "file/open_file.hpp"
#include "order/stream_table.hpp"
#include "staging/cargo.hpp"
#include "transfer/transfer_state.hpp"

namespace gpubuf {
namespace detail {
namespace {

constexpr const char* what = "start_copy";

/// Keeps the range, and so its file and its callback, with the cargo.
struct OwnFileCargo {
  explicit OwnFileCargo(FileCopy file_copy)
      : copy(std::move(file_copy)), cargo(std::array{&std::as_const(copy)}) {
    cargo.spare_copy_engines();
  }

  FileCopy copy;
  FileCargo cargo;
};

std::shared_ptr<Outcome> outcome_of(const Stream& stream, const FileCopy* copy) {
  using Failures = std::shared_ptr<UnseenFailures>;
  const LifePtr life = resolve(stream)->life();
  return std::make_shared<Outcome>(
      Failures(life, &life->failures()),
      copy != nullptr ? Failures(copy->file(), &copy->file()->failures()) : nullptr,
      copy != nullptr && !copy->reads_file);
}

template <std::invocable<TransferState&, StreamCall&> Queue>
Transfer start(int device, const Stream& stream, KeptSource kept, Queue queue,
               const FileCopy* file = nullptr) {
  keep_deleter_loaded(kept.source);
  const auto state = std::make_shared<TransferState>(std::move(kept), outcome_of(stream, file));
  Transfer transfer;  // from the moment it is set, an exception waits for the copy
  call_on(device, stream, [&](StreamCall& call) {
    call.stream().require_live(what);
    const auto unwind = on_throw([&] { state->unwind(call.stream()); });
    queue(*state, call);
    state->seal(call.stream());
    transfer = Transfer(state);
  });
  return transfer;
}

Transfer start_nothing(const Stream& stream, KeptSource kept) {
  return start(stream.device(), stream, std::move(kept), [](TransferState&, StreamCall&) {});
}

// The ring takes any host memory, but CUDA none that is only partly registered.
bool needs_ring(const Operand& host, const HostSide& side) {
  return side.pageable || (side.block == nullptr &&
                           pointer_info(host.data + host.bytes - 1).kind == PointerKind::pageable);
}

}  // namespace

void check_start(const Operand& source, const Operand& destination, std::size_t element_bytes,
                 const Stream& stream) {
  check_copy(source, destination, element_bytes);
  for (const Operand* const side : {&source, &destination}) Sleeper::require_awake(side->data);
  StreamScope(stream).stream().require_live(what);
}

Transfer start_transfer(const Operand& source, const Operand& destination,
                        std::size_t element_bytes, const Stream& stream, KeptSource kept) {
  check_copy(source, destination, element_bytes);
  if (source.bytes == 0) return start_nothing(stream, std::move(kept));
  const Operand& host = source.on_device ? destination : source;
  const HostSide side = host.on_device ? HostSide() : classify(host);
  const bool uses_ring = !host.on_device && needs_ring(host, side);
  const Direction direction = source.on_device ? Direction::download : Direction::upload;
  const auto queue = [&](TransferState& state, StreamCall& call) {
    if (uses_ring) {
      call.touch((source.on_device ? source : destination).ticket.record);
      auto cargo =
          std::make_shared<ContiguousCargo>(source.data, destination.data, source.bytes, direction);
      const std::uintptr_t address = detail::to_address(host.data);
      std::optional<WriteTarget> target;
      if (source.on_device) target = {{}, address, address + host.bytes, {}};
      if (state.try_queue(std::move(cargo), source.bytes, target, call.stream())) return;
      call.stream().synchronize();  // the source may not be read before its turn
    }
    if (!host.on_device && side.block == nullptr) state.note_unprotected_host();
    queue_copy(source, destination, call, Completion::queued);
  };
  return start(device_for(source, destination, stream), stream, std::move(kept), queue);
}

Transfer start_transfer(const FileCopy& copy, const Stream& stream, KeptSource kept) {
  check_file_copy(copy);
  if (copy.bytes() == 0) return start_nothing(stream, std::move(kept));
  if (copy.reads_file && copy.end() > PendingWrite::end_in(copy.file()->id()))
    copy.file()->require_present(copy.offset(), copy.bytes());
  if (copy.progress() != nullptr) keep_loaded(__builtin_return_address(0));
  const auto queue = [&](TransferState& state, StreamCall& call) {
    call.touch(copy.device.ticket.record);
    const auto own = std::make_shared<OwnFileCargo>(copy);
    std::optional<WriteTarget> target;
    if (!copy.reads_file)
      target = {copy.file()->id(), copy.offset(), copy.end(), copy.file()->path()};
    if (state.try_queue({own, &own->cargo}, own->cargo.bytes(), target, call.stream())) return;
    try {
      queue_file_copy(copy, call, Completion::queued);
    } catch (...) {  // so that an I/O error comes from wait(), whichever way the copy went
      state.note_failure(std::current_exception());
    }
  };
  return start(copy.device.ticket.device, stream, std::move(kept), queue, &copy);
}

}  // namespace detail

Transfer::~Transfer() {
  if (state_) state_->drop();
}

bool Transfer::ready() const noexcept { return !state_ || state_->ready(); }

void Transfer::wait() const {
  if (state_) state_->wait();
}

}  // namespace gpubuf
