// Events, sources of copies and allocations that do not last as long as the graph needs them.
#include <sys/mman.h>

#include "driver_cases.cuh"

CASE(wait_for_a_captured_event) {
  CUstream stream = new_stream();
  CUevent last_use = new_event();
  CUdeviceptr state = new_int();
  begin(stream);
  LAUNCH(plus_one, 1, 0, stream, &state, &state);
  OK(cuEventRecord(last_use, stream));  // related
  run(instantiate(end(stream)), stream);
  if (fixed) OK(cuEventRecord(last_use, stream));
  OK_IF_FIXED(cuStreamWaitEvent(stream, last_use, 0));  // error[captured-event]
}

CASE(captured_wait_for_an_earlier_event) {
  CUstream stream = new_stream();
  CUevent last_use = new_event();
  CUdeviceptr state = new_int();
  LAUNCH(plus_one, 1, 0, stream, &state, &state);
  OK(cuEventRecord(last_use, stream));  // related
  begin(stream);
  LAUNCH(plus_one, 1, 0, stream, &state, &state);
  if (!fixed) cuStreamWaitEvent(stream, last_use, 0);  // error[capture-broken]
  CUgraph graph;
  OK_IF_FIXED(cuStreamEndCapture(stream, &graph));
}

CASE(synchronous_memset_in_a_capture) {
  CUstream stream = new_stream();
  CUdeviceptr value = new_int();
  begin(stream);
  OK(fixed ? cuMemsetD32Async(value, 0, 1, stream) : cuMemsetD32(value, 0, 1));  // related
  CUgraph graph;
  OK(cuStreamEndCapture(stream, &graph));  // warning[capture-empty]
}

__attribute__((noinline)) static CUgraph upload_seven(CUstream stream, int* pinned) {
  int seven = 7;
  CUdeviceptr value = new_int();
  begin(stream);
  OK(cuMemcpyHtoDAsync(value, pinned ? pinned : &seven, sizeof seven, stream));  // related
  return end(stream);
}

CASE(source_in_a_function_that_has_returned) {
  CUstream stream = new_stream();
  int* pinned = nullptr;
  if (fixed) OK(cuMemAllocHost((void**)&pinned, sizeof *pinned));
  OK(cuGraphLaunch(instantiate(upload_seven(stream, pinned)), stream));  // warning[pageable-copy]
  OK(cuStreamSynchronize(stream));
}

CASE_ALONE(source_that_outlives_its_graph) {
  CUstream stream = new_stream();
  CUdeviceptr value = new_int();
  int local = 7, *source = &local;
  if (fixed) OK(cuMemAllocHost((void**)&source, sizeof *source));
  begin(stream);
  OK(cuMemcpyHtoDAsync(value, source, sizeof *source, stream));  // related
  CUgraphExec exec = instantiate(end(stream));
  OK(cuGraphLaunch(exec, stream));  // note[pageable-copy]
  run(exec, stream, 100);
  OK(cuGraphExecDestroy(exec));
}

CASE_ALONE(crash_on_a_source_that_is_unmapped) {
  CUstream stream = new_stream();
  CUdeviceptr value = new_int();
  void* source = mmap(nullptr, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (fixed) OK(cuMemAllocHost(&source, 4096));
  begin(stream);
  OK(cuMemcpyHtoDAsync(value, source, sizeof(int), stream));  // related
  CUgraphExec exec = instantiate(end(stream));
  if (!fixed) munmap(source, 4096);
  cuGraphLaunch(exec, stream);  // warning[pageable-copy]
  cuStreamSynchronize(stream);
}

CASE(executable_destroyed_before_its_allocation) {
  CUstream stream = new_stream();
  CUdeviceptr result;
  begin(stream);
  OK(cuMemAllocAsync(&result, 4096, stream));  // related
  CUgraphExec exec = instantiate(end(stream));
  run(exec, stream);
  if (fixed) OK(cuMemFree(result));
  OK(cuGraphExecDestroy(exec));  // note[allocation-outlives-executable]
  if (!fixed) OK(cuMemFree(result));
}
