// What is recorded of the driver's calls on streams, events, kernels and memory.
#include "recorder.h"

uint64_t stream_of(const Call *call) {
  CUstream stream = NULL;
  int at = call->watched->stream_at;
  if (at != DEFAULT_STREAM) memcpy(&stream, (const char *)call->params + at - 1, sizeof stream);
  return stream_id(call, stream);
}

// The order of work matters only in a capture, and where a host function could be waited for.
static bool order_matters(const Call *call) { return call->code || captures > 0 || has_host_functions; }
static Stack site_if_needed(void) { return captures > 0 || host_functions_running ? STACK : NO_STACK; }

// Streams and events.

static void queued_on(const Call *call, uint64_t stream) {
  // In a repeat, the first work on the capture's own stream stands for all of it.
  if (captures && stream == self.repeated_capture && !call->code) {
    if (self.has_repeated_work) return;
    self.has_repeated_work = true;
  }
  if (order_matters(call))
    record(call, site_if_needed(), "{'queued':{'stream':#,'kind':$}}", stream, U(call->watched->node));
}

static void queued(const Call *call) { queued_on(call, stream_of(call)); }

static void copied_in_a_row(const Call *call) {
  PARAMS(cuMemcpyAsync);
  queued(call);
  trace_transfer(call, p->dst, p->src, p->ByteCount);
}

// The three sizes of element have their count in one place.
static void filled(const Call *call) {
  PARAMS(cuMemsetD32Async);
  queued(call);
  trace_transfer(call, p->dstDevice, 0, p->N * (strstr(call->name, "D32") ? 4 : strstr(call->name, "D16") ? 2 : 1));
}

// What it waits for is not followed, so the trace takes it to wait for everything.
static void may_have_waited(const Call *call) { trace_wait(call, "'unknown'", 0); }

static void queued_and_may_wait(const Call *call) {
  queued(call);
  may_have_waited(call);
}

static void stream_finished(const Call *call) { trace_wait(call, "{'stream':#}", stream_of(call)); }

static void copied(const Call *call) {
  PARAMS(cuMemcpyAsync);
  copied_in_a_row(call);
  if (!call->code && captures > 0) note_source_frame(p->src);
}

static void stream_made(const Call *call) {
  PARAMS(cuStreamCreate);
  if (call->code) return;
  record(call, NO_STACK, "{'stream_made':{'stream':#,'context':#,'blocking':?}}", U(*p->phStream),
         U(call->context), !(p->Flags & CU_STREAM_NON_BLOCKING));
}

static void stream_destroyed(const Call *call) {
  if (!call->code) record(call, NO_STACK, "{'stream_destroyed':{'stream':#}}", stream_of(call));
}

// A capture that has not begun yet may wait for it.
static void event_recorded_as(const Call *call, CUevent event, bool external) {
  static Rate rate;
  Stack stack = is_rare(&rate) ? STACK : site_if_needed();
  record(call, stack, "{'event_recorded':{'event':#,'stream':#,'external':?}}", U(event), stream_of(call), external);
}

static void event_recorded(const Call *call) {
  PARAMS(cuEventRecord);
  event_recorded_as(call, p->hEvent, false);
}

static void event_recorded_with_flags(const Call *call) {
  PARAMS(cuEventRecordWithFlags);
  event_recorded_as(call, p->hEvent, p->flags & CU_EVENT_RECORD_EXTERNAL);
}

static void event_destroyed(const Call *call) {
  PARAMS(cuEventQuery);
  if (!call->code) record(call, NO_STACK, "{'event_destroyed':{'event':#}}", U(p->hEvent));
}

static void event_awaited(const Call *call) {
  PARAMS(cuStreamWaitEvent);
  if (!traces_this_call() && !order_matters(call)) return;
  record(call, site_if_needed(), "{'event_awaited':{'event':#,'stream':#,'external':?}}", U(p->hEvent),
         stream_of(call), p->Flags & CU_EVENT_WAIT_EXTERNAL);
}

static void event_read(const Call *call) {
  PARAMS(cuEventQuery);
  if (call->code) record(call, STACK, "{'events_refused':{'events':[#]}}", U(p->hEvent));
  trace_wait(call, "{'event':#}", U(p->hEvent));
}

static void events_timed(const Call *call) {
  PARAMS(cuEventElapsedTime);
  if (call->code) record(call, STACK, "{'events_refused':{'events':[#,#]}}", U(p->hStart), U(p->hEnd));
}

void record_wait(const Call *call, Stack stack, const char *what, const char *pattern, uint64_t on) {
  Line line;
  begin_record(&line, call, stack);
  put(&line, "{$:", U(what));
  put(&line, pattern, on);
  put(&line, "}");
  end_line(&line);
}

