// Generated from bindings/c/src by `cargo xtask generate`.
//
// kerngraph for C: a compiler and runtime for CUDA graphs. C++ has <kerngraph.hpp>.
//
// Calls     Write `kg_graph_end(g)`: the macro passes your file and line to `kg_graph_end_at`. A call
//           that can fail returns a status, and `kg_error_message()` then says what to do.
// Handles   A call puts a new handle in its last argument, or null if it fails. Release each with
//           `kg_release`, in any order and on any thread. One that is null, released or of another
//           kind is refused with a status.
// Pointers  Any other pointer must be null or valid. Strings are UTF-8. Strings, arrays and structs
//           are read during the call only.
// Structs   One that starts with `struct_size` can gain fields. Make it with `KG_INIT`, also for the
//           library to fill in. In options zero is the default, and a null pointer gives all defaults.
#ifndef KERNGRAPH_H
#define KERNGRAPH_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define KG_ADD 0

#define KG_SUBTRACT 1

#define KG_MULTIPLY 2

// The quotient, rounded up.
#define KG_DIVIDE_UP 3

#define KG_MINIMUM 4

#define KG_EQ 0

// The only comparison that holds for a NaN.
#define KG_NE 1

#define KG_LT 2

#define KG_LE 3

#define KG_GT 4

#define KG_GE 5

// The grid counts blocks.
#define KG_GRID_BLOCKS 0

// The grid counts clusters.
#define KG_GRID_CLUSTERS 1

// The grid counts threads, and is rounded up to whole blocks.
#define KG_GRID_THREADS 2

// All blocks are resident at once, as a grid barrier needs.
#define KG_SHAPE_COOPERATIVE 1

// Calls the function for real before each capture, so that the library can allocate and load what
// it needs. What that call writes to declared memory is undone.
#define KG_CAPTURE_WARM_UP 1

// Does not capture, but calls the function each time the step runs: for work that waits.
#define KG_CAPTURE_EAGER 2

// Accepts a capture that recorded nothing.
#define KG_CAPTURE_ALLOW_EMPTY 4

// Leaves the default stream open while the function runs. What the function gives to it runs at
// once, and is no part of the step.
#define KG_CAPTURE_ALLOW_DEFAULT_STREAM 8

// A copy to or from pageable host memory is an error.
#define KG_PAGEABLE_REFUSE 0

// What it reads is copied once, right after the function has returned.
#define KG_PAGEABLE_SNAPSHOT 1

// You vouch that the memory is valid, and that nothing else touches it, during every run.
#define KG_PAGEABLE_LIVE 2

// Temporaries that are not in use at the same time share memory.
#define KG_OPTIMIZE_SHARE_TEMPORARIES 1

// Small branches run as kernels that skip themselves, not as conditional nodes.
#define KG_OPTIMIZE_GUARD_BRANCHES 2

// A loop runs several copies of its body in each round.
#define KG_OPTIMIZE_UNROLL_LOOPS 4

// Loops are unrolled again when runs show other trip counts than were assumed.
#define KG_OPTIMIZE_RETUNE 8

// Small copies and fills are kernels.
#define KG_OPTIMIZE_TRANSFER_KERNELS 16

// Steps that share no memory may run side by side.
#define KG_OPTIMIZE_PARALLEL 32

// A kernel is launched while the one before it ends.
#define KG_OPTIMIZE_OVERLAP 64

// A small kernel is launched as soon as the one before it has begun.
#define KG_OPTIMIZE_EARLY_START 128

// What a library step allocates is allocated once.
#define KG_OPTIMIZE_HOIST_ALLOCATIONS 256

// Thousands of steps become several CUDA graphs, which the driver builds quicker than one.
#define KG_OPTIMIZE_BUILD_IN_PARTS 512

// Kernels that nvcc has built into the program are compiled again from their PTX, so that they can be
// guarded, overlapped and fused. Another version of the assembler may round differently.
#define KG_OPTIMIZE_RECOVER_PTX 1024

// Neighbouring kernels in which no block waits for another become one.
#define KG_OPTIMIZE_FUSE 2048

// Those of later versions too.
#define KG_OPTIMIZE_ALL 281474976710655

// Times every step, region and run, down to the nodes of library steps.
#define KG_OPTION_PROFILE 1

// Runs one step at a time, so that the error for a fault names the step, its line and its trip.
#define KG_OPTION_LOCATE_FAULTS 2

// Does that, and fails at the first step that changes memory which it has not declared as written.
#define KG_OPTION_CHECK_WRITES 4

// Tunes for the device while compiling, and then keeps the one plan, so that every run is alike.
#define KG_OPTION_TUNE_AT_COMPILE 8

// Does not write the graph's warnings to standard error. The text of the plan has them too.
#define KG_OPTION_QUIET 16

// Makes each loop or branch that the host would drive a `KG_GRAPH` error, with the reason.
#define KG_OPTION_FORBID_HOST_REGIONS 32

// Calls the function of each captured step twice, and warns if the two calls queue different work.
#define KG_OPTION_CHECK_CAPTURES 64

// How the plan runs and why, for people. Long lists are shortened.
#define KG_PLAN_TEXT 0

#define KG_PLAN_FULL_TEXT 1

// For Graphviz.
#define KG_PLAN_DOT 2

// In place of a time limit in seconds.
#define KG_NO_LIMIT -1.0

// In place of the default value of a conditional handle.
#define KG_NO_DEFAULT -1

// What a time is measured up to, from the beginning of its span.
#define KG_MARK_ISSUED 0

#define KG_MARK_ARRIVED 1

#define KG_MARK_BLOCK_FINISHED 2

#define KG_MARK_CLUSTER_FINISHED 3

// The times of timed regions, in nanoseconds.
#define KG_TIMINGS_REGIONS 0

// The trips of loops, with a sample for each time that one was entered.
#define KG_TIMINGS_LOOPS 1

// A table of the slowest steps.
#define KG_PROFILE_TABLE 0

#define KG_PROFILE_FULL_TABLE 1

// One page with the graph, the timeline and the table.
#define KG_PROFILE_HTML 2

// JSON for Perfetto.
#define KG_PROFILE_TRACE 3

// Flushes the L2 cache before each run.
#define KG_BENCHMARK_FLUSH_CACHE 1

// What a `cudaFunction_t` or a `CUfunction` points to.
typedef struct CUfunc_st CUfunc_st;

// What a `cudaGraphNode_t` or a `CUgraphNode` points to.
typedef struct CUgraphNode_st CUgraphNode_st;

// What a `cudaGraph_t` or a `CUgraph` points to.
typedef struct CUgraph_st CUgraph_st;

// What a `cudaStream_t` or a `CUstream` points to. Null is the legacy default stream.
typedef struct CUstream_st CUstream_st;

// The time of a run, from its launch to the end of the wait for it.
typedef struct kg_benchmark kg_benchmark;

// What a call gives to a slot or a parameter of the called graph.
typedef struct kg_binding kg_binding;

// Elements of one type that steps can use: memory of a device, a temporary or a slot of a graph,
// or a slice of one of those.
typedef struct kg_buffer kg_buffer;

// An argument that holds addresses.
typedef struct kg_built kg_built;

// The owner of a communicator, such as an `ncclComm_t`. Put it in the `kg_capture_options` of each step
// that uses the communicator.
typedef struct kg_communicator kg_communicator;

// What decides an if, a loop or a switch.
typedef struct kg_condition kg_condition;

// A GPU, or the reference device that stands in for one.
typedef struct kg_device kg_device;

// The size of a grid or the trips of a loop, read from one element each time that either begins.
typedef struct kg_device_size kg_device_size;

// A download that has been queued.
typedef struct kg_download kg_download;

// A graph that is ready to run on one device. Each run follows the one before, whatever their
// streams. While one call uses it, any other but `kg_executable_cancel` fails with `KG_BUSY`.
typedef struct kg_executable kg_executable;

// The decisions and the warnings of an executable at one moment.
typedef struct kg_explanation kg_explanation;

