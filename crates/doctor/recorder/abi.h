// The little of CUDA's and CUPTI's binary interface that the recorder uses, so that it builds with
// no toolkit. A test builds it again with NVIDIA's headers, and requires the same machine code.
#pragma once
#ifdef KERNGRAPH_REAL_HEADERS
#include <cuda.h>
#include <cudaTypedefs.h>
#include <cupti.h>
// The recorder knows both versions of these calls by their own names.
#undef cuGraphAddNode
#undef cuMemcpyBatchAsync
#undef cuMemcpy3DBatchAsync
#else

typedef struct Opaque *CUcontext, *CUstream, *CUevent, *CUfunction, *CUkernel, *CUgraph, *CUgraphNode,
    *CUgraphExec, *CUpti_SubscriberHandle;
typedef unsigned long long CUdeviceptr;
typedef int CUdevice;
typedef unsigned CUresult, CUptiResult, CUpti_CallbackDomain, CUpti_CallbackId, CUgraphNodeType,
    CUmemorytype, CUstreamCaptureMode, CUgraphExecUpdateResult, CUfunction_attribute,
    CUdevice_attribute, CUpointer_attribute, CUlogLevel;
typedef void (*CUhostFn)(void *);

#define CU_STREAM_LEGACY ((CUstream)1)
#define CU_STREAM_PER_THREAD ((CUstream)2)
#define CU_LAUNCH_PARAM_BUFFER_POINTER ((void *)1)
#define CU_LAUNCH_PARAM_BUFFER_SIZE ((void *)2)

enum {
  CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE = 910, CUDA_ERROR_NOT_READY = 600, CUDA_ERROR_NOT_SUPPORTED = 801,
  CUDA_ERROR_STREAM_CAPTURE_INVALIDATED = 901, CUDA_ERROR_STREAM_CAPTURE_UNJOINED = 904,
  CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED = 900, CUDA_ERROR_ILLEGAL_ADDRESS = 700, CUDA_ERROR_LAUNCH_FAILED = 719,
  CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH = 1,
  CUPTI_ACTIVITY_ATTR_DEVICE_BUFFER_SIZE_DEVICE_GRAPHS = 10,
  CUPTI_ACTIVITY_FLAG_FLUSH_FORCED = 1, CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL = 10, CUPTI_ACTIVITY_KIND_MEMCPY = 1,
  CUPTI_ACTIVITY_KIND_MEMSET = 2, CUPTI_API_ENTER = 0,
  CUPTI_CBID_RESOURCE_GRAPHNODE_CLONED = 20, CUPTI_CBID_RESOURCE_GRAPHNODE_CREATED = 13,
  CUPTI_CBID_RESOURCE_GRAPHNODE_DESTROY_STARTING = 14, CUPTI_CB_DOMAIN_DRIVER_API = 1,
  CUPTI_CB_DOMAIN_RESOURCE = 3, CUPTI_CB_DOMAIN_RUNTIME_API = 2,
  CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED = 39,
  CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR = 76,
  CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH = 95, CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X = 2,
  CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y = 3, CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z = 4,
  CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X = 5, CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y = 6,
  CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z = 7, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN = 97,
  CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK = 1, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR = 39,
  CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT = 16,
  CU_EVENT_RECORD_EXTERNAL = 1, CU_EVENT_WAIT_EXTERNAL = 1,
  CU_FUNC_ATTRIBUTE_NUM_REGS = 4,
  CU_FUNC_ATTRIBUTE_CLUSTER_SIZE_MUST_BE_SET = 10, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8,
  CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK = 0, CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED = 14,
  CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_DEPTH = 13, CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_HEIGHT = 12,
  CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH = 11, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES = 1,
  CU_GRAPH_CHILD_GRAPH_OWNERSHIP_MOVE = 1, CU_GRAPH_NODE_TYPE_BATCH_MEM_OP = 12,
  CU_GRAPH_NODE_TYPE_CONDITIONAL = 13, CU_GRAPH_NODE_TYPE_EMPTY = 5, CU_GRAPH_NODE_TYPE_EVENT_RECORD = 7,
  CU_GRAPH_NODE_TYPE_EXT_SEMAS_SIGNAL = 8, CU_GRAPH_NODE_TYPE_EXT_SEMAS_WAIT = 9,
  CU_GRAPH_NODE_TYPE_GRAPH = 4, CU_GRAPH_NODE_TYPE_HOST = 3, CU_GRAPH_NODE_TYPE_KERNEL = 0,
  CU_GRAPH_NODE_TYPE_MEMCPY = 1, CU_GRAPH_NODE_TYPE_MEMSET = 2, CU_GRAPH_NODE_TYPE_MEM_ALLOC = 10,
  CU_GRAPH_NODE_TYPE_MEM_FREE = 11, CU_GRAPH_NODE_TYPE_WAIT_EVENT = 6,
  CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION = 4, CU_LAUNCH_ATTRIBUTE_COOPERATIVE = 2,
  CU_MEMORYTYPE_ARRAY = 3, CU_MEMORYTYPE_DEVICE = 2, CU_MEMORYTYPE_HOST = 1,
  CU_POINTER_ATTRIBUTE_MEMORY_TYPE = 2,
  CU_STREAM_CAPTURE_MODE_GLOBAL = 0, CU_STREAM_CAPTURE_MODE_RELAXED = 2, CU_STREAM_NON_BLOCKING = 1,
};

