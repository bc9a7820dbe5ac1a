// The recorder: the part of the doctor and of the profiler that runs inside the watched program.
//
// It judges nothing. It writes one line of JSON for each call that matters, as `record.rs` reads
// them, and stays out of the way of the others.
#pragma once
#define _GNU_SOURCE
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "abi.h"

#define U(value) ((uint64_t)(value))
#define COUNT(array) (sizeof(array) / sizeof *(array))

// ring.c

typedef struct {
  char *bytes;
  size_t length, capacity;
  char first[512];
} Line;

extern atomic_bool recording;
bool ring_open(const char *folder);
uint64_t now(void);
void begin_line(Line *line);
void end_line(Line *line);
// Appends JSON. In the pattern ' stands for ", # for a number, ? for a truth value and $ for text.
#define put(line, pattern, ...) put_values(line, pattern, (const uint64_t[]){0, ##__VA_ARGS__} + 1)
void put_values(Line *line, const char *pattern, const uint64_t *values);
// Appends a comma, unless a list has just been opened.
void separate(Line *line);

// stack.c and python.c

enum { PYTHON_DEPTH = 32, PROFILED_PYTHON_DEPTH = 64 };
typedef struct {
  void *file, *function;
  int line;
} PythonFrame;
uint64_t stack_id(void);
// The same, but under Python it unwinds only once for each Python stack and `callee`.
uint64_t quick_stack_id(uint64_t callee);
uint64_t hash_of(const char *text);
// Of the innermost Python frames alone, which is much quicker. It is 0 if the thread has none.
uint64_t python_stack_id(int most_frames);
// A frame of this thread, known by its return address and by where that is kept.
typedef struct {
  uintptr_t *slot, address, *outermost;
} NativeFrame;
// Finds the frame that holds `address`, if any does.
bool frame_holding(uintptr_t address, NativeFrame *frame);
bool has_returned(const NativeFrame *frame);
// Describes a stack of one frame, which has the function's address for its number.
void describe_function(CUhostFn function);
void python_setup(void);
int python_frames(PythonFrame *frames, int most);
// If this thread holds the interpreter lock: the memory in which that lock lies.
bool holds_gil(uint64_t runtime[2]);
void put_python_frame(Line *line, const PythonFrame *frame);

// timeout.c

void answer_at_timeout(void);

// attach.c

// CUPTI numbers the calls of each API below this.
enum { CALL_IDS = 2048 };
// The driver's calls that the recorder makes itself. Those that a driver lacks fail.
#define DRIVER_CALLS(X)                                                                          \
  X(cuDriverGetVersion, , 2020) X(cuCtxGetDevice, , 2000) X(cuDeviceGetAttribute, , 2000)        \
  X(cuDeviceGetName, , 2000)                                                                     \
  X(cuFuncGetAttribute, , 2020) X(cuFuncGetName, , 12030) X(cuFuncGetParamInfo, , 12040)         \
  X(cuKernelGetFunction, , 12000) X(cuOccupancyMaxActiveBlocksPerMultiprocessor, , 6050)         \
  X(cuPointerGetAttributes, , 7000) X(cuLogsRegisterCallback, , 12090)                           \
  X(cuGraphGetNodes, , 10000) X(cuGraphNodeGetType, , 10000)                                     \
  X(cuGraphNodeGetDependencies, , 10000) X(cuGraphNodeGetDependencies, _v2, 12030)               \
  X(cuGraphKernelNodeGetParams, , 10000) X(cuGraphKernelNodeGetAttribute, , 11000)               \
  X(cuGraphMemcpyNodeGetParams, , 10000) X(cuGraphMemsetNodeGetParams, , 10000)                  \
  X(cuGraphHostNodeGetParams, , 10000) X(cuGraphChildGraphNodeGetGraph, , 10000)                 \
  X(cuGraphMemAllocNodeGetParams, , 11040) X(cuGraphMemFreeNodeGetParams, , 11040)
extern struct Driver {
#define X(name, suffix, version) PFN_##name##_v##version name##suffix##_;
  DRIVER_CALLS(X)
#undef X
} driver;
#define CALL(name, ...) (driver.name##_ ? driver.name##_(__VA_ARGS__) : CUDA_ERROR_NOT_SUPPORTED)

// Callbacks cost time, so groups of frequent ones are on only while they can matter.
typedef enum { ALWAYS, GRAPH_LAUNCHES, QUERIES, RUNTIME_LAUNCHES, DRIVER_LAUNCHES, NODES, GROUPS } Group;
void switch_group(Group group, bool on);

// calls.c

