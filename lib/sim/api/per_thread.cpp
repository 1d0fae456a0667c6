// The names that CUDA_API_PER_THREAD_DEFAULT_STREAM renames calls to. In them, stream 0 is the
// per-thread stream. The _ptds names, which take no stream, are beside their twins.
#include "sim/stream.hpp"

using gpubuf::sim::detail::or_per_thread;
using std::size_t;

// The extra level lets the toolkit's own renaming, to _v2, happen before the suffix is added.
#define SIM_PTSZ(name) name##_ptsz
#define SIM_PER_THREAD(name, parameters, ...)        \
  SIM_EXPORT cudaError_t SIM_PTSZ(name) parameters { \
    stream = or_per_thread(stream);                  \
    return name(__VA_ARGS__);                        \
  }

// clang-format off
SIM_PER_THREAD(cudaStreamSynchronize, (cudaStream_t stream), stream)
SIM_PER_THREAD(cudaStreamQuery, (cudaStream_t stream), stream)
SIM_PER_THREAD(cudaStreamWaitEvent, (cudaStream_t stream, cudaEvent_t event, unsigned flags),
               stream, event, flags)
SIM_PER_THREAD(cudaStreamGetId, (cudaStream_t stream, unsigned long long* id), stream, id)
SIM_PER_THREAD(cudaStreamGetFlags, (cudaStream_t stream, unsigned* flags), stream, flags)
SIM_PER_THREAD(cudaStreamGetPriority, (cudaStream_t stream, int* priority), stream, priority)
SIM_PER_THREAD(cudaStreamAddCallback,
               (cudaStream_t stream, cudaStreamCallback_t callback, void* data, unsigned flags),
               stream, callback, data, flags)
SIM_PER_THREAD(cudaLaunchHostFunc, (cudaStream_t stream, cudaHostFn_t function, void* data),
               stream, function, data)
SIM_PER_THREAD(cudaEventRecord, (cudaEvent_t event, cudaStream_t stream), event, stream)
SIM_PER_THREAD(cudaEventRecordWithFlags, (cudaEvent_t event, cudaStream_t stream, unsigned flags),
               event, stream, flags)

SIM_PER_THREAD(cudaMallocAsync, (void** pointer, size_t bytes, cudaStream_t stream),
               pointer, bytes, stream)
SIM_PER_THREAD(cudaMallocFromPoolAsync,
               (void** pointer, size_t bytes, cudaMemPool_t pool, cudaStream_t stream),
               pointer, bytes, pool, stream)
SIM_PER_THREAD(cudaFreeAsync, (void* pointer, cudaStream_t stream), pointer, stream)

SIM_PER_THREAD(cudaMemcpyAsync,
               (void* to, const void* from, size_t bytes, cudaMemcpyKind kind, cudaStream_t stream),
               to, from, bytes, kind, stream)
SIM_PER_THREAD(cudaMemcpy2DAsync,
               (void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t width,
                size_t height, cudaMemcpyKind kind, cudaStream_t stream),
               to, to_pitch, from, from_pitch, width, height, kind, stream)
SIM_PER_THREAD(cudaMemsetAsync, (void* to, int value, size_t bytes, cudaStream_t stream),
               to, value, bytes, stream)
SIM_PER_THREAD(cudaMemset2DAsync,
               (void* to, size_t pitch, int value, size_t width, size_t height,
                cudaStream_t stream),
               to, pitch, value, width, height, stream)

SIM_PER_THREAD(cudaStreamBeginCapture, (cudaStream_t stream, cudaStreamCaptureMode mode),
               stream, mode)
SIM_PER_THREAD(cudaStreamEndCapture, (cudaStream_t stream, cudaGraph_t* graph), stream, graph)
SIM_PER_THREAD(cudaStreamIsCapturing, (cudaStream_t stream, cudaStreamCaptureStatus* status),
               stream, status)
SIM_PER_THREAD(cudaGraphLaunch, (cudaGraphExec_t graph, cudaStream_t stream), graph, stream)

#if CUDART_VERSION >= 12080
SIM_PER_THREAD(cudaStreamGetDevice, (cudaStream_t stream, int* device), stream, device)
#endif

#if CUDART_VERSION >= 13000
SIM_PER_THREAD(cudaMemPrefetchAsync,
               (const void* pointer, size_t bytes, cudaMemLocation location, unsigned flags,
                cudaStream_t stream),
               pointer, bytes, location, flags, stream)
SIM_PER_THREAD(cudaStreamGetCaptureInfo,
               (cudaStream_t stream, cudaStreamCaptureStatus* status, unsigned long long* id,
                cudaGraph_t* graph, const cudaGraphNode_t** nodes, const cudaGraphEdgeData** edges,
                size_t* count),
               stream, status, id, graph, nodes, edges, count)
SIM_PER_THREAD(cudaMemcpyBatchAsync,
               (void* const* to, const void* const* from, const size_t* sizes, size_t count,
                cudaMemcpyAttributes* attributes, size_t* starts, size_t runs, cudaStream_t stream),
               to, from, sizes, count, attributes, starts, runs, stream)
#else
SIM_PER_THREAD(cudaMemPrefetchAsync,
               (const void* pointer, size_t bytes, int device, cudaStream_t stream),
               pointer, bytes, device, stream)
SIM_PER_THREAD(cudaStreamGetCaptureInfo,
               (cudaStream_t stream, cudaStreamCaptureStatus* status, unsigned long long* id,
                cudaGraph_t* graph, const cudaGraphNode_t** nodes, size_t* count),
               stream, status, id, graph, nodes, count)
#if CUDART_VERSION >= 12080
SIM_PER_THREAD(cudaMemcpyBatchAsync,
               (void** to, void** from, size_t* sizes, size_t count,
                cudaMemcpyAttributes* attributes, size_t* starts, size_t runs, size_t* failed,
                cudaStream_t stream),
               to, from, sizes, count, attributes, starts, runs, failed, stream)
#endif
#endif
// clang-format on
