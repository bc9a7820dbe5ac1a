// Asks the driver about a kernel, and describes a launch that it refused with all that the launch
// rules need to know.
#include "recorder.h"

int of_function(CUfunction function, CUfunction_attribute attribute) {
  int value = 0;
  return CALL(cuFuncGetAttribute, &value, attribute, function) || value < 0 ? 0 : value;
}

int of_device(CUdevice_attribute attribute) {
  int value = 0;
  CUdevice device;
  return CALL(cuCtxGetDevice, &device) || CALL(cuDeviceGetAttribute, &value, attribute, device) ? 0 : value;
}

CUfunction as_function(CUfunction function) {
  CUfunction loaded;
  if (!function || of_function(function, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)) return function;
  return CALL(cuKernelGetFunction, &loaded, (CUkernel)function) ? function : loaded;
}

const char *argument_of(const Launch *launch, size_t index, size_t *size) {
  const char *packed = NULL;
  size_t packed_size = 0, offset;
  if (CALL(cuFuncGetParamInfo, launch->function, index, &offset, size)) return NULL;
  if (launch->arguments) return launch->arguments[index];
  for (void **extra = launch->extra; extra && *extra; extra += 2) {
    if (extra[0] == CU_LAUNCH_PARAM_BUFFER_POINTER) packed = extra[1];
    if (extra[0] == CU_LAUNCH_PARAM_BUFFER_SIZE) packed_size = *(size_t *)extra[1];
  }
  return packed && offset + *size <= packed_size ? packed + offset : NULL;
}

void record_refused_launch(const Call *call, const Launch *launch, uint64_t stream) {
  const unsigned *grid = launch->grid, *block = launch->block, *cluster = launch->cluster;
  CUfunction f = as_function(launch->function);
  const char *name = NULL;
  int resident = 0, threads = block[0] * block[1] * block[2];
  if (f) CALL(cuFuncGetName, &name, f);
  if (f) CALL(cuOccupancyMaxActiveBlocksPerMultiprocessor, &resident, f, threads, launch->shared_bytes);

  Line line;
  begin_record(&line, call, STACK);
  put(&line, "{'launch_refused':{'stream':#,'name':$,'grid':[#,#,#],'block':[#,#,#],", stream, U(name),
      grid[0], grid[1], grid[2], block[0], block[1], block[2]);
  put(&line, "'shared_bytes':#,'cluster':[#,#,#],'cooperative':?,", launch->shared_bytes, cluster[0],
      cluster[1], cluster[2], launch->cooperative);
  put(&line, "'kernel':{'max_threads':#,'registers':#,'static_shared_bytes':#,'max_dynamic_shared_bytes':#,",
      of_function(f, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK), of_function(f, CU_FUNC_ATTRIBUTE_NUM_REGS),
      of_function(f, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES),
      of_function(f, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES));
  put(&line, "'cluster':[#,#,#],'needs_cluster':?,'large_clusters':?,'blocks_per_multiprocessor':#},",
      of_function(f, CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH),
      of_function(f, CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_HEIGHT),
      of_function(f, CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_DEPTH),
      of_function(f, CU_FUNC_ATTRIBUTE_CLUSTER_SIZE_MUST_BE_SET),
      of_function(f, CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED), resident);
#define D(name) of_device(CU_DEVICE_ATTRIBUTE_##name)
  put(&line, "'device':{'compute':[#,#],'multiprocessors':#,'threads_per_multiprocessor':#,",
      D(COMPUTE_CAPABILITY_MAJOR), D(COMPUTE_CAPABILITY_MINOR), D(MULTIPROCESSOR_COUNT),
      D(MAX_THREADS_PER_MULTIPROCESSOR));
  put(&line, "'threads_per_block':#,'block':[#,#,#],'grid':[#,#,#],'shared_bytes':#,'cooperative':?}}}",
      D(MAX_THREADS_PER_BLOCK), D(MAX_BLOCK_DIM_X), D(MAX_BLOCK_DIM_Y), D(MAX_BLOCK_DIM_Z),
      D(MAX_GRID_DIM_X), D(MAX_GRID_DIM_Y), D(MAX_GRID_DIM_Z), D(MAX_SHARED_MEMORY_PER_BLOCK_OPTIN),
      D(COOPERATIVE_LAUNCH));
  end_line(&line);
}
