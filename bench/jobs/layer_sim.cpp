#include <gpubuf/error.hpp>
#include <gpubuf/sim.hpp>

#include "jobs/layer.hpp"

namespace sim = gpubuf::sim;

void server::launch_layer(const LayerCall& call, cudaStream_t stream) {
  const auto body = [call] {
    LayerCall on_host = call;
    on_host.input = static_cast<const Word*>(sim::host_address(call.input));
    on_host.weights = static_cast<const Word*>(sim::host_address(call.weights));
    on_host.output = static_cast<Word*>(sim::host_address(call.output));
    for (std::size_t i = 0; i < call.output_count; ++i) compute_word(on_host, i);
  };
  const cudaError_t code = sim::launch(stream, "layer",
                                       {sim::reads(call.input, call.input_count * sizeof(Word)),
                                        sim::reads(call.weights, call.weight_count * sizeof(Word)),
                                        sim::writes(call.output, call.output_count * sizeof(Word))},
                                       body);
  if (code != cudaSuccess) throw gpubuf::CudaError(code, "layer");
}