void begin_wait(const Call *call, const char *pattern, uint64_t on) {
  if (!has_host_functions) return;
  record_wait(call, STACK, "wait_began", pattern, on);
  self.waiting = true;
  uint64_t runtime[2];
  if (holds_gil(runtime)) record(NULL, NO_STACK, "{'holds_gil':{'start':#,'end':#}}", runtime[0], runtime[1]);
}

static void wait_for_stream(const Call *call) { begin_wait(call, "{'stream':#}", stream_of(call)); }
static void wait_for_context(const Call *call) { begin_wait(call, "{'context':#}", U(call->context)); }

static void wait_for_event(const Call *call) {
  PARAMS(cuEventQuery);
  begin_wait(call, "{'event':#}", U(p->hEvent));
}

// Captures.

static void capture_began_in(const Call *call, CUstreamCaptureMode mode, CUgraph graph) {
  if (call->code) return;
  captures++;
  const char *name = mode == CU_STREAM_CAPTURE_MODE_GLOBAL    ? "global"
                     : mode == CU_STREAM_CAPTURE_MODE_RELAXED ? "relaxed"
                                                              : "thread_local";
  record(call, STACK, "{'capture_began':{'stream':#,'mode':$,'into':#}}", stream_of(call), U(name), U(graph));
  capture_begun_at(self.call_stack, stream_of(call));
  review_groups();
}

static void capture_began(const Call *call) {
  PARAMS(cuStreamBeginCapture_v2);
  capture_began_in(call, p->mode, NULL);
}

static void capture_into_graph_began(const Call *call) {
  PARAMS(cuStreamBeginCaptureToGraph);
  capture_began_in(call, p->mode, p->hGraph);
}

static void recapture_began(const Call *call) {
  PARAMS(cuStreamBeginRecaptureToGraph);
  capture_began_in(call, p->mode, p->hGraph);
}

static void capture_ended(const Call *call) {
  PARAMS(cuStreamEndCapture);
  int code = call->code;
  size_t nodes = 0;
  bool counted = !code && p->phGraph && !CALL(cuGraphGetNodes, *p->phGraph, NULL, &nodes);
  record(call, is_repeating && nodes ? NO_STACK : STACK, "{'capture_ended':{'stream':#,'empty':?}}", stream_of(call),
         counted && !nodes);
  // The next capture from this place may show the cause.
  if (code) forget_updates();
  if (!code || code == CUDA_ERROR_STREAM_CAPTURE_INVALIDATED || code == CUDA_ERROR_STREAM_CAPTURE_UNJOINED) captures--;
  if (is_repeating) review_groups();
}

// Kernels.

static void launched_on(const Call *call, const Launch *launch, uint64_t stream) {
  if (call->code) return record_refused_launch(call, launch, stream);
  queued_on(call, stream);
  if (captures) return;
  kernel_launched(call, launch);
  trace_kernel(call, launch, stream);
}

static void launched_as(const Call *call, bool cooperative) {
  PARAMS(cuLaunchKernel);
  Launch launch = LAUNCH(p->f, p);
  launch.cooperative = cooperative;
  // The parameters of a cooperative launch end before `extra`.
  launch.arguments = p->kernelParams, launch.extra = cooperative ? NULL : p->extra;
  launched_on(call, &launch, stream_of(call));
}

static void launched(const Call *call) { launched_as(call, false); }
static void launched_cooperatively(const Call *call) { launched_as(call, true); }

static void launched_with_attributes(const Call *call) {
  PARAMS(cuLaunchKernelEx);
  const CUlaunchConfig *config = p->config;
  if (!config) return;
  Launch launch = LAUNCH(p->f, config);
  launch.arguments = p->kernelParams, launch.extra = p->extra;
  for (unsigned at = 0; config->attrs && at < config->numAttrs; at++) {
    const CUlaunchAttribute *attribute = &config->attrs[at];
    if (attribute->id == CU_LAUNCH_ATTRIBUTE_COOPERATIVE) launch.cooperative = attribute->value.cooperative;
    if (attribute->id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION)
      memcpy(launch.cluster, &attribute->value.clusterDim, sizeof launch.cluster);
  }
  launched_on(call, &launch, stream_id(call, config->hStream));
}

// Memory.

atomic_bool has_freed;

static void after_a_free(void) {
  has_freed = true;
  launches_matter_again();
}