typedef struct {
  const char *name;
  const void *params;
  CUcontext context;
  int code;
  // Its stream 0 is the per-thread default stream.
  bool per_thread;
  const struct Watched *watched;
} Call;

typedef struct Thread {
  uint64_t id;
  // Set while the recorder itself calls the driver.
  bool busy;
  // Set while it holds the ring's lock.
  volatile bool writing;
  bool in_host_function, waiting, makes_nodes, failure_recorded;
  // The stack of a call in a host function that the driver has refused, and not yet named.
  uint64_t unnamed_call;
  // All records of one driver call share a stack. It is 0 until one needs it.
  bool in_driver_call;
  uint64_t call_stack;
  // How many more launches to record, because this thread is building a graph by hand.
  unsigned launches_to_record;
  // The stream of its latest capture, if that is a repeat which is not recorded in full.
  uint64_t repeated_capture;
  bool has_repeated_work;
  const char *runtime_call, *driver_call;
  char log[1024];
} Thread;
extern _Thread_local Thread self;

typedef enum { NO_STACK, STACK } Stack;
typedef struct {
  _Atomic uint64_t second, count;
} Rate;
// Counts a call, and tells whether it is among the first thousand of this second.
bool is_rare(Rate *rate);
// Begins the record of a call, up to its `what`.
void begin_record(Line *line, const Call *call, Stack stack);
#define record(call, stack, ...)        \
  do {                                  \
    Line line_;                         \
    begin_record(&line_, call, stack);  \
    put(&line_, __VA_ARGS__);           \
    end_line(&line_);                   \
  } while (0)
void record_unnamed_call(void);
uint64_t thread_id(void);
uint64_t stream_id(const Call *call, CUstream stream);
// Whether a driver call is about graphs, and yet is neither watched nor known to need no watching.
bool is_unknown(const char *name);
// The name may have the suffix of the per-thread default stream.
const struct Watched *find_watched(const char *name);
void on_resource(CUpti_CallbackId id, const CUpti_ResourceData *resource);
bool was_called(uint32_t driver_call);
Group learn_call(CUpti_CallbackDomain domain, uint32_t id, const char *name);
void on_callback(void *unused, CUpti_CallbackDomain domain, CUpti_CallbackId id, const void *data);

// watch.c

extern atomic_int captures, host_functions_running;
extern atomic_bool has_host_functions, every_launch;
// Follows a change to the variables above.
void review_groups(void);
// This thread has entered a call of the group, or has left it and is in no other.
void group_entered(Group group);
void group_left(Group group);
bool watches_graph_launches(void);
// From now on no graph launch is left out.
void record_every_launch(void);
bool has_executables(void);
// The next launch of each executable is recorded.
void launches_matter_again(void);
void executable_made(CUgraphExec exec);
void executable_destroyed(CUgraphExec exec);
bool launch_matters(CUgraphExec exec);

// stream_calls.c and graph_calls.c

typedef struct Watched {
  const char *name;
  // Runs when the call has returned. A failure that it does not record is recorded plainly.
  void (*after)(const Call *call);
  // Where its stream is among its parameters.
  int stream_at;
  // The kind of node that it would make in a capture.
  const char *node;
  void (*before)(const Call *call);
  // Waiting is all that it does.
  bool waits;
} Watched;
enum { DEFAULT_STREAM = -1 };
#define PARAMS(name) name##_params *p = (name##_params *)call->params
// Positions count from 1. With the real headers they come from the headers.
#ifdef KERNGRAPH_REAL_HEADERS
#define AT(name, field, offset) offsetof(name##_params, field) + 1
#else
#define AT(name, field, offset) offset + 1
#endif
#define ON_STREAM(name, offset, ...) {#name, .stream_at = AT(name, hStream, offset), __VA_ARGS__}
// A call of CUDA 13.1 to 13.5, which older headers lack.
#if CUDA_VERSION >= 13050
#define NEWER_ON_STREAM(name, offset, ...) ON_STREAM(name, offset, __VA_ARGS__)
#else
#define NEWER_ON_STREAM(name, offset, ...) {#name, .stream_at = offset + 1, __VA_ARGS__}
typedef struct { CUstream hStream; CUstreamCaptureMode mode; CUgraph hGraph; } cuStreamBeginRecaptureToGraph_params;
#endif
// Each ends in an entry with no name.
extern const Watched STREAM_CALLS[], GRAPH_CALLS[];
extern atomic_bool has_freed;
uint64_t stream_of(const Call *call);
void begin_wait(const Call *call, const char *pattern, uint64_t on);
// Records `what`, whose value is the stream, event or context that the pattern makes of `on`.
void record_wait(const Call *call, Stack stack, const char *what, const char *pattern, uint64_t on);

