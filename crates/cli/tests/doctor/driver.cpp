// A stand-in for the driver and CUPTI in one library, which programs of the driver API can run on.
//
// It keeps streams, captures and graphs, and calls the subscriber as CUPTI does. It runs host
// functions and no kernels, but a kernel whose PTX traps makes every later wait fail. In its activity
// records each launch of a graph is one memset that takes a microsecond.
#include <cuda.h>
#include <cupti.h>
#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstring>
#include <fstream>
#include <map>
#include <mutex>
#include <sstream>
#include <string>
#include <thread>
#include <vector>

#undef cuGraphKernelNodeGetParams

static const std::vector<std::string> NAMES = {"",
    "cuCtxSynchronize", "cuEventRecord", "cuGraphAddKernelNode_v2", "cuGraphDestroy", "cuGraphExecDestroy",
    "cuGraphExecUpdate_v2", "cuGraphInstantiateWithFlags", "cuGraphLaunch", "cuGraphOfALaterVersion",
    "cuLaunchHostFunc", "cuLaunchHostFunc_v2", "cuLaunchKernel", "cuLaunchKernelEx", "cuMemAllocAsync",
    "cuMemAllocHost_v2", "cuMemAlloc_v2", "cuMemFreeAsync", "cuMemFree_v2", "cuMemcpyDtoDAsync_v2",
    "cuMemcpyHtoDAsync_v2", "cuMemsetD32Async", "cuMemsetD32_v2", "cuStreamBeginCapture_v2", "cuStreamCreate",
    "cuStreamEndCapture", "cuStreamSynchronize", "cuStreamWaitEvent"};
static const CUcontext CONTEXT = (CUcontext)0x1000;
static const CUdeviceptr DEVICE_MEMORY = 1ull << 40;
static CUpti_CallbackFunc subscriber;
static std::atomic<bool> enabled[64], enabled_resources[CUPTI_CBID_RESOURCE_SIZE];
static std::atomic<uint32_t> correlations;

// Tells the subscriber of the entry to a call, and at the end of its scope of the exit.
struct Trace {
  size_t id;
  CUresult result = CUDA_SUCCESS;
  CUpti_CallbackData data = {};

  Trace(size_t id, void* params) : id(id) {
    data = {CUPTI_API_ENTER, NAMES.at(id).c_str(), params, &result, nullptr, CONTEXT};
    data.correlationId = ++correlations;
    tell();
  }
  ~Trace() {
    data.callbackSite = CUPTI_API_EXIT;
    tell();
  }
  void tell() {
    if (enabled[id]) subscriber(nullptr, CUPTI_CB_DOMAIN_DRIVER_API, id, &data);
  }
};
#define TRACE_AS(name, type, ...)                                                     \
  static size_t id = std::find(NAMES.begin(), NAMES.end(), name) - NAMES.begin();     \
  type p = {__VA_ARGS__};                                                             \
  Trace trace(id, &p)
#define TRACE(name, ...) TRACE_AS(#name, name##_params, __VA_ARGS__)

struct CUfunc_st {
  std::string name;
  std::vector<size_t> sizes;
  bool traps, clustered;
};

struct CUgraphNode_st {
  CUgraphNodeType type;
  std::vector<CUgraphNode> after;
  CUDA_KERNEL_NODE_PARAMS_v1 kernel;
  std::vector<std::string> arguments;
  std::vector<void*> pointers;
  CUlaunchAttributeValue cluster;
  CUDA_MEMCPY3D copy;
  CUdeviceptr address;
  size_t bytes;
};

struct CUgraph_st {
  std::vector<CUgraphNode> nodes;
  bool open, broken;
};

struct CUgraphExec_st {
  bool traps;
};

// Where a stream or an event is in a capture.
struct Position {
  CUgraph graph;
  std::vector<CUgraphNode> after;
};
struct CUevent_st : Position {};
struct CUstream_st : Position {
  std::atomic<int> host_functions;
};

static std::map<std::string, CUfunc_st> functions;
static std::map<CUdeviceptr, size_t> pinned;
static std::atomic<CUdeviceptr> next_address = DEVICE_MEMORY;
// A fault shows at the next wait, and from then on.
static std::atomic<CUresult> fault, shown_fault;

static bool is_captured(CUstream stream) { return stream && stream->graph && stream->graph->open; }
static CUdeviceptr allocate(size_t bytes) { return next_address.fetch_add((bytes + 511) / 512 * 512); }