// A native graph that kerngraph has made. Releasing this destroys it.
typedef struct kg_exported kg_exported;

// Arithmetic on integer parameters.
typedef struct kg_formula kg_formula;

// Steps, to be run in the order written. Edges follow from what each step reads and writes.
//
// If a call that adds to a graph fails, so does compiling or calling that graph, with the same
// message. So it is enough to check the status of `kg_graph_compile`.
typedef struct kg_graph kg_graph;

// A native graph that is ready to be a step of any number of graphs.
typedef struct kg_imported kg_imported;

typedef struct kg_kernel kg_kernel;

// How a loop runs. Like a graph, it remembers a call on it that failed.
typedef struct kg_loop kg_loop;

// Kernels and their variables, loaded for as long as anything uses them.
typedef struct kg_module kg_module;

// A named number of a graph, which can change between runs or differ between calls.
typedef struct kg_param kg_param;

// Device memory that collects the spans which kernels time with `<kerngraph/probe.cuh>`.
typedef struct kg_probe kg_probe;

// The time of every step of a graph that was compiled with `KG_OPTION_PROFILE`.
typedef struct kg_profile kg_profile;

// A run that has been launched. Releasing it neither waits nor cancels.
typedef struct kg_run kg_run;

// The samples of a probe, or some of them.
typedef struct kg_samples kg_samples;

// A stream that kerngraph has made, for programs with no CUDA runtime.
typedef struct kg_stream kg_stream;

// A string that the library has made.
typedef struct kg_text kg_text;

// What timed regions and loops have measured. Those that share a label are merged.
typedef struct kg_timings kg_timings;

// Keeps steps in the order written though they share no memory.
typedef struct kg_token kg_token;

// `KG_OK`, or what kind of thing went wrong. Later versions may add codes.
typedef int32_t kg_status;

// A place in your source. The macros pass `KG_HERE`.
typedef struct {
  const char *file;
  uint32_t line;
  // 0 if it is not known.
  uint32_t column;
} kg_site;

// Something wrong with one step. The strings last as long as the error's message.
typedef struct {
  size_t struct_size;
  const char *message;
  // The way out.
  const char *help;
  const char *label;
  const char *file;
  size_t line;
  // What kind of mistake it is, such as "undeclared-write", or "". Every warning has a code.
  const char *code;
} kg_mistake;

// Frees your `data`; it may be null. It is called exactly once, on any thread, when nothing needs
// the data any more: at once if the call that takes it fails.
typedef void (*kg_destructor)(void *data);

// A length, offset, launch size or count: a plain number up to `INT64_MAX`, or what
// `kg_param_size` or `kg_formula_size` gives.
typedef uint64_t kg_size;

// The type of an element: one of these numbers, or `KG_STRUCT(type)` for any other plain data.
typedef uint64_t kg_type;

// An argument of a step, or a value. Make one with `kg_read`, `kg_f32` and their kin. It owns
// nothing: what it names must live until the call that takes it returns.
typedef struct {
  uint64_t opaque[4];
} kg_arg;

// What a `kg_function` is called with. It is good until the function returns.
typedef struct {
  size_t struct_size;
  // The number of `args`.
  size_t count;
  // In the order declared: a buffer's elements, or a parameter's value. They are on the host,
  // except that a library step and a built argument get device addresses for buffers.
  void *const *args;
  // The length of each, in bytes.
  const size_t *bytes;
  // For a condition to set: not 0 if it holds, or the number of a switch's arm.
  size_t result;
  // For a library step: the stream to queue its work on.
  CUstream_st *stream;
  // For a built argument: the zeroed bytes to fill, aligned to 128.
  void *output;
  // For a twin: the sides of the grid in blocks, and of a block in threads.
  size_t grid[3];
  size_t block[3];
} kg_call;

// A function of yours. It returns `KG_OK`; or `kg_fail(...)`, or the status of a call that has
// just failed, which ends the run with `KG_CALLBACK`. It must not throw or `longjmp` out.
typedef kg_status (*kg_function)(void *data, kg_call *call);

typedef struct {
  size_t struct_size;
  // Uses the driver as if it were no newer than this CUDA version, 11.4 or later; 0.0 for no cap.
  uint32_t driver_major;
  uint32_t driver_minor;
  // Seeds the order in which a reference device runs steps that no edge orders.
  uint64_t seed;
} kg_device_options;

typedef struct {
  size_t struct_size;
  // It lasts until the handle is released.
  const char *name;
  // The CUDA version of the driver, or its cap.
  uint32_t driver_major;
  uint32_t driver_minor;
  uint32_t compute_major;
  uint32_t compute_minor;
  uint32_t multiprocessors;
  uint32_t is_reference;
} kg_device_info;

typedef struct {
  size_t struct_size;
  // The file name in the compiler's messages.
  const char *name;
  // Such as "sm_90a", in place of the device's own.
  const char *architecture;
  // For NVRTC, one option each: "-DN=4", "-I/some/folder", "--use_fast_math".
  const char *const *options;
  size_t option_count;
  // Kernel templates to instantiate, such as "scale<float>".
  const char *const *instances;
  size_t instance_count;
} kg_source_options;

// How a kernel is launched. Start from `kg_blocks` or `kg_linear`. The opt-ins for much shared
// memory and for large clusters are made for you.
typedef struct {
  size_t struct_size;
  kg_size grid[3];
  // In threads.
  kg_size block[3];
  // Dynamic shared memory for each block.
  kg_size shared_bytes;
  // In blocks. All 0 for no clusters, or for the kernel's `__cluster_dims__`.
  uint32_t cluster[3];
  // A `KG_GRID_` constant.
  uint32_t grid_unit;
  // `KG_SHAPE_` bits.
  uint64_t flags;
  // Null, or what takes the place of `grid`: one side, in blocks or in threads. The kernel must have
  // PTX, and be launched neither in clusters nor cooperatively.
  kg_device_size *device_grid;
} kg_shape;

// How clusters of one size fill a device.
typedef struct {
  size_t struct_size;
  size_t cluster_blocks;
  // The most such clusters that run at once.
  size_t clusters;
  // The multiprocessors that they leave with no block.
  size_t idle_multiprocessors;
} kg_residency;

// How a loop, a branch or a library step runs, and why. The strings last as long as the explanation.
// `docs/decisions.md` lists the codes. Each keeps its meaning, and later versions may add others.
typedef struct {
  size_t struct_size;
  // A code, such as "while-node" or "host-driven".
  const char *form;
  // A code, such as "host-step" or "array-copy".
  const char *reason;
  // The label of the step or region inside it that the reason is about, or "".
  const char *cause;
  // The form and the reason in words, which may change.
  const char *message;
  const char *label;
  const char *file;
  size_t line;
} kg_decision;

typedef struct {
  size_t struct_size;
  // `KG_CAPTURE_` bits.
  uint32_t flags;
  // A `KG_PAGEABLE_` constant.
  uint32_t pageable;
  // Library steps never overlap, since they share workspaces. With a lane, the step is kept in
  // order only with those of that lane: give each cuBLAS handle its own.
  kg_token *lane;
  // Gives the function this stream of `stream_device`, for a handle that is tied to its own. It
  // must outlive the step.
  CUstream_st *stream;
  kg_device *stream_device;
  // For a step that communicates with other ranks. The steps of one communicator run in the order
  // written, and are warmed up only before their first recording.
  kg_communicator *communicator;
} kg_capture_options;

typedef struct {
  size_t struct_size;
  // `KG_OPTION_` bits.
  uint64_t flags;
  // The `KG_OPTIMIZE_` bits to switch off. None of them changes a result.
  uint64_t disabled;
} kg_options;

// What `kg_device_optimize` must be told of a conditional node, since the driver does not tell it.
typedef struct {
  // The `cudaGraphNode_t`.
  void *node;
  // The `cudaGraphNodeParams` that it was added with, into which the driver has written the bodies.
  const void *params;
  // That of its handle, or `KG_NO_DEFAULT` if that was created without `cudaGraphCondAssignDefault`.
  int64_t default_value;
} kg_conditional_node;

