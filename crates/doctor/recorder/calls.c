// Takes CUPTI's callbacks, and keeps track of the call that each thread is in.
//
// Calls are recorded at the level of the driver, where every runtime and library ends up. They
// bear the name of the runtime's call when they are part of one.
#include "recorder.h"

#include <errno.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

_Thread_local Thread self;

static struct {
  const Watched *watched;
  bool per_thread, trivial, unknown, builds_graph;
  atomic_bool was_called;
  Group group;
} known[2][CALL_IDS];

// In any version.
static bool is_one_of(const char *name, const char *list) {
  char word[128];
  snprintf(word, sizeof word, " %.*s ", (int)strcspn(name, "_"), name);
  return strstr(list, word);
}

const Watched *find_watched(const char *name) {
  const char *suffix = strstr(name, "_pt");
  size_t length = suffix ? (size_t)(suffix - name) : strlen(name);
  const Watched *tables[] = {STREAM_CALLS, GRAPH_CALLS};
  for (size_t at = 0; at < COUNT(tables); at++)
    for (const Watched *watched = tables[at]; watched->name; watched++)
      if (!strncmp(watched->name, name, length) && !watched->name[length]) return watched;
  return NULL;
}

bool is_unknown(const char *name) {
  // These only read, or change a graph, which is read whole when it is instantiated, or change a
  // part of an executable that no rule looks at.
  const char *HARMLESS =
      " cuGraphCreate cuGraphDestroy cuGraphDestroyNode cuGraphUpload cuGraphDebugDotPrint cuGraphAddEmptyNode"
      " cuGraphAddMemsetNode cuGraphAddDependencies cuGraphRemoveDependencies cuGraphNodeFindInClone"
      " cuGraphConditionalHandleCreate cuGraphRetainUserObject cuGraphReleaseUserObject"
      " cuGraphKernelNodeSetParams cuGraphKernelNodeSetAttribute cuGraphKernelNodeCopyAttributes"
      " cuGraphMemcpyNodeSetParams cuGraphMemsetNodeSetParams cuGraphBatchMemOpNodeSetParams"
      " cuGraphEventRecordNodeSetEvent cuGraphEventWaitNodeSetEvent"
      " cuGraphExternalSemaphoresSignalNodeSetParams cuGraphExternalSemaphoresWaitNodeSetParams"
      " cuGraphExecBatchMemOpNodeSetParams cuGraphExecEventRecordNodeSetEvent cuGraphExecEventWaitNodeSetEvent"
      " cuGraphExecExternalSemaphoresSignalNodeSetParams cuGraphExecExternalSemaphoresWaitNodeSetParams"
      " cuDeviceGraphMemTrim cuDeviceSetGraphMemAttribute"
      " cuStreamUpdateCaptureDependencies cuThreadExchangeStreamCaptureMode ";
  bool about_graphs = (strstr(name, "Graph") && !strstr(name, "Graphics")) || strstr(name, "Capture") ||
                      strstr(name, "HostFunc");
  return about_graphs && !strstr(name, "Get") && !is_one_of(name, HARMLESS) && !find_watched(name);
}

Group learn_call(CUpti_CallbackDomain domain, uint32_t id, const char *name) {
  const char *TRIVIAL =
      " cuCtxGetCurrent cuCtxSetCurrent cuCtxPushCurrent cuCtxPopCurrent cuCtxGetDevice"
      " cuDevicePrimaryCtxGetState cuKernelGetName cuStreamIsCapturing cuStreamGetCaptureInfo"
      " cudaGetDevice cudaGetLastError cudaPeekAtLastError cudaStreamIsCapturing"
      " cudaStreamGetCaptureInfo cudaGetErrorString cudaGetErrorName cudaCreateChannelDesc ";
  bool is_driver = domain == CUPTI_CB_DOMAIN_DRIVER_API;
  __typeof__(&known[0][0]) kind = &known[is_driver][id];
  kind->watched = is_driver ? find_watched(name) : NULL;
  kind->unknown = is_driver && is_unknown(name);
  kind->per_thread = strstr(name, "_pt");
  kind->trivial = is_one_of(name, TRIVIAL);
  kind->builds_graph = !strncmp(name, "cuGraphAdd", 10) || !strcmp(name, "cuGraphClone");
  bool launches = strstr(name, "LaunchKernel") || strstr(name, "cudaGetKernel");
  Group group = kind->trivial ? QUERIES : !launches ? ALWAYS : is_driver ? DRIVER_LAUNCHES : RUNTIME_LAUNCHES;
  return kind->group = is_one_of(name, " cuGraphLaunch cudaGraphLaunch ") ? GRAPH_LAUNCHES : group;
}

