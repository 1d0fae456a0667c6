// Green contexts and conditional nodes, on a toolkit that has them.
#include "order/edges.hpp"
#include "support/driver.hpp"

namespace gpubuf::test {

#if CUDART_VERSION >= 12060

TEST_CASE("the streams of a green context are all refused alike") {
  const auto buffer = to_device(std::vector<int>{5}, Stream::create());
  CUdevResource all{};
  CUdevResource part{};
  unsigned parts = 1;
  CUdevResourceDesc description = nullptr;
  CUgreenCtx green = nullptr;
  if (DRIVER(cuDeviceGetDevResource)(0, &all, CU_DEV_RESOURCE_TYPE_SM) != CUDA_SUCCESS ||
      DRIVER(cuDevSmResourceSplitByCount)(&part, &parts, &all, nullptr, 0, 8) != CUDA_SUCCESS ||
      DRIVER(cuDevResourceGenerateDesc)(&description, &part, 1) != CUDA_SUCCESS ||
      DRIVER(cuGreenCtxCreate)(&green, description, 0, CU_GREEN_CTX_DEFAULT_STREAM) !=
          CUDA_SUCCESS) {
    SKIP("this device has no green contexts");
  }
  CUcontext context = nullptr;
  CUstream named = nullptr;
  REQUIRE(DRIVER(cuCtxFromGreenCtx)(&context, green) == CUDA_SUCCESS);
  REQUIRE(DRIVER(cuGreenCtxStreamCreate)(&named, green, CU_STREAM_NON_BLOCKING, 0) == CUDA_SUCCESS);
  REQUIRE(DRIVER(cuCtxSetCurrent)(context) == CUDA_SUCCESS);
  check_streams_are_refused_alike(buffer, named);
  REQUIRE_CUDA(cudaSetDevice(0));
  REQUIRE_CUDA(cudaStreamDestroy(named));
  REQUIRE(DRIVER(cuGreenCtxDestroy)(green) == CUDA_SUCCESS);
}

TEST_CASE("a call in a conditional node's body runs, or is refused with what to do") {
  check_conditional_bodies([](const Stream& stream, const std::function<void()>& body) {
    cudaGraph_t graph = nullptr;
    check_cuda(cudaGraphCreate(&graph, 0));
    cudaGraphNodeParams node{};
    node.type = cudaGraphNodeTypeConditional;
    node.conditional.type = cudaGraphCondTypeIf;
    node.conditional.size = 1;
    check_cuda(cudaGraphConditionalHandleCreate(&node.conditional.handle, graph, 1,
                                                cudaGraphCondAssignDefault));
    cudaGraphNode_t added = nullptr;
#if CUDART_VERSION >= 13000
    check_cuda(cudaGraphAddNode(&added, graph, nullptr, nullptr, 0, &node));
#else
    check_cuda(cudaGraphAddNode(&added, graph, nullptr, 0, &node));
#endif
    cudaGraph_t inner = node.conditional.phGraph_out[0];
    check_cuda(cudaStreamBeginCaptureToGraph(stream, inner, nullptr, nullptr, 0,
                                             cudaStreamCaptureModeGlobal));
    body();
    check_cuda(cudaStreamEndCapture(stream, &inner));
    cudaGraphExec_t executable = nullptr;
    check_cuda(cudaGraphInstantiateWithFlags(&executable, graph, 0));
    check_cuda(cudaGraphLaunch(executable, stream));
    check_cuda(cudaGraphExecDestroy(executable));
    check_cuda(cudaGraphDestroy(graph));
  });
}

#else

TEST_CASE("green contexts and conditional nodes") { SKIP("this toolkit is too old"); }

#endif

}  // namespace gpubuf::test