typedef struct {
  size_t struct_size;
  size_t count;
  // How many, of any span, came after the probe was full.
  uint64_t dropped;
  // How many, of any span, were left out because the warp changed multiprocessor.
  uint64_t migrated;
} kg_samples_info;

// One warp's pass through one span.
typedef struct {
  size_t struct_size;
  size_t span;
  uint64_t block;
  size_t warp;
  size_t multiprocessor;
  // From the earliest sample that was taken with it, by a coarse timer that all blocks share.
  uint64_t began_ns;
  uint64_t ended_ns;
  // The cycles up to each mark, or `UINT64_MAX` if the span did not make it.
  uint64_t issued;
  uint64_t arrived;
  uint64_t block_finished;
  uint64_t cluster_finished;
} kg_sample;

typedef struct {
  size_t struct_size;
  size_t regions;
  size_t loops;
  // The least step of the device's clock.
  uint64_t resolution_ns;
} kg_timings_info;

// Samples of a time in nanoseconds, or of a loop's trips. With none, every figure is zero. The
// pointers last as long as the handle that it came from.
typedef struct {
  size_t struct_size;
  const char *label;
  uint64_t count;
  uint64_t total;
  uint64_t least;
  // Of the recent samples.
  uint64_t median;
  uint64_t most;
  // The samples that are kept, oldest first.
  const uint64_t *recent;
  size_t recent_count;
  // The same as `least`.
  uint64_t min;
  // The same as `most`.
  uint64_t max;
} kg_statistics;

typedef struct {
  size_t struct_size;
  size_t steps;
  // In the mean run: the longest chain of steps, and the time lost to launches and to the host.
  uint64_t critical_path_ns;
  uint64_t lost_to_launches_ns;
  uint64_t lost_to_host_steps_ns;
  // The host's time to plan the graph, to build it, and to launch the mean run.
  uint64_t compile_ns;
  uint64_t instantiate_ns;
  uint64_t launch_ns;
  // An estimate of the runs after which the graph has paid for itself, or `UINT64_MAX`.
  uint64_t pays_after;
} kg_profile_info;

// One step of a profile, or one node of a library step. The strings last as long as the profile.
typedef struct {
  size_t struct_size;
  // The labels of the calls and regions around it, and then its own.
  const char *path;
  const char *file;
  uint32_t line;
  uint32_t is_critical;
  // Its total time over that of the runs.
  double share;
} kg_step_info;

typedef struct {
  size_t struct_size;
  // `KG_BENCHMARK_` bits.
  uint64_t flags;
  // No run is started after this many seconds; 0 for the default of 2.
  double seconds;
} kg_benchmark_options;

typedef struct {
  size_t struct_size;
  uint32_t is_flushed;
  // Whether the time became steady before the limit.
  uint32_t is_steady;
} kg_benchmark_info;

#define KG_OK 0

// A handle, pointer, value or binding was refused.
#define KG_INVALID_INPUT 1

// There is no usable NVIDIA driver.
#define KG_NO_DRIVER 2

// The driver sees no GPU with that number.
#define KG_NO_DEVICE 3

// NVRTC was not found.
#define KG_NO_COMPILER 4

// CUDA C++ does not compile, or this GPU and driver cannot load the code.
#define KG_COMPILE 5

// The graph has mistakes.
#define KG_GRAPH 6

// Device or pinned memory ran out.
#define KG_OUT_OF_MEMORY 7

// A buffer or a handle is in use, and waiting for it could deadlock.
#define KG_BUSY 8

// One of your functions failed.
#define KG_CALLBACK 9

// A library's work could not be captured or imported.
#define KG_CAPTURE 10

// The run was cancelled or passed its time limit.
#define KG_CANCELLED 11

// A call to the driver or the operating system failed, or a kernel faulted.
#define KG_DRIVER 12

// A bug in kerngraph.
#define KG_INTERNAL 13

// A file could not be written.
#define KG_IO 14

#define KG_U8 1

#define KG_U16 2

#define KG_U32 3

#define KG_U64 4

#define KG_I8 5

#define KG_I16 6

#define KG_I32 7

#define KG_I64 8

#define KG_F32 9

#define KG_F64 10

// `__half`. Make a value with `kg_number`.
#define KG_F16 11

// `__nv_bfloat16`. Make a value with `kg_number`.
#define KG_BF16 12

// Releases a handle of any kind. Null is ignored.
//
// What a graph, an executable or a call in progress uses lives on until that is done with it.
// Releasing an executable or the last use of a buffer waits for its runs.
kg_status kg_release_at(kg_site at, void *handle);

// Its characters, which last until it is released; or "" if it is not a live `kg_text`.
const char *kg_text_chars(kg_text *text);

// The library's version, such as "0.1.0".
const char *kg_version(void);

// The text of this thread's latest failure, or "". It lasts until the next, or `kg_error_clear`.
const char *kg_error_message(void);

// Fills in one of the steps at fault in that failure, from 0. Returns false if there is no such.
bool kg_error_mistake(size_t index, kg_mistake *mistake);

// The `cause` that the failed function gave to `kg_fail_with`, if it gave this destructor with
// it, or else null. The destructor thus tells one program's causes from another's.
void *kg_error_cause(kg_destructor destroy);

// Forgets this thread's latest failure, and destroys its cause.
void kg_error_clear(void);

// For a `kg_function` to fail with: `return kg_fail("the file is full");`.
kg_status kg_fail(const char *message);

// `kg_fail` with a value of yours, which `kg_error_cause` gives back after the run has failed.
kg_status kg_fail_with(const char *message, void *cause, kg_destructor destroy);

// An integer parameter as a size, which is good until the handle is released. A 64-bit one that
// sizes memory needs a range.
kg_size kg_param_size(kg_param *param);

// A formula as a size, which is good until the handle is released.
kg_size kg_formula_size(kg_formula *formula);

// Combines two sizes by `KG_ADD` or one of its kin.
kg_status kg_formula_new_at(kg_site at,
                            kg_size left,
                            uint32_t operation,
                            kg_size right,
                            kg_formula **out);

// Allocates `count` zeroed elements in device memory. `name` is for errors and plans, or null.
kg_status kg_buffer_zeros_at(kg_site at,
                             kg_device *device,
                             const char *name,
                             kg_type ty,
                             size_t count,
                             kg_buffer **out);

// As `kg_buffer_zeros`, in page-locked host memory, which host steps use with no copy.
kg_status kg_buffer_pinned_at(kg_site at,
                              kg_device *device,
                              const char *name,
                              kg_type ty,
                              size_t count,
                              kg_buffer **out);

// Uses memory from `cudaMalloc` or `cudaMallocHost`; on the reference device, any host memory.
//
// It must stay valid until `destroy(owner)`, which comes after the last handle, graph, executable
// and run that uses it. It may overlap other buffers. You order your own work on it with
// kerngraph's, for instance by running on the same stream.
kg_status kg_buffer_borrow_at(kg_site at,
                              kg_device *device,
                              const char *name,
                              kg_type ty,
                              void *elements,
                              size_t count,
                              void *owner,
                              kg_destructor destroy,
                              kg_buffer **out);

// The elements from `start` up to `end`. Steps on slices that do not overlap can run side by side.
// One that is out of bounds is reported with the step that uses it.
kg_status kg_buffer_slice_at(kg_site at,
                             kg_buffer *buffer,
                             kg_size start,
                             kg_size end,
                             kg_buffer **out);

// The same bytes as another type. They must be whole, aligned elements of it.
kg_status kg_buffer_cast_at(kg_site at, kg_buffer *buffer, kg_type ty, kg_buffer **out);

// Its number of elements, which may depend on parameters.
kg_status kg_buffer_size_at(kg_site at, kg_buffer *buffer, kg_formula **out);