// kernel.c

typedef struct {
  CUfunction function;
  unsigned grid[3], block[3], shared_bytes, cluster[3];
  bool cooperative;
  void **arguments, **extra;
} Launch;
#define LAUNCH(function, p)                                                                       \
  {function, {p->gridDimX, p->gridDimY, p->gridDimZ}, {p->blockDimX, p->blockDimY, p->blockDimZ}, \
   p->sharedMemBytes, {0}, false, NULL, NULL}
// The bytes of an argument, or null. The function must be a CUfunction.
const char *argument_of(const Launch *launch, size_t index, size_t *size);
// Gives 0 if the driver does not tell.
int of_function(CUfunction function, CUfunction_attribute attribute);
int of_device(CUdevice_attribute attribute);
// The runtime may pass a CUkernel where a CUfunction is declared.
CUfunction as_function(CUfunction function);
void record_refused_launch(const Call *call, const Launch *launch, uint64_t stream);

// graph.c

// Gives 0 for an address that the driver does not know.
CUmemorytype memory_type(uint64_t address);
Launch launch_of(const CUDA_KERNEL_NODE_PARAMS_v1 *kernel);
void put_graph(Line *line, CUgraph graph);
// The node is null if the kernel is in none.
void put_kernel(Line *line, Launch launch, CUgraphNode node);
void put_copy(Line *line, const CUDA_MEMCPY3D *copy);
void put_memset(Line *line, const CUDA_MEMSET_NODE_PARAMS *fill);
void put_host(Line *line, CUhostFn function, void *data);
void remember_bodies(CUgraphNode node, const CUgraph *bodies, unsigned count);
void forget_bodies(CUgraphNode node);

// launches.c

typedef struct {
  CUfunction function;
  unsigned arguments;
  // It was compiled with a cluster size.
  bool clustered;
} Signature;
Signature signature_of(CUfunction handle);
void forget_kernels(const Call *call);
// These two are for launches that run, and not those that are captured.
void kernel_launched(const Call *call, const Launch *launch);
void graph_launched(CUgraphExec exec);
void record_last_launch(void);
// Appends what the kernel's launches outside captures have been given, if it has had any.
void put_eager(Line *line, const Launch *launch);

// trace.c

bool is_tracing(void);
void begin_trace(void);
// Counts a call of the trace, unless that has ended.
bool traces_this_call(void);
void trace_kernel(const Call *call, const Launch *launch, uint64_t stream);
// A memset has no source.
void trace_transfer(const Call *call, uint64_t to, uint64_t from, uint64_t bytes);
// The host has seen the end of this work, or may have.
void trace_wait(const Call *call, const char *pattern, uint64_t on);

// repeats.c

// The latest capture is a repeat, and no graph has been made in any other way since.
extern atomic_bool is_repeating;
void stop_repeating(void);
void capture_begun_at(uint64_t stack, uint64_t stream);
// These two are about the thread's latest capture.
void capture_has_updated(void);
void forget_updates(void);

// profile.c, activity.c and nvtx.c

// The command is `kerngraph profile`. Few of the doctor's handlers run then.
extern bool is_profiling;
// Returns whether the call needs a callback.
bool learn_profiled_call(uint32_t id, const char *name);
void on_profiled_call(CUpti_CallbackId id, const CUpti_CallbackData *api);
void on_profiled_node(CUpti_CallbackId id, const CUpti_ResourceData *resource);
bool trace_activity(void *cupti);
// Its number in activity records, or 0.
uint32_t executable_id(CUgraphExec exec);
// Outermost first. The names of deeper ones are not kept.
typedef struct {
  const char *names[16];
  unsigned depth;
} Ranges;
extern _Thread_local Ranges ranges;

// sources.c

bool host_can_read(uint64_t address, void *to, size_t bytes);
// A copy from `address` has become a node.
void note_source_frame(uint64_t address);
void note_pageable_source(uint64_t address);
void record_lost_sources(void);

// pools.c, pytorch.c and cupy.c

// The driver has allocated this. A framework does that before it gives out its first block.
void follow_frameworks(uint64_t address, size_t bytes);
void record_block_taken(const char *framework, uint64_t address, uint64_t bytes);
void record_block_released(uint64_t address);
// Each returns whether it now follows that framework.
struct dl_phdr_info;
bool follow_pytorch(const struct dl_phdr_info *module);
bool follow_cupy(void);

// host.c

// A function that records its start and end around `function`, and takes the same arguments.
CUhostFn wrap(CUhostFn function);
CUhostFn unwrap(CUhostFn function);
// What the running host function does, as a thread whose wait has just ended sees it.
const char *host_function_activity(void);