static void allocated_as(const Call *call, uint64_t address, size_t bytes, bool mapping) {
  record(call, STACK, "{'allocated':{'address':#,'bytes':#,'mapping':?}}", address, bytes, mapping);
  follow_frameworks(address, bytes);
}

static void allocated(const Call *call) {
  PARAMS(cuMemAlloc_v2);
  if (!call->code && p->dptr) allocated_as(call, *p->dptr, p->bytesize, false);
}

static void allocated_with_pitch(const Call *call) {
  PARAMS(cuMemAllocPitch_v2);
  if (!call->code) allocated_as(call, *p->dptr, *p->pPitch * p->Height, false);
}

static void mapped(const Call *call) {
  PARAMS(cuMemMap);
  if (!call->code) allocated_as(call, p->ptr, p->size, true);
}

static void allocated_in_order(const Call *call) {
  PARAMS(cuMemAllocAsync);
  queued(call);
  if (call->code) return;
  record(call, STACK, "{'allocated':{'address':#,'bytes':#,'stream':#}}", *p->dptr, p->bytesize, stream_of(call));
}

static void freed(const Call *call) {
  PARAMS(cuMemFree_v2);
  if (call->code || !p->dptr) return;
  record(call, STACK, "{'freed':{'address':#}}", p->dptr);
  may_have_waited(call);
  after_a_free();
}

static void unmapped(const Call *call) {
  PARAMS(cuMemMap);
  if (call->code) return;
  record(call, STACK, "{'freed':{'address':#,'bytes':#}}", p->ptr, p->size);
  after_a_free();
}

static void freed_in_order(const Call *call) {
  PARAMS(cuMemFree_v2);
  queued(call);
  if (call->code) return;
  record(call, STACK, "{'freed':{'address':#,'stream':#}}", p->dptr, stream_of(call));
  after_a_free();
}

// Host functions. The driver reads its arguments from the parameters that CUPTI shows.

static void wrap_queued(const Call *call) {
  PARAMS(cuLaunchHostFunc);
  // A stream callback is told apart by its first argument, which is its stream.
  bool callback = strstr(call->name, "Callback");
  uint64_t function = U(p->fn);
  p->fn = wrap(p->fn);
  // It may start before this call returns.
  record(call, STACK, "{'host_queued':{'stream':#,'function':#,'first':#,'watched':?}}", stream_of(call),
         function, callback ? U(p->hStream) : U(p->userData), U(p->fn) != function);
}

static void host_queued(const Call *call) {
  if (call->code) queued(call);
  may_have_waited(call);
}

#define WORK(name, offset, kind) ON_STREAM(name, offset, .after = queued, .node = kind)
#define COPY_OF_ROWS(name, offset) ON_STREAM(name, offset, .after = queued_and_may_wait, .node = "copy")
#define VALUE(name) {#name, queued_and_may_wait, AT(name, stream, 0), "memory_operation"}
#define BLOCKING(name, kind) {#name, queued_and_may_wait, DEFAULT_STREAM, kind}