bool was_called(uint32_t driver_call) { return known[true][driver_call].was_called; }

uint64_t thread_id(void) { return self.id ? self.id : (self.id = syscall(SYS_gettid)); }

// Handles are aligned, which leaves room for the default streams of each context and thread.
uint64_t stream_id(const Call *call, CUstream stream) {
  if (stream == CU_STREAM_PER_THREAD || (!stream && call->per_thread)) return thread_id() << 3 | 2;
  return !stream || stream == CU_STREAM_LEGACY ? U(call->context) | 1 : U(stream);
}

bool is_rare(Rate *rate) {
  uint64_t second = now() / 1000000000;
  if (atomic_exchange(&rate->second, second) != second) rate->count = 0;
  return rate->count++ < 1000;
}

static uint64_t stack_of_call(void) {
  if (!self.in_driver_call || !self.call_stack) self.call_stack = stack_id();
  return self.call_stack;
}

void begin_record(Line *line, const Call *call, Stack stack) {
  bool failed = call && call->code;
  uint64_t id = stack == STACK || failed ? stack_of_call() : 0;
  begin_line(line);
  put(line, "'thread':#,", thread_id());
  if (id) put(line, "'call':$,'stack':#,", U(self.runtime_call ? self.runtime_call : call->name), id);
  if (failed) put(line, "'code':#,'log':$,", call->code, U(self.log));
  self.failure_recorded |= failed;
  put(line, "'what':");
}

void record_unnamed_call(void) {
  if (!self.unnamed_call) return;
  Line line;
  begin_line(&line);
  put(&line, "'thread':#,'stack':#,'what':'called_in_host_function'", thread_id(), self.unnamed_call);
  end_line(&line);
  self.unnamed_call = 0;
}

// In a host function CUPTI hears nothing of the driver's calls. The driver's log does, and ends
// most of them with a line that has the name.
static void on_log_in_host_function(const char *message) {
  char name[128];
  if (sscanf(message, "Returning %*d %*s from %127s", name) == 1) {
    self.unnamed_call = 0;
    record(&(Call){.name = name}, STACK, "'called_in_host_function'");
  } else if (!self.unnamed_call) {
    self.unnamed_call = stack_id();
  }
}

static void on_log(void *unused, CUlogLevel level, char *message, size_t length) {
  (void)unused, (void)level;
  if (self.busy || !recording) return;
  size_t used = strlen(self.log);
  if (self.in_host_function && !self.runtime_call)
    on_log_in_host_function(message);
  else if (strncmp(message, "Returning ", 10))
    snprintf(self.log + used, sizeof self.log - used, "%.*s\n", (int)length, message);
}

void on_resource(CUpti_CallbackId id, const CUpti_ResourceData *resource) {
  const CUpti_GraphData *data = resource->resourceDescriptor;
  // An executable is made of copies of the nodes, which no program sees.
  if (!self.makes_nodes) return;
  if (id == CUPTI_CBID_RESOURCE_GRAPHNODE_DESTROY_STARTING) forget_bodies(data->node);
  if (self.repeated_capture && id != CUPTI_CBID_RESOURCE_GRAPHNODE_CLONED && strncmp(self.driver_call, "cuGraphAdd", 10)) return;
  if (id == CUPTI_CBID_RESOURCE_GRAPHNODE_CREATED) {
    Call call = {.name = self.driver_call};
    if (!captures) self.launches_to_record = 64;
    record(&call, STACK, "{'node_made':{'node':#}}", U(data->node));
  } else if (id == CUPTI_CBID_RESOURCE_GRAPHNODE_CLONED) {
    record(NULL, NO_STACK, "{'node_cloned':{'node':#,'original':#}}", U(data->node), U(data->originalNode));
  } else {
    record(NULL, NO_STACK, "{'node_destroyed':{'node':#}}", U(data->node));
  }
}