// The device address and the number of elements of a whole buffer of a device.
kg_status kg_buffer_memory_at(kg_site at, kg_buffer *buffer, void **elements, size_t *count);

// Replaces `count` elements from `first` on, after the runs that use them, and waits for that.
//
// In every transfer, an array that overlaps the elements themselves is refused.
kg_status kg_buffer_upload_at(kg_site at,
                              kg_buffer *buffer,
                              size_t first,
                              const void *from,
                              size_t count);

// Waits for the runs that write it, and copies `count` elements from `first` on to the host.
kg_status kg_buffer_download_at(kg_site at,
                                kg_buffer *buffer,
                                size_t first,
                                void *to,
                                size_t count);

// Queues the replacement of all its `count` elements. `from` is free again on return.
kg_status kg_buffer_queue_upload_at(kg_site at,
                                    kg_buffer *buffer,
                                    CUstream_st *stream,
                                    const void *from,
                                    size_t count);

// Queues a download of what the runs launched so far leave in it.
kg_status kg_buffer_queue_download_at(kg_site at,
                                      kg_buffer *buffer,
                                      CUstream_st *stream,
                                      kg_download **out);

// Whether `kg_download_wait` would return at once.
kg_status kg_download_poll_at(kg_site at, kg_download *download, bool *done);

// Waits for it, and copies all its `count` elements. That uses it up.
kg_status kg_download_wait_at(kg_site at, kg_download *download, void *to, size_t count);

// One integer element. It holds if that is not zero; for a switch it is the number of the arm.
kg_status kg_condition_element_at(kg_site at, kg_buffer *element, kg_condition **out);

// Compares one element, by `KG_GT` or one of its kin, with a number, parameter or size of its type.
kg_status kg_condition_compare_at(kg_site at,
                                  kg_buffer *element,
                                  uint32_t comparison,
                                  kg_arg bound,
                                  kg_condition **out);

// Compares two elements of one type.
kg_status kg_condition_compare_elements_at(kg_site at,
                                           kg_buffer *left,
                                           uint32_t comparison,
                                           kg_buffer *right,
                                           kg_condition **out);

// A host step whose `call->result` decides.
kg_status kg_condition_host_at(kg_site at,
                               const char *label,
                               const kg_arg *args,
                               size_t count,
                               kg_function function,
                               void *data,
                               kg_destructor destroy,
                               kg_condition **out);

// Holds if both do. Both are always worked out, by one small kernel.
kg_status kg_condition_and_at(kg_site at,
                              kg_condition *first,
                              kg_condition *second,
                              kg_condition **out);

// Holds if either does. Both are always worked out, by one small kernel.
kg_status kg_condition_or_at(kg_site at,
                             kg_condition *first,
                             kg_condition *second,
                             kg_condition **out);

// Holds if the condition does not. The opposite of a comparison holds for a NaN.
kg_status kg_condition_not_at(kg_site at, kg_condition *condition, kg_condition **out);

// Opens a GPU in its primary context, which the CUDA runtime and its libraries use too.
kg_status kg_device_cuda_at(kg_site at,
                            size_t ordinal,
                            const kg_device_options *options,
                            kg_device **out);

// Opens a new device that runs plans on the CPU, for tests where there is no GPU. Kernels run as
// their twins, and steps that no edge orders run in a random order.
kg_status kg_device_reference_at(kg_site at, const kg_device_options *options, kg_device **out);

kg_status kg_device_describe_at(kg_site at, kg_device *device, kg_device_info *info);

// Makes a stream that does not synchronise with the default stream. `raw` is what calls take; it
// lasts until the handle is released, and is null on the reference device.
kg_status kg_stream_new_at(kg_site at, kg_device *device, CUstream_st **raw, kg_stream **out);

// Waits for all that is queued on it.
kg_status kg_stream_synchronize_at(kg_site at, kg_stream *stream);

// No value.
kg_arg kg_none(void);

// The step reads this memory. A kernel gets a pointer to its first element.
kg_arg kg_read(kg_buffer *buffer);

// The step writes this memory, or a part of it; the rest keeps its contents.
kg_arg kg_write(kg_buffer *buffer);

// The step reads this memory and writes it.
kg_arg kg_update(kg_buffer *buffer);

// For a kernel only. It counts as `kg_read` if the kernel's PTX proves that the kernel does not write
// it, and otherwise as `kg_write`.
kg_arg kg_buffer_arg(kg_buffer *buffer);

kg_arg kg_i32(int32_t value);

kg_arg kg_u32(uint32_t value);

kg_arg kg_i64(int64_t value);

kg_arg kg_u64(uint64_t value);

kg_arg kg_f32(float value);

kg_arg kg_f64(double value);

// A number of any type, which is read at once. It is empty if `value` is null.
kg_arg kg_number(kg_type ty, const void *value);

// A struct or an array, by value. The call that takes the argument copies the bytes.
kg_arg kg_bytes(const void *start, size_t bytes);

// A parameter's value in each run.
kg_arg kg_param_arg(kg_param *param);

// A size as an integer of the type that a kernel takes. A value that does not fit is refused.
kg_arg kg_size_arg(kg_size size, kg_type ty);

// For a kernel's parameter of type `kerngraph::Probe`.
kg_arg kg_probe_arg(kg_probe *probe);

kg_arg kg_built_arg(kg_built *built);

// An argument of `bytes` bytes that holds addresses: a struct of pointers, or a `CUtensorMap`.
//
// `build` gets the device addresses of the buffers in `args`, and fills `call->output`. It is
// called again wherever those addresses can differ, so it should do nothing else.
kg_status kg_built_new_at(kg_site at,
                          size_t bytes,
                          const kg_arg *args,
                          size_t count,
                          kg_function build,
                          void *data,
                          kg_destructor destroy,
                          kg_built **out);

// Compiles CUDA C++ with NVRTC, and loads it. Its kernels have PTX, so they get the tuned loops.
kg_status kg_module_compile_at(kg_site at,
                               kg_device *device,
                               const char *source,
                               const kg_source_options *options,
                               kg_module **out);

// Loads PTX, a cubin or a fatbin. Only kernels from PTX get the tuned loops.
kg_status kg_module_load_at(kg_site at,
                            kg_device *device,
                            const void *image,
                            size_t bytes,
                            kg_module **out);

// The kernel with this name: as in the source (`solver::scale<float>`), or its symbol.
kg_status kg_module_kernel_at(kg_site at, kg_module *module, const char *name, kg_kernel **out);

// A `__device__` or `__constant__` variable. A step that touches it says so with `kg_graph_uses`.
kg_status kg_module_variable_at(kg_site at,
                                kg_module *module,
                                const char *name,
                                kg_type ty,
                                kg_buffer **out);

// Uses a function from `cudaGetFuncBySymbol` or `cuModuleGetFunction`, which must stay loaded.
// It has no PTX, so loops and branches around it are the driver's own.
kg_status kg_kernel_borrow_at(kg_site at,
                              kg_device *device,
                              const char *name,
                              CUfunc_st *function,
                              kg_kernel **out);

// The kernel with a function that does the work of a whole launch on the reference device.
//
// The twin gets a copy of each argument (of a buffer, its elements) and then of each buffer from
// `kg_graph_uses`. To change one that the step only reads is an error.
kg_status kg_kernel_with_twin_at(kg_site at,
                                 kg_kernel *kernel,
                                 kg_function twin,
                                 void *data,
                                 kg_destructor destroy,
                                 kg_kernel **out);

// A kernel of the reference device that is only a twin.
kg_status kg_kernel_twin_at(kg_site at,
                            kg_device *device,
                            const char *name,
                            kg_function twin,
                            void *data,
                            kg_destructor destroy,
                            kg_kernel **out);

// The kernel, always launched exactly as it was compiled.
kg_status kg_kernel_unmodified_at(kg_site at, kg_kernel *kernel, kg_kernel **out);

// Its demangled name.
kg_status kg_kernel_name_at(kg_site at, kg_kernel *kernel, kg_text **out);