typedef struct {
  unsigned callbackSite;
  const char *functionName;
  const void *functionParams;
  void *functionReturnValue, *unused;
  CUcontext context;
  void *unused_too[2];
  uint32_t correlationId;
} CUpti_CallbackData;
typedef struct { void *unused[2], *resourceDescriptor; } CUpti_ResourceData;
typedef struct { CUgraph graph, unused; CUgraphNode node, originalNode; } CUpti_GraphData;
CUptiResult cuptiSubscribe(CUpti_SubscriberHandle *, void (*)(void *, CUpti_CallbackDomain,
    CUpti_CallbackId, const void *), void *);
CUptiResult cuptiEnableCallback(uint32_t, CUpti_SubscriberHandle, CUpti_CallbackDomain, CUpti_CallbackId);
CUptiResult cuptiGetCallbackName(CUpti_CallbackDomain, uint32_t, const char **);

typedef struct { unsigned kind; } CUpti_Activity;
typedef struct __attribute__((packed, aligned(8))) {
  uint64_t a[2], start, end;
  uint32_t b[15], correlationId;
  uint64_t c;
  const char *name;
  uint64_t d[4], graphNodeId;
  uint32_t e, graphId;
} CUpti_ActivityKernel9;
typedef struct __attribute__((packed, aligned(8))) {
  uint8_t a[5], srcKind, dstKind, b;
  uint64_t bytes, start, end;
  uint32_t c[3], correlationId;
  uint64_t d[2], graphNodeId;
  uint32_t graphId;
} CUpti_ActivityMemcpy5;
CUptiResult cuptiActivityRegisterCallbacks(void (*)(uint8_t **, size_t *, size_t *),
    void (*)(CUcontext, uint32_t, uint8_t *, size_t, size_t));
CUptiResult cuptiActivityEnable(unsigned), cuptiActivityFlushAll(uint32_t), cuptiActivitySetAttribute(unsigned, size_t *, void *),
    cuptiActivityGetNextRecord(uint8_t *, size_t, CUpti_Activity **),
    cuptiActivityGetNumDroppedRecords(CUcontext, uint32_t, size_t *), cuptiGetTimestamp(uint64_t *),
    cuptiGetGraphExecId(CUgraphExec, uint32_t *);

#define SHAPE unsigned gridDimX, gridDimY, gridDimZ, blockDimX, blockDimY, blockDimZ, sharedMemBytes
typedef struct { CUfunction func; SHAPE; void **kernelParams, **extra; } CUDA_KERNEL_NODE_PARAMS_v1;
typedef struct { CUDA_KERNEL_NODE_PARAMS_v1 first; CUkernel kern; } CUDA_KERNEL_NODE_PARAMS_v2;
typedef union { char size[64]; void *alignment; int cooperative; unsigned clusterDim[3]; } CUlaunchAttributeValue;
typedef struct { unsigned id; CUlaunchAttributeValue value; } CUlaunchAttribute;
typedef struct { SHAPE; CUstream hStream; CUlaunchAttribute *attrs; unsigned numAttrs; } CUlaunchConfig;
#define END(side) size_t side##Start[4]; CUmemorytype side##MemoryType; const void *side##Host; \
    CUdeviceptr side##Device; size_t side##Rest[4]