static void tell_of_node(CUpti_CallbackId id, CUgraphNode node) {
  CUpti_GraphData graph = {};
  CUpti_ResourceData resource = {};
  graph.node = node;
  resource.resourceDescriptor = &graph;
  if (enabled_resources[id]) subscriber(nullptr, CUPTI_CB_DOMAIN_RESOURCE, id, &resource);
}

static CUgraphNode add(CUgraph graph, const CUgraphNode_st& work) {
  CUgraphNode node = graph->nodes.emplace_back(new CUgraphNode_st(work));
  for (std::string& argument : node->arguments) node->pointers.push_back(argument.data());
  node->kernel.kernelParams = node->pointers.data();
  tell_of_node(CUPTI_CBID_RESOURCE_GRAPHNODE_CREATED, node);
  return node;
}

static CUresult queue(CUstream stream, CUgraphNode_st work) {
  if (is_captured(stream)) {
    if (stream->graph->broken) return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
    work.after = stream->after;
    stream->after = {add(stream->graph, work)};
  } else if (work.kernel.func && work.kernel.func->traps) {
    fault = CUDA_ERROR_LAUNCH_FAILED;
  }
  return CUDA_SUCCESS;
}

template <class Shape>
static CUgraphNode_st kernel_node(CUfunction function, const Shape& shape, void** arguments) {
  CUgraphNode_st node = {CU_GRAPH_NODE_TYPE_KERNEL};
  node.kernel = {function, shape.gridDimX, shape.gridDimY, shape.gridDimZ, shape.blockDimX, shape.blockDimY,
                 shape.blockDimZ, shape.sharedMemBytes};
  for (size_t size : function->sizes) node.arguments.emplace_back((char*)*arguments++, size);
  return node;
}

static CUgraphNode_st memory_node(CUgraphNodeType type, CUdeviceptr address, size_t bytes) {
  CUgraphNode_st node = {type};
  node.address = address, node.bytes = bytes;
  return node;
}

static CUgraphNode_st copy_node(CUdeviceptr to, CUmemorytype type, CUdeviceptr from, size_t bytes) {
  CUgraphNode_st node = {CU_GRAPH_NODE_TYPE_MEMCPY};
  node.copy.srcMemoryType = type, node.copy.srcHost = (void*)from, node.copy.srcDevice = from;
  node.copy.dstMemoryType = CU_MEMORYTYPE_DEVICE, node.copy.dstDevice = to;
  node.copy.WidthInBytes = bytes, node.copy.Height = node.copy.Depth = 1;
  return node;
}

static CUresult start_host_function(const cuLaunchHostFunc_params& p) {
  p.hStream->host_functions++;
  std::thread([p] {
    p.fn(p.userData);
    p.hStream->host_functions--;
  }).detach();
  return CUDA_SUCCESS;
}

static CUresult list(const std::vector<CUgraphNode>& all, CUgraphNode* nodes, size_t* count) {
  if (nodes) std::copy(all.begin(), all.end(), nodes);
  *count = all.size();
  return CUDA_SUCCESS;
}

template <class T, class Value>
static CUresult give(T* out, const Value& value) {
  *out = value;
  return CUDA_SUCCESS;
}