// Queues one kernel on a stream, under the same rules and opt-ins as `kg_graph_launch`.
kg_status kg_device_launch_at(kg_site at,
                              kg_device *device,
                              CUstream_st *stream,
                              kg_kernel *kernel,
                              const kg_shape *shape,
                              const kg_arg *args,
                              size_t count);

// How clusters of a kernel fill the device, when a block has this many threads and bytes of
// dynamic shared memory. `sizes` is how many cluster sizes the kernel allows, and `residency` is
// filled in for the one at `index`, from 0 for the smallest.
kg_status kg_device_residency_at(kg_site at,
                                 kg_device *device,
                                 kg_kernel *kernel,
                                 size_t threads,
                                 size_t shared_bytes,
                                 size_t index,
                                 kg_residency *residency,
                                 size_t *sizes);

// One integer element, divided by `divisor` and rounded up. With zero, nothing runs. An element below
// zero or above `maximum` ends the run with `KG_INVALID_INPUT`.
kg_status kg_device_size_new_at(kg_site at,
                                kg_buffer *element,
                                kg_size maximum,
                                kg_size divisor,
                                kg_device_size **out);

// Gives the decisions of its plan at present, and its warnings so far.
kg_status kg_executable_explain_at(kg_site at, kg_executable *executable, kg_explanation **out);

// Fills in one of the decisions, from 0 and in the order written. Returns false if there is no such.
bool kg_explanation_decision(kg_explanation *explanation,
                             size_t index,
                             kg_decision *decision);

// Fills in one of the warnings, from 0. Returns false if there is no such. The strings last as long as
// the explanation.
bool kg_explanation_warning(kg_explanation *explanation,
                            size_t index,
                            kg_mistake *warning);

// An empty graph. Its name is for errors and plans.
kg_status kg_graph_new_at(kg_site at, const char *name, kg_graph **out);

// Declares a parameter. If `initial` is `kg_none()`, it must be set before the first run.
kg_status kg_graph_param_at(kg_site at,
                            kg_graph *graph,
                            const char *name,
                            kg_type ty,
                            kg_arg initial,
                            kg_param **out);

// Declares a parameter that refuses values outside `least` to `most`. Give a range to each one on
// which it depends what memory a kernel touches.
kg_status kg_graph_param_in_at(kg_site at,
                               kg_graph *graph,
                               const char *name,
                               kg_type ty,
                               kg_arg least,
                               kg_arg most,
                               kg_arg initial,
                               kg_param **out);

// Declares a buffer that each call, or the executable's owner, supplies.
kg_status kg_graph_slot_at(kg_site at,
                           kg_graph *graph,
                           const char *name,
                           kg_type ty,
                           kg_size count,
                           kg_buffer **out);

// Declares device memory that other temporaries use before and after. It holds nothing until it
// is written, and lasts until the end of the region or graph that declares it.
kg_status kg_graph_temp_at(kg_site at,
                           kg_graph *graph,
                           const char *name,
                           kg_type ty,
                           kg_size count,
                           kg_buffer **out);

// The index of the current trip of the innermost loop, from 0: one `KG_U64` that steps can read.
kg_status kg_graph_trip_index_at(kg_site at, kg_graph *graph, kg_buffer **out);

// Launches a kernel. You vouch that it touches only the memory that the step declares, and writes
// only what is declared as written, for every value that the parameters admit.
kg_status kg_graph_launch_at(kg_site at,
                             kg_graph *graph,
                             kg_kernel *kernel,
                             const kg_shape *shape,
                             const kg_arg *args,
                             size_t count);

// Copies between buffers of one type and length that do not overlap.
kg_status kg_graph_copy_at(kg_site at, kg_graph *graph, kg_buffer *to, kg_buffer *from);

// Sets every element to a number, a parameter or a size of its type.
kg_status kg_graph_fill_at(kg_site at, kg_graph *graph, kg_buffer *to, kg_arg value);

// Calls a function with the declared buffers and parameters. Later steps see what it writes.
//
// It runs on the thread that runs the graph, and nothing on the device waits for it. So it may
// call any CUDA function, or run another executable.
kg_status kg_graph_host_at(kg_site at,
                           kg_graph *graph,
                           const char *label,
                           const kg_arg *args,
                           size_t count,
                           kg_function function,
                           void *data,
                           kg_destructor destroy);

// Hands a copy of up to 1 MiB to a function, without the device waiting for it: a loop around this
// step stays on the device. It is called in order, on the thread that waits for the run or polls it.
kg_status kg_graph_emit_at(kg_site at,
                           kg_graph *graph,
                           const char *label,
                           kg_buffer *values,
                           kg_function function,
                           void *data,
                           kg_destructor destroy);

// Gives a slot a buffer of its type and length.
kg_status kg_binding_slot_at(kg_site at, kg_buffer *slot, kg_buffer *to, kg_binding **out);

// Gives a parameter a number, a parameter or a size of its type.
kg_status kg_binding_param_at(kg_site at, kg_param *param, kg_arg to, kg_binding **out);

// Runs the steps that another graph has now, with temporaries of their own. Each of its slots must
// be bound. A parameter that is not stays one of the executable's.
kg_status kg_graph_call_at(kg_site at,
                           kg_graph *graph,
                           kg_graph *called,
                           kg_binding *const *bindings,
                           size_t count);

// Names the step, call or region that was added, begun or ended last.
kg_status kg_graph_label_at(kg_site at, kg_graph *graph, const char *label);

// Declares memory that the last step touches other than through its arguments.
kg_status kg_graph_uses_at(kg_site at, kg_graph *graph, kg_arg access);

kg_status kg_token_new_at(kg_site at, kg_token **out);

// Keeps the last step in order with the other steps that have this token.
kg_status kg_graph_token_at(kg_site at, kg_graph *graph, kg_token *token);

// A loop of this many trips.
kg_status kg_loop_times_at(kg_site at, kg_size trips, kg_loop **out);

// A loop whose number of trips is read from device memory each time that it begins.
kg_status kg_loop_times_from_at(kg_site at, kg_device_size *trips, kg_loop **out);

// A loop that tests the condition before each trip.
kg_status kg_loop_while_at(kg_site at, kg_condition *condition, kg_loop **out);

// A loop that runs a first trip, and tests the condition before each further one.
kg_status kg_loop_do_while_at(kg_site at, kg_condition *condition, kg_loop **out);

// Ends it after this many trips at the latest, which is no error.
kg_status kg_loop_max_trips_at(kg_site at, kg_loop *how, kg_size limit);

// Tunes it for about this many trips, until runs have shown how many it takes.
kg_status kg_loop_expect_trips_at(kg_site at, kg_loop *how, uint64_t trips);

// After each trip, each of these buffers holds what the next one held, and the last what the first
// held. No trip copies anything.
kg_status kg_loop_rotate_at(kg_site at, kg_loop *how, kg_buffer *const *buffers, size_t count);

// When it ends, writes the number of trips that it ran to one `KG_U64`.
kg_status kg_loop_count_into_at(kg_site at, kg_loop *how, kg_buffer *count);

// When it ends, writes 1 to one `KG_U32` if only its limit stopped it, or else 0.
kg_status kg_loop_hit_limit_into_at(kg_site at, kg_loop *how, kg_buffer *hit);

// Begins a region whose arms are then and, optionally, else.
kg_status kg_graph_if_at(kg_site at, kg_graph *graph, kg_condition *condition);

// Begins a region whose arms are numbered from 0. If there is no such arm, nothing runs.
kg_status kg_graph_switch_at(kg_site at, kg_graph *graph, kg_condition *selector);

// Begins a region whose one arm is the body of a loop.
kg_status kg_graph_loop_at(kg_site at, kg_graph *graph, kg_loop *how);

// Ends the innermost loop, and skips the rest of its trip, which is counted. Put it in a branch.
kg_status kg_graph_break_at(kg_site at, kg_graph *graph);