typedef struct { END(src); END(dst); size_t WidthInBytes, Height, Depth; } CUDA_MEMCPY3D;
typedef struct { CUdeviceptr dst; size_t pitch; unsigned value, elementSize; size_t width, height;
    } CUDA_MEMSET_NODE_PARAMS;
typedef struct { CUhostFn fn; void *userData; } CUDA_HOST_NODE_PARAMS;
typedef struct { void *unused[13]; size_t bytesize; CUdeviceptr dptr; } CUDA_MEM_ALLOC_NODE_PARAMS;
typedef struct { unsigned char unused[8]; } CUgraphEdgeData;
typedef struct { CUgraphExecUpdateResult result; CUgraphNode errorNode; } CUgraphExecUpdateResultInfo;
typedef struct {
  CUgraphNodeType type;
  int unused[3];
  union {
    long long size[30];
    CUDA_KERNEL_NODE_PARAMS_v2 kernel;
    struct { void *unused[2]; CUDA_MEMCPY3D copyParams; } memcpy;
    CUDA_HOST_NODE_PARAMS host;
    struct { CUgraph graph; unsigned ownership; } graph;
    struct { uint64_t handle; unsigned type, size; CUgraph *phGraph_out; } conditional;
  };
} CUgraphNodeParams;

// The leading parameters of the calls that are recorded.
typedef struct { CUstream *phStream; unsigned Flags; } cuStreamCreate_params;
typedef struct { CUstream hStream; CUevent hEvent; unsigned Flags; } cuStreamWaitEvent_params;
typedef struct { CUevent hEvent; CUstream hStream; unsigned flags; } cuEventRecordWithFlags_params,
    cuEventRecord_params, cuEventQuery_params;
typedef struct { float *ms; CUevent hStart, hEnd; } cuEventElapsedTime_params;
typedef struct { CUstream hStream; CUstreamCaptureMode mode; } cuStreamBeginCapture_v2_params;
typedef struct { CUstream hStream; CUgraph hGraph; void *unused[3]; CUstreamCaptureMode mode;
    } cuStreamBeginCaptureToGraph_params;
typedef struct { CUstream hStream; CUgraph *phGraph; } cuStreamEndCapture_params;
typedef struct { CUfunction f; SHAPE; CUstream hStream; void **kernelParams, **extra; } cuLaunchKernel_params;
typedef struct { const CUlaunchConfig *config; CUfunction f; void **kernelParams, **extra; } cuLaunchKernelEx_params;
typedef struct { CUstream hStream; CUhostFn fn; void *userData; } cuLaunchHostFunc_params;
typedef struct { CUdeviceptr *dptr; size_t bytesize; } cuMemAlloc_v2_params, cuMemAllocAsync_params;
typedef struct { CUdeviceptr *dptr; size_t *pPitch, width, Height; } cuMemAllocPitch_v2_params;
typedef struct { CUdeviceptr ptr; size_t size; } cuMemMap_params;
typedef struct { CUdeviceptr dptr; } cuMemFree_v2_params;
typedef struct { CUdeviceptr dst, src; size_t ByteCount; } cuMemcpyAsync_params;
typedef struct { CUdeviceptr dstDevice; unsigned ui; size_t N; } cuMemsetD32Async_params;
#define ADDING CUgraphNode *phGraphNode; CUgraph hGraph; void *dependencies[2]
typedef struct { ADDING; const CUDA_HOST_NODE_PARAMS *nodeParams; } cuGraphAddHostNode_params;
typedef struct { ADDING; const CUDA_MEMCPY3D *copyParams; } cuGraphAddMemcpyNode_params;
typedef struct { ADDING; CUgraph childGraph; } cuGraphAddChildGraphNode_params;
typedef struct { ADDING; CUgraphNodeParams *nodeParams; } cuGraphAddNode_params;
typedef struct { ADDING; void *edges; CUgraphNodeParams *nodeParams; } cuGraphAddNode_v2_params;
typedef struct { CUgraph *clone, originalGraph; } cuGraphClone_params;
typedef struct { CUgraphNode hNode; CUDA_HOST_NODE_PARAMS *nodeParams; } cuGraphHostNodeGetParams_params;
typedef struct { CUgraphNode hNode; const CUDA_HOST_NODE_PARAMS *nodeParams; } cuGraphHostNodeSetParams_params;
typedef struct { CUgraphNode hNode; CUgraphNodeParams *nodeParams; } cuGraphNodeSetParams_params;
#define SETTING CUgraphExec hGraphExec; CUgraphNode hNode
typedef struct { SETTING; const CUDA_HOST_NODE_PARAMS *nodeParams; } cuGraphExecHostNodeSetParams_params;
typedef struct { SETTING; CUgraphNodeParams *nodeParams; } cuGraphExecNodeSetParams_params;
typedef struct { SETTING; unsigned isEnabled; } cuGraphNodeSetEnabled_params;
typedef struct { CUgraphExec *phGraphExec; CUgraph hGraph; unsigned long long flags;
    } cuGraphInstantiateWithFlags_params;
