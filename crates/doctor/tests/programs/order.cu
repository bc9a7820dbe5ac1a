// Launches that race with another stream. CUDA gives no error.
#include "cases.cuh"

static cudaGraphExec_t adder(cudaStream_t stream, int* value) {
  begin(stream);
  add_one<<<1, 1, 0, stream>>>(value);  // related
  return instantiate(end(stream));
}

CASE(input_written_on_another_stream) {
  cudaStream_t stream = new_stream(), other = new_stream();
  int *input = new_ints(), *batch = new_ints();
  cudaEvent_t written;
  OK(cudaEventCreate(&written));
  cudaGraphExec_t exec = adder(stream, input);
  OK(cudaMemcpyAsync(input, batch, sizeof(int), cudaMemcpyDefault, other));  // related
  OK(cudaEventRecord(written, other));
  if (fixed) OK(cudaStreamWaitEvent(stream, written));
  OK(cudaGraphLaunch(exec, stream));  // note[launch-not-ordered]
  OK(cudaDeviceSynchronize());
}

// Neither twin has a fault.
CASE(each_way_to_order_two_streams) {
  cudaStream_t stream = new_stream(), other = new_stream(), third = new_stream(), blocking = new_stream(0);
  int *input = new_ints(), *unrelated = new_ints(), seen;
  cudaEvent_t event;
  OK(cudaEventCreate(&event));
  cudaGraphExec_t exec = adder(stream, input);
  for (int way = 0; way < 7; way++) {
    OK(cudaMemsetAsync(way == 0 ? unrelated : input, 0, sizeof(int), way == 1 ? nullptr : other));
    OK(cudaEventRecord(event, other));
    if (way == 2) OK(cudaStreamSynchronize(other));
    if (way == 3) OK(cudaEventSynchronize(event));
    if (way == 4) while (cudaEventQuery(event) == cudaErrorNotReady) continue;
    if (way == 5) OK(cudaMemcpyAsync(&seen, unrelated, sizeof seen, cudaMemcpyDeviceToHost, other));
    if (way == 6) {
      OK(cudaStreamWaitEvent(third, event));
      OK(cudaEventRecord(event, third));
      OK(cudaStreamWaitEvent(stream, event));
    }
    OK(cudaGraphLaunch(exec, way == 1 ? blocking : stream));
    OK(cudaDeviceSynchronize());
  }
}

__global__ void convert(const int* from, int* to) { *to = *from; }

CASE(input_written_by_a_kernel) {
  cudaStream_t stream = new_stream(), other = new_stream();
  int *input = new_ints(), *batch = new_ints();
  cudaGraphExec_t exec = adder(stream, input);
  convert<<<1, 1, 0, fixed ? stream : other>>>(batch, input);  // related
  OK(cudaGraphLaunch(exec, stream));  // note[launch-not-ordered]
  OK(cudaDeviceSynchronize());
}

// Neither twin has a fault.
CASE(table_read_on_two_streams) {
  cudaStream_t stream = new_stream(), other = new_stream();
  int *table = new_ints(), *ours = new_ints(), *theirs = new_ints();
  begin(stream);
  convert<<<1, 1, 0, stream>>>(table, ours);
  cudaGraphExec_t exec = instantiate(end(stream));
  convert<<<1, 1, 0, other>>>(table, theirs);
  OK(cudaGraphLaunch(exec, stream));
  OK(cudaDeviceSynchronize());
}