// Begins a region that is timed on the device each time that it runs.
kg_status kg_graph_timed_at(kg_site at, kg_graph *graph, const char *label);

// Ends an arm of the innermost region, and begins its next.
kg_status kg_graph_next_arm_at(kg_site at, kg_graph *graph);

// Ends the innermost region.
kg_status kg_graph_end_at(kg_site at, kg_graph *graph);

// Records what a function queues on `call->stream`: `<<<...>>>` launches, or calls to cuBLAS or
// any other library. It must not wait, copy synchronously or `cudaMalloc`.
//
// The function is called when the graph is compiled, once for each set of pointers and values that
// the step meets, and again if a parameter or a binding gives it a new set. On the reference device
// it is called each time the step runs, with host pointers. You vouch as for `kg_graph_launch`.
kg_status kg_graph_capture_at(kg_site at,
                              kg_graph *graph,
                              const char *label,
                              const kg_capture_options *options,
                              const kg_arg *args,
                              size_t count,
                              kg_function function,
                              void *data,
                              kg_destructor destroy);

// Takes the work of a native graph as it is now. The graph stays yours, and you may destroy it.
// `destroy(kept)` comes when the last executable that has the work is gone.
kg_status kg_device_import_at(kg_site at,
                              kg_device *device,
                              CUgraph_st *native,
                              const kg_capture_options *options,
                              void *kept,
                              kg_destructor destroy,
                              kg_imported **out);

// As `kg_device_import`, but the graph is given away, even if what it holds is refused. Its
// allocations are hoisted, so it can be part of a loop on the device.
kg_status kg_device_adopt_at(kg_site at,
                             kg_device *device,
                             CUgraph_st *native,
                             const kg_capture_options *options,
                             void *kept,
                             kg_destructor destroy,
                             kg_imported **out);

// Runs an imported graph. Declare what it touches with `kg_graph_uses`.
kg_status kg_graph_import_at(kg_site at,
                             kg_graph *graph,
                             const char *label,
                             kg_imported *imported);

// Uses an executable up to make a native graph, which can be cloned, instantiated or nested. What
// that needs lives until its last copy is gone. The plan must need no host and no conditional node.
kg_status kg_executable_export_at(kg_site at,
                                  kg_executable *executable,
                                  CUgraph_st **native,
                                  kg_exported **out);

// Adds its nodes to a native graph, after `count` nodes of that. `last`, which may be null, gets a node
// that ends when all of them have. The plan may have loops and branches, but must need no host.
//
// The nodes keep the parameters and bindings of now. What they use lives until the graph and all that
// is made of it are gone, even if the executable is released. You keep the graph's launches from
// overlapping the executable's runs, and other work on its buffers or its libraries' handles.
kg_status kg_executable_add_to_graph_at(kg_site at,
                                        kg_executable *executable,
                                        CUgraph_st *native,
                                        CUgraphNode_st *const *dependencies,
                                        size_t count,
                                        CUgraphNode_st **last);

// Exactly one of the two functions is called. `destroy(data)` comes when this handle and the last graph,
// executable and run that has such a step are gone. `abort(data)` comes in its place, on a thread of its
// own, if such a run is cancelled, passes its time limit or fails.
kg_status kg_communicator_new_at(kg_site at,
                                 void *data,
                                 kg_destructor destroy,
                                 kg_destructor abort,
                                 kg_communicator **out);

// Cancels the runs that use it, and has its `abort` called. It returns at once. No step that uses it
// can run afterwards.
kg_status kg_communicator_abort_at(kg_site at,
                                   kg_communicator *communicator);

// Checks a graph, and makes it ready to run. All its mistakes are reported at once, each with its line.
kg_status kg_graph_compile_at(kg_site at,
                              kg_graph *graph,
                              kg_device *device,
                              const kg_options *options,
                              kg_executable **out);

// Makes an executable that does what a native graph does, with nothing to declare. Its kernels are
// overlapped and fused, and the conditional nodes that are listed become loops and branches. If some
// node stands in the way, the graph runs as it is, and the plan says why.
//
// The graph stays yours, unaltered. You keep the memory that it uses valid, and order other work on
// that with the runs. A graph with conditional nodes that must run as it is cannot also be instantiated
// by you.
kg_status kg_device_optimize_at(kg_site at,
                                kg_device *device,
                                CUgraph_st *native,
                                const kg_conditional_node *conditionals,
                                size_t count,
                                const kg_options *options,
                                kg_executable **out);

// Gives a parameter a number of its type, for the runs launched from now on.
kg_status kg_executable_set_at(kg_site at,
                               kg_executable *executable,
                               kg_param *param,
                               kg_arg value);

// Gives a slot a buffer, or a fixed slice of one, for the runs launched from now on.
kg_status kg_executable_bind_at(kg_site at,
                                kg_executable *executable,
                                kg_buffer *slot,
                                kg_buffer *to);

// Runs it after the work that is queued on a stream, and waits until it has finished. It is
// cancelled if that takes more than `seconds`.
kg_status kg_executable_run_at(kg_site at,
                               kg_executable *executable,
                               CUstream_st *stream,
                               double seconds);

// Queues a run on a stream. If the host has a part in it, this does that part, and returns when
// the last segment is queued. `out` may be null.
//
// If the stream is being captured, nothing runs. Its nodes join the capture, as with
// `kg_executable_add_to_graph`, and the run cannot be waited for.
kg_status kg_executable_launch_at(kg_site at,
                                  kg_executable *executable,
                                  CUstream_st *stream,
                                  kg_run **out);

// Stops the runs that have started, from any thread, and returns at once. Each loop ends with its
// trip, the runs end with `KG_CANCELLED`, and the executable can run again.
kg_status kg_executable_cancel_at(kg_site at, kg_executable *executable);

// Its plan at present, in the form of a `KG_PLAN_` constant.
kg_status kg_executable_plan_at(kg_site at,
                                kg_executable *executable,
                                uint32_t form,
                                kg_text **out);

// Whether it has finished. It also calls the functions for what has been emitted so far.
kg_status kg_run_poll_at(kg_site at, kg_run *run, bool *done);

// Waits until it has finished, and cancels it after `seconds`. That uses it up.
kg_status kg_run_wait_at(kg_site at, kg_run *run, double seconds);

// A probe with room for `capacity` samples. A kernel's span number is an index into `spans`.
kg_status kg_probe_new_at(kg_site at,
                          kg_device *device,
                          const char *const *spans,
                          size_t count,
                          size_t capacity,
                          kg_probe **out);

// Waits for the work that uses the probe, and takes its samples, which leaves it empty.
kg_status kg_probe_take_at(kg_site at, kg_probe *probe, kg_samples **out);

// Those of one span.
kg_status kg_samples_of_span_at(kg_site at,
                                kg_samples *samples,
                                const char *span,
                                kg_samples **out);

// Those of one block.
kg_status kg_samples_of_block_at(kg_site at, kg_samples *samples, uint64_t block, kg_samples **out);

// Those of one multiprocessor.
kg_status kg_samples_of_multiprocessor_at(kg_site at,
                                          kg_samples *samples,
                                          size_t multiprocessor,
                                          kg_samples **out);

kg_status kg_samples_describe_at(kg_site at, kg_samples *samples, kg_samples_info *info);

// One of them, in the order in which they were recorded.
kg_status kg_samples_get_at(kg_site at, kg_samples *samples, size_t index, kg_sample *sample);

// The fewest cycles up to a mark that this fraction of them do not exceed: 0.5 for the median.
kg_status kg_samples_cycles_at(kg_site at,
                               kg_samples *samples,
                               uint32_t mark,
                               double fraction,
                               uint64_t *cycles);

// A table of them, for people.
kg_status kg_samples_table_at(kg_site at, kg_samples *samples, kg_text **out);

// Waits for its runs, and gives what has been measured since compiling or the last reset.
kg_status kg_executable_timings_at(kg_site at, kg_executable *executable, kg_timings **out);