static void on_runtime_call(Call *call, bool entering, bool trivial) {
  if (entering) {
    self.runtime_call = call->name;
    self.failure_recorded = self.in_driver_call = false;
    // CUPTI's own calls have just been refused.
    self.unnamed_call = 0;
    if (self.in_host_function) record(call, STACK, "'called_in_host_function'");
    return;
  }
  // The runtime refuses some calls without asking the driver.
  if (call->code && !trivial && !self.failure_recorded) {
    *self.log = 0;
    record(call, STACK, "{'failed':{}}");
  }
  self.runtime_call = NULL;
}

static void end_wait(const Call *call) {
  Line line;
  begin_record(&line, NULL, NO_STACK);
  put(&line, "{'wait_ended':{'done':?", !call->code);
  if (host_functions_running && call->watched && call->watched->waits) {
    put(&line, ",'host':");
    put(&line, host_function_activity(), thread_id());
  }
  put(&line, "}}");
  end_line(&line);
  self.waiting = false;
}

static void on_driver_call(Call *call, bool entering, bool trivial) {
  const Watched *watched = call->watched;
  if (entering) {
    *self.log = 0;
    self.driver_call = call->name;
    self.makes_nodes = self.in_driver_call = true;
    self.call_stack = 0;
    if (self.in_host_function && !self.runtime_call) record(call, STACK, "'called_in_host_function'");
    if (watched && watched->before) watched->before(call);
    // Nearly any call may have to wait for the device: to load a kernel, to free, to copy.
    if (host_functions_running && !self.waiting && !trivial) begin_wait(call, "'unknown'", 0);
    return;
  }
  if (self.waiting) end_wait(call);
  bool earlier = self.failure_recorded;
  self.failure_recorded = false;
  if (watched && watched->after) watched->after(call);
  if (call->code && !self.failure_recorded) {
    if (watched && watched->stream_at)
      record(call, STACK, "{'failed':{'stream':#}}", stream_of(call));
    else if (!trivial || call->code >= CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED)
      record(call, STACK, "{'failed':{}}");
  }
  self.failure_recorded |= earlier;
  self.in_driver_call = false;
}

void on_callback(void *unused, CUpti_CallbackDomain domain, CUpti_CallbackId id, const void *data) {
  static atomic_bool hears_the_log;
  (void)unused;
  if (self.busy || !recording || id >= CALL_IDS) return;
  int saved_errno = errno;
  self.busy = true;
  if (domain == CUPTI_CB_DOMAIN_RESOURCE) {
    (is_profiling ? on_profiled_node : on_resource)(id, data);
  } else if (is_profiling) {
    on_profiled_call(id, data);
  } else {
    const CUpti_CallbackData *api = data;
    bool is_driver = domain == CUPTI_CB_DOMAIN_DRIVER_API, entering = api->callbackSite == CUPTI_API_ENTER;
    __typeof__(&known[0][0]) kind = &known[is_driver][id];
    Call call = {api->functionName, api->functionParams, api->context, 0, kind->per_thread, kind->watched};
    // The few calls that return something other than a code are all trivial.
    if (!entering && api->functionReturnValue && (is_driver || !kind->trivial))
      call.code = *(const int *)api->functionReturnValue;
    if (call.code == CUDA_ERROR_NOT_READY || call.code < 0) call.code = 0;
    if (!hears_the_log && api->context && !entering && !atomic_exchange(&hears_the_log, true))
      CALL(cuLogsRegisterCallback, on_log, NULL, NULL);
    if (kind->unknown && entering) record(NULL, NO_STACK, "{'unknown_call':{'name':$}}", U(call.name));
    if (call.code >= CUDA_ERROR_ILLEGAL_ADDRESS && call.code <= CUDA_ERROR_LAUNCH_FAILED) record_last_launch();
    if (!kind->was_called) kind->was_called = true;
    if (kind->builds_graph && entering) stop_repeating();
    if (kind->group != ALWAYS && entering) group_entered(kind->group);
    (is_driver ? on_driver_call : on_runtime_call)(&call, entering, kind->trivial);
    if (kind->group != ALWAYS && !entering && !self.runtime_call) group_left(kind->group);
  }
  self.busy = false;
  errno = saved_errno;
}