typedef struct { void *unused[2]; struct { uint64_t flags; } *instantiateParams; } cuGraphInstantiateWithParams_params;
typedef struct { CUgraphExec hGraph; } cuGraphLaunch_params;
typedef struct { CUgraphExec hGraphExec; CUgraph hGraph; CUgraphNode *hErrorNode_out;
    CUgraphExecUpdateResult *updateResult_out; } cuGraphExecUpdate_params;
typedef struct { void *unused[2]; CUgraphExecUpdateResultInfo *resultInfo; } cuGraphExecUpdate_v2_params;

typedef CUresult (*PFN_cuDriverGetVersion_v2020)(int *), (*PFN_cuCtxGetDevice_v2000)(CUdevice *),
    (*PFN_cuDeviceGetAttribute_v2000)(int *, CUdevice_attribute, CUdevice),
    (*PFN_cuDeviceGetName_v2000)(char *, int, CUdevice),
    (*PFN_cuFuncGetAttribute_v2020)(int *, CUfunction_attribute, CUfunction),
    (*PFN_cuFuncGetName_v12030)(const char **, CUfunction),
    (*PFN_cuFuncGetParamInfo_v12040)(CUfunction, size_t, size_t *, size_t *),
    (*PFN_cuKernelGetFunction_v12000)(CUfunction *, CUkernel),
    (*PFN_cuOccupancyMaxActiveBlocksPerMultiprocessor_v6050)(int *, CUfunction, int, size_t),
    (*PFN_cuPointerGetAttributes_v7000)(unsigned, CUpointer_attribute *, void **, CUdeviceptr),
    (*PFN_cuLogsRegisterCallback_v12090)(void (*)(void *, CUlogLevel, char *, size_t), void *, void *),
    (*PFN_cuGraphGetNodes_v10000)(CUgraph, CUgraphNode *, size_t *),
    (*PFN_cuGraphNodeGetType_v10000)(CUgraphNode, CUgraphNodeType *),
    (*PFN_cuGraphNodeGetDependencies_v10000)(CUgraphNode, CUgraphNode *, size_t *),
    (*PFN_cuGraphNodeGetDependencies_v12030)(CUgraphNode, CUgraphNode *, CUgraphEdgeData *, size_t *),
    (*PFN_cuGraphKernelNodeGetParams_v10000)(CUgraphNode, CUDA_KERNEL_NODE_PARAMS_v1 *),
    (*PFN_cuGraphKernelNodeGetAttribute_v11000)(CUgraphNode, unsigned, CUlaunchAttributeValue *),
    (*PFN_cuGraphMemcpyNodeGetParams_v10000)(CUgraphNode, CUDA_MEMCPY3D *),
    (*PFN_cuGraphMemsetNodeGetParams_v10000)(CUgraphNode, CUDA_MEMSET_NODE_PARAMS *),
    (*PFN_cuGraphHostNodeGetParams_v10000)(CUgraphNode, CUDA_HOST_NODE_PARAMS *),
    (*PFN_cuGraphChildGraphNodeGetGraph_v10000)(CUgraphNode, CUgraph *),
    (*PFN_cuGraphMemAllocNodeGetParams_v11040)(CUgraphNode, CUDA_MEM_ALLOC_NODE_PARAMS *),
    (*PFN_cuGraphMemFreeNodeGetParams_v11040)(CUgraphNode, CUdeviceptr *);
#endif