// Waits for its runs, and forgets what has been measured.
kg_status kg_executable_reset_timings_at(kg_site at, kg_executable *executable);

kg_status kg_timings_describe_at(kg_site at, kg_timings *timings, kg_timings_info *info);

// One of the `KG_TIMINGS_REGIONS` or `KG_TIMINGS_LOOPS`, in the order written.
kg_status kg_timings_get_at(kg_site at,
                            kg_timings *timings,
                            uint32_t kind,
                            size_t index,
                            kg_statistics *statistics);

// The one of them with this label.
kg_status kg_timings_find_at(kg_site at,
                             kg_timings *timings,
                             uint32_t kind,
                             const char *label,
                             kg_statistics *statistics);

// A table of them, for people.
kg_status kg_timings_table_at(kg_site at, kg_timings *timings, kg_text **out);

// Waits for its runs, and gives where their time went.
kg_status kg_executable_profile_at(kg_site at, kg_executable *executable, kg_profile **out);

// Its summary, and the times of whole runs by the device's clock.
kg_status kg_profile_describe_at(kg_site at,
                                 kg_profile *profile,
                                 kg_profile_info *info,
                                 kg_statistics *statistics);

// One of its steps and that step's times. The one with the greatest total is first.
kg_status kg_profile_step_at(kg_site at,
                             kg_profile *profile,
                             size_t index,
                             kg_step_info *info,
                             kg_statistics *statistics);

// It in the form of a `KG_PROFILE_` constant.
kg_status kg_profile_text_at(kg_site at, kg_profile *profile, uint32_t form, kg_text **out);

// Writes `report.html`, `trace.json`, `plan.dot` and `profile.txt` to a folder, which is made if
// need be. Files of those names are replaced.
kg_status kg_profile_save_at(kg_site at, kg_profile *profile, const char *folder);

// Runs it again and again, until its time is steady. These are real runs, on a stream of its own.
kg_status kg_executable_benchmark_at(kg_site at,
                                     kg_executable *executable,
                                     const kg_benchmark_options *options,
                                     kg_benchmark **out);

// How it went, and the times of its runs by the host's clock.
kg_status kg_benchmark_describe_at(kg_site at,
                                   kg_benchmark *benchmark,
                                   kg_benchmark_info *info,
                                   kg_statistics *statistics);

// It as one line, for people.
kg_status kg_benchmark_text_at(kg_site at, kg_benchmark *benchmark, kg_text **out);

#ifdef __cplusplus
}
#endif

// `kg_options options = KG_INIT(kg_options);`
#ifdef __cplusplus
#define KG_INIT(type) [] { type made{}; made.struct_size = sizeof made; return made; }()
#else
#define KG_INIT(type) {.struct_size = sizeof(type)}
#endif

// The `kg_type` of a struct, or of any other plain data.
#define KG_STRUCT(type) ((kg_type)sizeof(type) << 32 | (kg_type)__alignof__(type) << 8)

// A grid of this many blocks, each of this many threads.
static inline kg_shape kg_blocks(kg_size blocks, kg_size threads) {
  kg_shape shape = KG_INIT(kg_shape);
  shape.grid[0] = blocks;
  shape.block[0] = threads;
  shape.grid[1] = shape.grid[2] = shape.block[1] = shape.block[2] = 1;
  return shape;
}

// At least this many threads, in blocks of 256. The kernel must leave the extra ones idle.
static inline kg_shape kg_linear(kg_size threads) {
  kg_shape shape = kg_blocks(threads, 256);
  shape.grid_unit = KG_GRID_THREADS;
  return shape;
}

static inline kg_site kg_site_of(const char *file, uint32_t line) {
  kg_site site = {file, line, 0};
  return site;
}

#define KG_HERE kg_site_of(__FILE__, __LINE__)