extern "C" {

CUptiResult cuptiSubscribe(CUpti_SubscriberHandle*, CUpti_CallbackFunc callback, void*) {
  subscriber = callback;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiEnableCallback(uint32_t on, CUpti_SubscriberHandle, CUpti_CallbackDomain domain, CUpti_CallbackId id) {
  if (domain == CUPTI_CB_DOMAIN_DRIVER_API) enabled[id] = on;
  if (domain == CUPTI_CB_DOMAIN_RESOURCE) enabled_resources[id] = on;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiGetCallbackName(CUpti_CallbackDomain domain, uint32_t id, const char** name) {
  if (domain != CUPTI_CB_DOMAIN_DRIVER_API || id >= NAMES.size()) return CUPTI_ERROR_INVALID_PARAMETER;
  *name = NAMES[id].c_str();
  return CUPTI_SUCCESS;
}

static CUpti_BuffersCallbackRequestFunc give_buffer;
static CUpti_BuffersCallbackCompleteFunc take_buffer;
static std::vector<CUpti_ActivityMemset4>& activities = *new std::vector<CUpti_ActivityMemset4>;
static std::mutex activities_lock;

CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc give, CUpti_BuffersCallbackCompleteFunc take) {
  give_buffer = give, take_buffer = take;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityEnable(CUpti_ActivityKind) { return CUPTI_SUCCESS; }
CUptiResult cuptiActivitySetAttribute(CUpti_ActivityAttribute, size_t*, void*) { return CUPTI_SUCCESS; }
CUptiResult cuptiActivityGetNumDroppedRecords(CUcontext, uint32_t, size_t*) { return CUPTI_SUCCESS; }

CUptiResult cuptiGetTimestamp(uint64_t* time) {
  *time = std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityFlushAll(uint32_t) {
  std::lock_guard<std::mutex> held(activities_lock);
  for (size_t done = 0, count, bytes, most; done < activities.size(); done += count) {
    uint8_t* buffer;
    give_buffer(&buffer, &bytes, &most);
    count = std::min(activities.size() - done, bytes / sizeof activities[0]);
    memcpy(buffer, &activities[done], count * sizeof activities[0]);
    take_buffer(nullptr, 0, buffer, bytes, count * sizeof activities[0]);
  }
  activities.clear();
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNextRecord(uint8_t* buffer, size_t bytes, CUpti_Activity** record) {
  *record = (CUpti_Activity*)(*record ? (uint8_t*)*record + sizeof activities[0] : buffer);
  return (uint8_t*)*record < buffer + bytes ? CUPTI_SUCCESS : CUPTI_ERROR_MAX_LIMIT_REACHED;
}

// Calls that the subscriber does not hear of.

CUresult cuInit(unsigned) {
  const char* path = getenv("CUDA_INJECTION64_PATH");
  if (path) ((int (*)())dlsym(dlopen(path, RTLD_NOW), "InitializeInjection"))();
  return CUDA_SUCCESS;
}

CUresult cuModuleLoad(CUmodule*, const char* path) {
  std::ifstream ptx(path);
  CUfunction function = nullptr;
  for (std::string line; getline(ptx, line);) {
    auto after = [&](const char* text) { return strstr(line.c_str(), text) ? strstr(line.c_str(), text) + strlen(text) : nullptr; };
    if (const char* entry = after(".entry ")) {
      std::string name(entry, strcspn(entry, "("));
      function = &(functions[name] = {name});
    }
    if (const char* type = after("\t.param .")) function->sizes.push_back(after("[") ? atoi(after("[")) : atoi(type + 1) / 8);
    if (after("trap;")) function->traps = true;
    if (after(".reqnctapercluster")) function->clustered = true;
  }
  return function ? CUDA_SUCCESS : CUDA_ERROR_FILE_NOT_FOUND;
}

CUresult cuDriverGetVersion(int* version) { return give(version, 13000); }
CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice) { return give(context, CONTEXT); }
CUresult cuCtxSetCurrent(CUcontext) { return CUDA_SUCCESS; }
CUresult cuModuleGetFunction(CUfunction* function, CUmodule, const char* name) { return give(function, &functions.at(name)); }
CUresult cuEventCreate(CUevent* event, unsigned) { return give(event, new CUevent_st()); }
CUresult cuGraphCreate(CUgraph* graph, unsigned) { return give(graph, new CUgraph_st()); }
CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode* nodes, size_t* count) { return list(graph->nodes, nodes, count); }
CUresult cuGraphNodeGetType(CUgraphNode node, CUgraphNodeType* type) { return give(type, node->type); }
CUresult cuGraphKernelNodeGetParams(CUgraphNode node, CUDA_KERNEL_NODE_PARAMS_v1* params) { return give(params, node->kernel); }
CUresult cuGraphMemcpyNodeGetParams(CUgraphNode node, CUDA_MEMCPY3D* params) { return give(params, node->copy); }
CUresult cuGraphMemFreeNodeGetParams(CUgraphNode node, CUdeviceptr* address) { return give(address, node->address); }

CUresult cuGraphMemsetNodeGetParams(CUgraphNode node, CUDA_MEMSET_NODE_PARAMS* params) {
  return give(params, CUDA_MEMSET_NODE_PARAMS{node->address, 0, 0, 1, node->bytes, 1});
}

CUresult cuGraphMemAllocNodeGetParams(CUgraphNode node, CUDA_MEM_ALLOC_NODE_PARAMS* params) {
  params->bytesize = node->bytes;
  return give(&params->dptr, node->address);
}

CUresult cuGraphNodeGetDependencies(CUgraphNode node, CUgraphNode* nodes, CUgraphEdgeData*, size_t* count) {
  return list(node->after, nodes, count);
}

CUresult cuGraphKernelNodeGetAttribute(CUgraphNode node, CUkernelNodeAttrID id, CUkernelNodeAttrValue* value) {
  return give(value, id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION ? node->cluster : CUlaunchAttributeValue{});
}

CUresult cuFuncGetName(const char** name, CUfunction function) {
  return shown_fault ? shown_fault.load() : give(name, function->name.c_str());
}

CUresult cuFuncGetAttribute(int* value, CUfunction_attribute attribute, CUfunction function) {
  if (attribute == CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH) return give(value, function->clustered ? 2 : 0);
  return give(value, attribute == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK ? 1024 : 0);
}

CUresult cuFuncGetParamInfo(CUfunction function, size_t at, size_t*, size_t* size) {
  return at < function->sizes.size() ? give(size, function->sizes[at]) : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuPointerGetAttributes(unsigned, CUpointer_attribute*, void** out, CUdeviceptr address) {
  unsigned device = address >= DEVICE_MEMORY && address < next_address ? CU_MEMORYTYPE_DEVICE : 0;
  return give((unsigned*)*out, pinned.count(address) ? unsigned(CU_MEMORYTYPE_HOST) : device);
}

// Streams, events and captures.

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
  TRACE(cuStreamCreate, stream, flags);
  return give(stream, new CUstream_st());
}

CUresult cuStreamSynchronize(CUstream stream) {
  TRACE(cuStreamSynchronize, stream);
  while (stream->host_functions) usleep(1000);
  return trace.result = shown_fault = fault.load();
}

CUresult cuCtxSynchronize() {
  TRACE_AS("cuCtxSynchronize", int, 0);
  return trace.result = shown_fault = fault.load();
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  TRACE(cuEventRecord, event, stream);
  return give<Position>(event, is_captured(stream) ? Position(*stream) : Position());
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
  TRACE(cuStreamWaitEvent, stream, event, flags);
  if (event->graph && !event->graph->open) return trace.result = CUDA_ERROR_INVALID_VALUE;
  if (!event->graph && is_captured(stream)) {
    stream->graph->broken = true;
    return trace.result = CUDA_ERROR_STREAM_CAPTURE_ISOLATION;
  }
  if (!is_captured(stream)) return give<Position>(stream, *event);
  stream->after.insert(stream->after.end(), event->after.begin(), event->after.end());
  return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
  TRACE(cuStreamBeginCapture_v2, stream, mode);
  return give<Position>(stream, Position{new CUgraph_st{{}, true}});
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  TRACE(cuStreamEndCapture, stream, graph);
  *graph = stream->graph;
  (*graph)->open = false;
  return trace.result = (*graph)->broken ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_SUCCESS;
}

// Work.

CUresult cuLaunchKernel(CUfunction function, unsigned x, unsigned y, unsigned z, unsigned width, unsigned height,
                        unsigned depth, unsigned shared_bytes, CUstream stream, void** arguments, void** extra) {
  TRACE(cuLaunchKernel, function, x, y, z, width, height, depth, shared_bytes, stream, arguments, extra);
  return trace.result = queue(stream, kernel_node(function, p, arguments));
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction function, void** arguments, void** extra) {
  TRACE(cuLaunchKernelEx, config, function, arguments, extra);
  CUgraphNode_st node = kernel_node(function, *config, arguments);
  if (config->numAttrs) node.cluster = config->attrs->value;
  return trace.result = queue(config->hStream, node);
}

CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void* data) {
  TRACE(cuLaunchHostFunc, stream, function, data);
  return start_host_function(p);
}

CUresult cuLaunchHostFunc_v2(CUstream stream, CUhostFn function, void* data, unsigned) {
  TRACE_AS("cuLaunchHostFunc_v2", cuLaunchHostFunc_params, stream, function, data);
  return start_host_function(p);
}

CUresult cuMemsetD32(CUdeviceptr to, unsigned value, size_t count) {
  TRACE(cuMemsetD32_v2, to, value, count);
  return CUDA_SUCCESS;
}

CUresult cuMemsetD32Async(CUdeviceptr to, unsigned value, size_t count, CUstream stream) {
  TRACE(cuMemsetD32Async, to, value, count, stream);
  return trace.result = queue(stream, memory_node(CU_GRAPH_NODE_TYPE_MEMSET, to, 4 * count));
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t bytes, CUstream stream) {
  TRACE(cuMemcpyHtoDAsync_v2, to, from, bytes, stream);
  return trace.result = queue(stream, copy_node(to, CU_MEMORYTYPE_HOST, (CUdeviceptr)from, bytes));
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  TRACE(cuMemcpyDtoDAsync_v2, to, from, bytes, stream);
  return trace.result = queue(stream, copy_node(to, CU_MEMORYTYPE_DEVICE, from, bytes));
}

// Memory.

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  TRACE(cuMemAlloc_v2, address, bytes);
  return give(address, allocate(bytes));
}

CUresult cuMemAllocHost(void** address, size_t bytes) {
  TRACE(cuMemAllocHost_v2, address, bytes);
  *address = malloc(bytes);
  return give(&pinned[(CUdeviceptr)*address], bytes);
}

CUresult cuMemFree(CUdeviceptr address) {
  TRACE(cuMemFree_v2, address);
  return CUDA_SUCCESS;
}

// As in the driver, a capture gives out again what the stream has just freed.
CUresult cuMemAllocAsync(CUdeviceptr* address, size_t bytes, CUstream stream) {
  TRACE(cuMemAllocAsync, address, bytes, stream);
  CUgraphNode last = is_captured(stream) && stream->after.size() ? stream->after[0] : nullptr;
  *address = last && last->type == CU_GRAPH_NODE_TYPE_MEM_FREE ? last->address : allocate(bytes);
  return trace.result = queue(stream, memory_node(CU_GRAPH_NODE_TYPE_MEM_ALLOC, *address, bytes));
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
  TRACE(cuMemFreeAsync, address, stream);
  return trace.result = queue(stream, memory_node(CU_GRAPH_NODE_TYPE_MEM_FREE, address, 0));
}

// Graphs.

CUresult cuGraphAddKernelNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* after, size_t count,
                              const CUDA_KERNEL_NODE_PARAMS* params) {
  TRACE(cuGraphAddKernelNode_v2, node, graph, after, count, params);
  CUgraphNode_st work = kernel_node(params->func, *params, params->kernelParams);
  work.after.assign(after, after + count);
  return give(node, add(graph, work));
}