const Watched STREAM_CALLS[] = {
    {"cuStreamCreate", stream_made},
    {"cuStreamCreateWithPriority", stream_made},
    ON_STREAM(cuStreamDestroy_v2, 0, .after = stream_destroyed),
    ON_STREAM(cuStreamSynchronize, 0, .after = stream_finished, .before = wait_for_stream, .waits = true),
    ON_STREAM(cuStreamQuery, 0, .after = stream_finished),
    {"cuCtxSynchronize", may_have_waited, .before = wait_for_context, .waits = true},
    {"cuCtxSynchronize_v2", may_have_waited, .before = wait_for_context, .waits = true},
    ON_STREAM(cuEventRecord, 8, .after = event_recorded),
    ON_STREAM(cuEventRecordWithFlags, 8, .after = event_recorded_with_flags),
    ON_STREAM(cuStreamWaitEvent, 0, .after = event_awaited),
    {"cuEventDestroy_v2", event_destroyed},
    {"cuEventQuery", event_read},
    {"cuEventSynchronize", event_read, .before = wait_for_event, .waits = true},
    {"cuEventElapsedTime", events_timed},
    {"cuEventElapsedTime_v2", events_timed},
    ON_STREAM(cuStreamBeginCapture_v2, 0, .after = capture_began),
    ON_STREAM(cuStreamBeginCaptureToGraph, 0, .after = capture_into_graph_began),
    NEWER_ON_STREAM(cuStreamBeginRecaptureToGraph, 0, .after = recapture_began),
    ON_STREAM(cuStreamEndCapture, 0, .after = capture_ended),

    ON_STREAM(cuLaunchKernel, 40, .after = launched, .node = "kernel"),
    ON_STREAM(cuLaunchCooperativeKernel, 40, .after = launched_cooperatively, .node = "kernel"),
    {"cuLaunchKernelEx", launched_with_attributes, .node = "kernel"},
    ON_STREAM(cuLaunchHostFunc, 0, .before = wrap_queued, .after = host_queued, .node = "host"),
    NEWER_ON_STREAM(cuLaunchHostFunc_v2, 0, .before = wrap_queued, .after = host_queued, .node = "host"),
    ON_STREAM(cuStreamAddCallback, 0, .before = wrap_queued, .after = host_queued, .node = "host"),
    {"cuModuleUnload", forget_kernels}, {"cuLibraryUnload", forget_kernels},
    {"cuCtxDestroy_v2", forget_kernels}, {"cuDevicePrimaryCtxReset_v2", forget_kernels},
    {"cuDevicePrimaryCtxRelease_v2", forget_kernels},
    ON_STREAM(cuMemcpyAsync, 24, .after = copied, .node = "copy"),
    ON_STREAM(cuMemcpyHtoDAsync_v2, 24, .after = copied, .node = "copy"),
    NEWER_ON_STREAM(cuMemcpyWithAttributesAsync, 32, .after = copied, .node = "copy"),
    NEWER_ON_STREAM(cuMemcpy3DWithAttributesAsync, 16, .after = queued, .node = "copy"),
    WORK(cuMemcpyBatchAsync, 64, "copy"), WORK(cuMemcpyBatchAsync_v2, 56, "copy"),
    WORK(cuMemcpy3DBatchAsync, 32, "copy"), WORK(cuMemcpy3DBatchAsync_v2, 24, "copy"),
    ON_STREAM(cuMemcpyDtoHAsync_v2, 24, .after = copied_in_a_row, .node = "copy"),
    ON_STREAM(cuMemcpyDtoDAsync_v2, 24, .after = copied_in_a_row, .node = "copy"),
    COPY_OF_ROWS(cuMemcpy2DAsync_v2, 8), COPY_OF_ROWS(cuMemcpy3DAsync_v2, 8),
    WORK(cuMemcpyPeerAsync, 40, "copy"), WORK(cuMemcpy3DPeerAsync, 8, "copy"),
    ON_STREAM(cuMemsetD8Async, 24, .after = filled, .node = "memset"),
    ON_STREAM(cuMemsetD16Async, 24, .after = filled, .node = "memset"),
    ON_STREAM(cuMemsetD32Async, 24, .after = filled, .node = "memset"),
    WORK(cuMemsetD2D8Async, 40, "memset"),
    WORK(cuMemsetD2D16Async, 40, "memset"), WORK(cuMemsetD2D32Async, 40, "memset"),
    VALUE(cuStreamWaitValue32_v2), VALUE(cuStreamWaitValue64_v2), VALUE(cuStreamWriteValue32_v2),
    VALUE(cuStreamWriteValue64_v2), VALUE(cuStreamBatchMemOp_v2),
    BLOCKING(cuMemcpy, "copy"), BLOCKING(cuMemcpyHtoD_v2, "copy"), BLOCKING(cuMemcpyDtoH_v2, "copy"),
    BLOCKING(cuMemcpyDtoD_v2, "copy"), BLOCKING(cuMemcpy2D_v2, "copy"), BLOCKING(cuMemcpy2DUnaligned_v2, "copy"),
    BLOCKING(cuMemcpy3D_v2, "copy"), BLOCKING(cuMemsetD8_v2, "memset"), BLOCKING(cuMemsetD16_v2, "memset"),
    BLOCKING(cuMemsetD32_v2, "memset"), BLOCKING(cuMemsetD2D8_v2, "memset"),

    // Calls that share a handler begin with parameters of the same types.
    {"cuMemAlloc_v2", allocated}, {"cuMemAllocManaged", allocated},
    {"cuMemAllocHost_v2", allocated}, {"cuMemHostAlloc", allocated},
    {"cuMemMap", mapped}, {"cuMemHostRegister_v2", mapped},
    {"cuMemFree_v2", freed}, {"cuMemFreeHost", freed}, {"cuMemHostUnregister", freed},
    {"cuMemAllocPitch_v2", allocated_with_pitch},
    {"cuMemUnmap", unmapped},
    ON_STREAM(cuMemAllocAsync, 16, .after = allocated_in_order, .node = "allocation"),
    ON_STREAM(cuMemAllocFromPoolAsync, 24, .after = allocated_in_order, .node = "allocation"),
    ON_STREAM(cuMemFreeAsync, 8, .after = freed_in_order, .node = "free"),
    {NULL},
};