#define kg_release(...) kg_release_at(KG_HERE, __VA_ARGS__)
#define kg_formula_new(...) kg_formula_new_at(KG_HERE, __VA_ARGS__)
#define kg_buffer_zeros(...) kg_buffer_zeros_at(KG_HERE, __VA_ARGS__)
#define kg_buffer_pinned(...) kg_buffer_pinned_at(KG_HERE, __VA_ARGS__)
#define kg_buffer_borrow(...) kg_buffer_borrow_at(KG_HERE, __VA_ARGS__)
#define kg_buffer_slice(...) kg_buffer_slice_at(KG_HERE, __VA_ARGS__)
#define kg_buffer_cast(...) kg_buffer_cast_at(KG_HERE, __VA_ARGS__)
#define kg_buffer_size(...) kg_buffer_size_at(KG_HERE, __VA_ARGS__)
#define kg_buffer_memory(...) kg_buffer_memory_at(KG_HERE, __VA_ARGS__)
#define kg_buffer_upload(...) kg_buffer_upload_at(KG_HERE, __VA_ARGS__)
#define kg_buffer_download(...) kg_buffer_download_at(KG_HERE, __VA_ARGS__)
#define kg_buffer_queue_upload(...) kg_buffer_queue_upload_at(KG_HERE, __VA_ARGS__)
#define kg_buffer_queue_download(...) kg_buffer_queue_download_at(KG_HERE, __VA_ARGS__)
#define kg_download_poll(...) kg_download_poll_at(KG_HERE, __VA_ARGS__)
#define kg_download_wait(...) kg_download_wait_at(KG_HERE, __VA_ARGS__)
#define kg_condition_element(...) kg_condition_element_at(KG_HERE, __VA_ARGS__)
#define kg_condition_compare(...) kg_condition_compare_at(KG_HERE, __VA_ARGS__)
#define kg_condition_compare_elements(...) kg_condition_compare_elements_at(KG_HERE, __VA_ARGS__)
#define kg_condition_host(...) kg_condition_host_at(KG_HERE, __VA_ARGS__)
#define kg_condition_and(...) kg_condition_and_at(KG_HERE, __VA_ARGS__)
#define kg_condition_or(...) kg_condition_or_at(KG_HERE, __VA_ARGS__)
#define kg_condition_not(...) kg_condition_not_at(KG_HERE, __VA_ARGS__)
#define kg_device_cuda(...) kg_device_cuda_at(KG_HERE, __VA_ARGS__)
#define kg_device_reference(...) kg_device_reference_at(KG_HERE, __VA_ARGS__)
#define kg_device_describe(...) kg_device_describe_at(KG_HERE, __VA_ARGS__)
#define kg_stream_new(...) kg_stream_new_at(KG_HERE, __VA_ARGS__)
#define kg_stream_synchronize(...) kg_stream_synchronize_at(KG_HERE, __VA_ARGS__)
#define kg_built_new(...) kg_built_new_at(KG_HERE, __VA_ARGS__)
#define kg_module_compile(...) kg_module_compile_at(KG_HERE, __VA_ARGS__)
#define kg_module_load(...) kg_module_load_at(KG_HERE, __VA_ARGS__)
#define kg_module_kernel(...) kg_module_kernel_at(KG_HERE, __VA_ARGS__)
#define kg_module_variable(...) kg_module_variable_at(KG_HERE, __VA_ARGS__)
#define kg_kernel_borrow(...) kg_kernel_borrow_at(KG_HERE, __VA_ARGS__)
#define kg_kernel_with_twin(...) kg_kernel_with_twin_at(KG_HERE, __VA_ARGS__)
#define kg_kernel_twin(...) kg_kernel_twin_at(KG_HERE, __VA_ARGS__)
#define kg_kernel_unmodified(...) kg_kernel_unmodified_at(KG_HERE, __VA_ARGS__)
#define kg_kernel_name(...) kg_kernel_name_at(KG_HERE, __VA_ARGS__)
#define kg_device_launch(...) kg_device_launch_at(KG_HERE, __VA_ARGS__)
#define kg_device_residency(...) kg_device_residency_at(KG_HERE, __VA_ARGS__)
#define kg_device_size_new(...) kg_device_size_new_at(KG_HERE, __VA_ARGS__)
#define kg_executable_explain(...) kg_executable_explain_at(KG_HERE, __VA_ARGS__)
#define kg_graph_new(...) kg_graph_new_at(KG_HERE, __VA_ARGS__)
#define kg_graph_param(...) kg_graph_param_at(KG_HERE, __VA_ARGS__)
#define kg_graph_param_in(...) kg_graph_param_in_at(KG_HERE, __VA_ARGS__)
#define kg_graph_slot(...) kg_graph_slot_at(KG_HERE, __VA_ARGS__)
#define kg_graph_temp(...) kg_graph_temp_at(KG_HERE, __VA_ARGS__)
#define kg_graph_trip_index(...) kg_graph_trip_index_at(KG_HERE, __VA_ARGS__)
#define kg_graph_launch(...) kg_graph_launch_at(KG_HERE, __VA_ARGS__)
#define kg_graph_copy(...) kg_graph_copy_at(KG_HERE, __VA_ARGS__)
#define kg_graph_fill(...) kg_graph_fill_at(KG_HERE, __VA_ARGS__)
#define kg_graph_host(...) kg_graph_host_at(KG_HERE, __VA_ARGS__)
#define kg_graph_emit(...) kg_graph_emit_at(KG_HERE, __VA_ARGS__)
#define kg_binding_slot(...) kg_binding_slot_at(KG_HERE, __VA_ARGS__)
#define kg_binding_param(...) kg_binding_param_at(KG_HERE, __VA_ARGS__)
#define kg_graph_call(...) kg_graph_call_at(KG_HERE, __VA_ARGS__)
#define kg_graph_label(...) kg_graph_label_at(KG_HERE, __VA_ARGS__)
#define kg_graph_uses(...) kg_graph_uses_at(KG_HERE, __VA_ARGS__)
#define kg_token_new(...) kg_token_new_at(KG_HERE, __VA_ARGS__)
#define kg_graph_token(...) kg_graph_token_at(KG_HERE, __VA_ARGS__)
#define kg_loop_times(...) kg_loop_times_at(KG_HERE, __VA_ARGS__)
#define kg_loop_times_from(...) kg_loop_times_from_at(KG_HERE, __VA_ARGS__)
#define kg_loop_while(...) kg_loop_while_at(KG_HERE, __VA_ARGS__)
#define kg_loop_do_while(...) kg_loop_do_while_at(KG_HERE, __VA_ARGS__)
#define kg_loop_max_trips(...) kg_loop_max_trips_at(KG_HERE, __VA_ARGS__)
#define kg_loop_expect_trips(...) kg_loop_expect_trips_at(KG_HERE, __VA_ARGS__)
#define kg_loop_rotate(...) kg_loop_rotate_at(KG_HERE, __VA_ARGS__)
#define kg_loop_count_into(...) kg_loop_count_into_at(KG_HERE, __VA_ARGS__)
#define kg_loop_hit_limit_into(...) kg_loop_hit_limit_into_at(KG_HERE, __VA_ARGS__)
#define kg_graph_if(...) kg_graph_if_at(KG_HERE, __VA_ARGS__)
#define kg_graph_switch(...) kg_graph_switch_at(KG_HERE, __VA_ARGS__)
#define kg_graph_loop(...) kg_graph_loop_at(KG_HERE, __VA_ARGS__)
#define kg_graph_break(...) kg_graph_break_at(KG_HERE, __VA_ARGS__)
#define kg_graph_timed(...) kg_graph_timed_at(KG_HERE, __VA_ARGS__)
#define kg_graph_next_arm(...) kg_graph_next_arm_at(KG_HERE, __VA_ARGS__)
#define kg_graph_end(...) kg_graph_end_at(KG_HERE, __VA_ARGS__)
#define kg_graph_capture(...) kg_graph_capture_at(KG_HERE, __VA_ARGS__)
#define kg_device_import(...) kg_device_import_at(KG_HERE, __VA_ARGS__)
#define kg_device_adopt(...) kg_device_adopt_at(KG_HERE, __VA_ARGS__)
#define kg_graph_import(...) kg_graph_import_at(KG_HERE, __VA_ARGS__)
#define kg_executable_export(...) kg_executable_export_at(KG_HERE, __VA_ARGS__)
#define kg_executable_add_to_graph(...) kg_executable_add_to_graph_at(KG_HERE, __VA_ARGS__)
#define kg_communicator_new(...) kg_communicator_new_at(KG_HERE, __VA_ARGS__)
#define kg_communicator_abort(...) kg_communicator_abort_at(KG_HERE, __VA_ARGS__)
#define kg_graph_compile(...) kg_graph_compile_at(KG_HERE, __VA_ARGS__)
#define kg_device_optimize(...) kg_device_optimize_at(KG_HERE, __VA_ARGS__)
#define kg_executable_set(...) kg_executable_set_at(KG_HERE, __VA_ARGS__)
#define kg_executable_bind(...) kg_executable_bind_at(KG_HERE, __VA_ARGS__)
#define kg_executable_run(...) kg_executable_run_at(KG_HERE, __VA_ARGS__)
#define kg_executable_launch(...) kg_executable_launch_at(KG_HERE, __VA_ARGS__)
#define kg_executable_cancel(...) kg_executable_cancel_at(KG_HERE, __VA_ARGS__)
#define kg_executable_plan(...) kg_executable_plan_at(KG_HERE, __VA_ARGS__)
#define kg_run_poll(...) kg_run_poll_at(KG_HERE, __VA_ARGS__)
#define kg_run_wait(...) kg_run_wait_at(KG_HERE, __VA_ARGS__)
#define kg_probe_new(...) kg_probe_new_at(KG_HERE, __VA_ARGS__)
#define kg_probe_take(...) kg_probe_take_at(KG_HERE, __VA_ARGS__)
#define kg_samples_of_span(...) kg_samples_of_span_at(KG_HERE, __VA_ARGS__)
#define kg_samples_of_block(...) kg_samples_of_block_at(KG_HERE, __VA_ARGS__)
#define kg_samples_of_multiprocessor(...) kg_samples_of_multiprocessor_at(KG_HERE, __VA_ARGS__)
#define kg_samples_describe(...) kg_samples_describe_at(KG_HERE, __VA_ARGS__)
#define kg_samples_get(...) kg_samples_get_at(KG_HERE, __VA_ARGS__)
#define kg_samples_cycles(...) kg_samples_cycles_at(KG_HERE, __VA_ARGS__)
#define kg_samples_table(...) kg_samples_table_at(KG_HERE, __VA_ARGS__)
#define kg_executable_timings(...) kg_executable_timings_at(KG_HERE, __VA_ARGS__)
#define kg_executable_reset_timings(...) kg_executable_reset_timings_at(KG_HERE, __VA_ARGS__)
#define kg_timings_describe(...) kg_timings_describe_at(KG_HERE, __VA_ARGS__)
#define kg_timings_get(...) kg_timings_get_at(KG_HERE, __VA_ARGS__)
#define kg_timings_find(...) kg_timings_find_at(KG_HERE, __VA_ARGS__)
#define kg_timings_table(...) kg_timings_table_at(KG_HERE, __VA_ARGS__)
#define kg_executable_profile(...) kg_executable_profile_at(KG_HERE, __VA_ARGS__)
#define kg_profile_describe(...) kg_profile_describe_at(KG_HERE, __VA_ARGS__)
#define kg_profile_step(...) kg_profile_step_at(KG_HERE, __VA_ARGS__)
#define kg_profile_text(...) kg_profile_text_at(KG_HERE, __VA_ARGS__)
#define kg_profile_save(...) kg_profile_save_at(KG_HERE, __VA_ARGS__)
#define kg_executable_benchmark(...) kg_executable_benchmark_at(KG_HERE, __VA_ARGS__)
#define kg_benchmark_describe(...) kg_benchmark_describe_at(KG_HERE, __VA_ARGS__)
#define kg_benchmark_text(...) kg_benchmark_text_at(KG_HERE, __VA_ARGS__)

#endif