CUresult cuGraphDestroy(CUgraph graph) {
  TRACE(cuGraphDestroy, graph);
  for (CUgraphNode node : graph->nodes) tell_of_node(CUPTI_CBID_RESOURCE_GRAPHNODE_DESTROY_STARTING, node), delete node;
  return give(&graph->nodes, std::vector<CUgraphNode>());
}

CUresult cuGraphInstantiate(CUgraphExec* exec, CUgraph graph, unsigned long long flags) {
  TRACE(cuGraphInstantiateWithFlags, exec, graph, flags);
  auto traps = [](CUgraphNode node) { return node->kernel.func && node->kernel.func->traps; };
  return give(exec, new CUgraphExec_st{std::any_of(graph->nodes.begin(), graph->nodes.end(), traps)});
}

CUresult cuGraphExecUpdate(CUgraphExec exec, CUgraph graph, CUgraphExecUpdateResultInfo* info) {
  TRACE(cuGraphExecUpdate_v2, exec, graph, info);
  return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec exec, CUstream stream) {
  TRACE(cuGraphLaunch, exec, stream);
  if (exec->traps) fault = CUDA_ERROR_LAUNCH_FAILED;
  if (!give_buffer) return CUDA_SUCCESS;
  uint64_t now;
  cuptiGetTimestamp(&now);
  CUpti_ActivityMemset4 activity = {CUPTI_ACTIVITY_KIND_MEMSET, 0, 4, now, now + 1000};
  activity.correlationId = trace.data.correlationId;
  std::lock_guard<std::mutex> held(activities_lock);
  activities.push_back(activity);
  return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec exec) {
  TRACE(cuGraphExecDestroy, exec);
  delete exec;
  return CUDA_SUCCESS;
}

CUresult cuGraphOfALaterVersion() {
  TRACE_AS("cuGraphOfALaterVersion", int, 0);
  return CUDA_SUCCESS;
}
}
