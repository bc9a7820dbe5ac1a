// Describes a graph by asking the driver, so that it does not matter how the graph was built.
#include "recorder.h"

#include <pthread.h>
#include <search.h>
#include <stdlib.h>

enum { MOST_ARGUMENT_BYTES = 256 };

// The driver has no call that returns a conditional node's bodies.
typedef struct {
  CUgraphNode node;
  unsigned count;
  CUgraph graphs[];
} Bodies;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *all_bodies;

static int compare(const void *a, const void *b) { return memcmp(a, b, sizeof(CUgraphNode)); }

static Bodies *find_bodies(CUgraphNode node, bool take) {
  pthread_mutex_lock(&lock);
  Bodies **found = tfind(&node, &all_bodies, compare), *bodies = found ? *found : NULL;
  if (bodies && take) tdelete(bodies, &all_bodies, compare);
  pthread_mutex_unlock(&lock);
  return bodies;
}

void forget_bodies(CUgraphNode node) { free(find_bodies(node, true)); }

void remember_bodies(CUgraphNode node, const CUgraph *graphs, unsigned count) {
  forget_bodies(node);
  Bodies *bodies = malloc(sizeof *bodies + count * sizeof *graphs);
  if (!bodies) return;
  *bodies = (Bodies){node, count};
  memcpy(bodies->graphs, graphs, count * sizeof *graphs);
  pthread_mutex_lock(&lock);
  tsearch(bodies, &all_bodies, compare);
  pthread_mutex_unlock(&lock);
}

CUmemorytype memory_type(uint64_t address) {
  CUpointer_attribute attribute = CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
  unsigned found = 0;
  void *out = &found;
  return CALL(cuPointerGetAttributes, 1, &attribute, &out, address) ? CU_MEMORYTYPE_DEVICE : found;
}

// The words of one argument that could be addresses.
static void put_addresses(Line *line, size_t index, const char *bytes, size_t size) {
  for (size_t at = 0; at + 8 <= size; at += 8) {
    uint64_t word;
    memcpy(&word, bytes + at, 8);
    if (!(word >> 32) || word >> 57) continue;
    separate(line);
    put(line, "[#,?,#,?]", index, size == 8, word, size == 8 && has_freed && !memory_type(word));
  }
}

static CUlaunchAttributeValue attribute_of(CUgraphNode node, unsigned attribute) {
  CUlaunchAttributeValue value;
  memset(&value, 0, sizeof value);
  if (node && CALL(cuGraphKernelNodeGetAttribute, node, attribute, &value)) memset(&value, 0, sizeof value);
  return value;
}

Launch launch_of(const CUDA_KERNEL_NODE_PARAMS_v1 *kernel) {
  Launch launch = LAUNCH(kernel->func, kernel);
  launch.arguments = kernel->kernelParams, launch.extra = kernel->extra;
  return launch;
}

// A profile finds from these which kernels could be fused.
static void put_launch(Line *line, const Launch *launch, unsigned arguments) {
  const unsigned *grid = launch->grid, *block = launch->block;
  put(line, "'launch':{'shape':[[#,#,#],[#,#,#]],'arguments':[", grid[0], grid[1], grid[2], block[0], block[1], block[2]);
  for (size_t at = 0, size; at < arguments; at++) {
    const unsigned char *bytes = (const unsigned char *)argument_of(launch, at, &size);
    put(line, at ? ",[" : "[");
    for (size_t byte = 0; bytes && size <= MOST_ARGUMENT_BYTES && byte < size; byte++) put(line, byte ? ",#" : "#", bytes[byte]);
    put(line, "]");
  }
  put(line, "]},");
}

void put_kernel(Line *line, Launch launch, CUgraphNode node) {
  Signature signature = signature_of(launch.function);
  launch.function = signature.function;
  const char *name = NULL;
  if (launch.function) CALL(cuFuncGetName, &name, launch.function);
  put(line, "{'kernel':{'name':$,'cooperative':?,'shared_bytes':#,", U(name),
      attribute_of(node, CU_LAUNCH_ATTRIBUTE_COOPERATIVE).cooperative, launch.shared_bytes);
  unsigned cluster[3];
  CUlaunchAttributeValue value = attribute_of(node, CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION);
  memcpy(cluster, &value.clusterDim, sizeof cluster);
  if (cluster[0]) put(line, "'cluster':[#,#,#],", cluster[0], cluster[1], cluster[2]);
  if (signature.clustered) put(line, "'compiled_cluster':true,");
  if (node) put_eager(line, &launch);
  if (is_profiling) put_launch(line, &launch, signature.arguments);
  put(line, "'addresses':[");
  for (size_t at = 0, size; at < signature.arguments && !is_profiling; at++) {
    const char *bytes = argument_of(&launch, at, &size);
    if (bytes) put_addresses(line, at, bytes, size);
  }
  put(line, "]}}");
}

static void put_end(Line *line, bool source, CUmemorytype type, const void *host, CUdeviceptr device) {
  uint64_t address = type == CU_MEMORYTYPE_HOST ? U(host) : type == CU_MEMORYTYPE_ARRAY ? 0 : device;
  CUmemorytype found = address ? memory_type(address) : CU_MEMORYTYPE_DEVICE;
  // Nor does the driver know a graph's own allocation, before the launch that makes it.
  if (!found && type != CU_MEMORYTYPE_HOST && !host_can_read(address, &(char){0}, 1)) found = CU_MEMORYTYPE_DEVICE;
  if (source && !found) note_pageable_source(address);
  const char *space = found == CU_MEMORYTYPE_HOST ? "pinned" : found ? "device" : "pageable";
  put(line, "{'address':#,'space':$}", address, U(space));
}

void put_copy(Line *line, const CUDA_MEMCPY3D *copy) {
  put(line, "{'copy':{'extent':[#,#,#],'from':", copy->WidthInBytes, copy->Height, copy->Depth);
  put_end(line, true, copy->srcMemoryType, copy->srcHost, copy->srcDevice);
  put(line, ",'to':");
  put_end(line, false, copy->dstMemoryType, copy->dstHost, copy->dstDevice);
  put(line, "}}");
}

void put_memset(Line *line, const CUDA_MEMSET_NODE_PARAMS *fill) {
  put(line, "{'memset':{'address':#,'extent':[#,#]}}", fill->dst, fill->width * fill->elementSize, fill->height);
}

void put_host(Line *line, CUhostFn function, void *data) {
  put(line, "{'host':{'function':#,'first':#}}", U(unwrap(function)), U(data));
}

static void put_work(Line *line, CUgraphNode node) {
  union {
    CUDA_KERNEL_NODE_PARAMS_v1 kernel;
    CUDA_MEMCPY3D copy;
    CUDA_MEMSET_NODE_PARAMS fill;
    CUDA_HOST_NODE_PARAMS host;
    CUDA_MEM_ALLOC_NODE_PARAMS allocation;
    CUdeviceptr freed;
    CUgraph child;
  } is;
  memset(&is, 0, sizeof is);
  CUgraphNodeType type;
  if (CALL(cuGraphNodeGetType, node, &type)) return put(line, "'unknown'");
  switch ((int)type) {
    case CU_GRAPH_NODE_TYPE_KERNEL:
      CALL(cuGraphKernelNodeGetParams, node, &is.kernel);
      return put_kernel(line, launch_of(&is.kernel), node);
    case CU_GRAPH_NODE_TYPE_MEMCPY:
      CALL(cuGraphMemcpyNodeGetParams, node, &is.copy);
      return put_copy(line, &is.copy);
    case CU_GRAPH_NODE_TYPE_MEMSET:
      CALL(cuGraphMemsetNodeGetParams, node, &is.fill);
      return put_memset(line, &is.fill);
    case CU_GRAPH_NODE_TYPE_HOST:
      CALL(cuGraphHostNodeGetParams, node, &is.host);
      return put_host(line, is.host.fn, is.host.userData);
    case CU_GRAPH_NODE_TYPE_GRAPH:
      CALL(cuGraphChildGraphNodeGetGraph, node, &is.child);
      put(line, "{'child':");
      put_graph(line, is.child);
      return put(line, "}");
    case CU_GRAPH_NODE_TYPE_CONDITIONAL: {
      const Bodies *bodies = find_bodies(node, false);
      put(line, "{'conditional':[");
      for (unsigned at = 0; bodies && at < bodies->count; at++) {
        separate(line);
        put_graph(line, bodies->graphs[at]);
      }
      return put(line, "]}");
    }
    case CU_GRAPH_NODE_TYPE_MEM_ALLOC:
      record_every_launch();
      CALL(cuGraphMemAllocNodeGetParams, node, &is.allocation);
      return put(line, "{'allocation':{'address':#,'bytes':#}}", is.allocation.dptr, is.allocation.bytesize);
    case CU_GRAPH_NODE_TYPE_MEM_FREE:
      record_every_launch();
      CALL(cuGraphMemFreeNodeGetParams, node, &is.freed);
      return put(line, "{'free':{'address':#}}", is.freed);
    case CU_GRAPH_NODE_TYPE_EVENT_RECORD: return put(line, "'event_record'");
    case CU_GRAPH_NODE_TYPE_EMPTY: return put(line, "'empty'");
    case CU_GRAPH_NODE_TYPE_WAIT_EVENT: return put(line, "'event_wait'");
    case CU_GRAPH_NODE_TYPE_BATCH_MEM_OP: return put(line, "'memory_operation'");
    case CU_GRAPH_NODE_TYPE_EXT_SEMAS_SIGNAL:
    case CU_GRAPH_NODE_TYPE_EXT_SEMAS_WAIT: return put(line, "'semaphore'");
    default: return put(line, "'unknown'");
  }
}

// The older call fails once an edge is programmatic.
static CUresult dependencies(CUgraphNode node, CUgraphNode *nodes, CUgraphEdgeData *edges, size_t *count) {
  if (driver.cuGraphNodeGetDependencies_v2_) return driver.cuGraphNodeGetDependencies_v2_(node, nodes, edges, count);
  return CALL(cuGraphNodeGetDependencies, node, nodes, count);
}

static void put_node(Line *line, CUgraphNode node) {
  size_t count = 0;
  dependencies(node, NULL, NULL, &count);
  CUgraphNode *before = malloc(count * (sizeof *before + sizeof(CUgraphEdgeData)));
  if (!count || !before || dependencies(node, before, (CUgraphEdgeData *)(before + count), &count)) count = 0;
  put(line, "{'id':#,'after':[", U(node));
  for (size_t at = 0; at < count; at++) put(line, at ? ",#" : "#", U(before[at]));
  free(before);
  put(line, "],'work':");
  put_work(line, node);
  put(line, "}");
}

void put_graph(Line *line, CUgraph graph) {
  size_t count = 0;
  if (graph) CALL(cuGraphGetNodes, graph, NULL, &count);
  CUgraphNode *nodes = malloc(count * sizeof *nodes);
  if (!count || !nodes || CALL(cuGraphGetNodes, graph, nodes, &count)) count = 0;
  put(line, "{'id':#,'nodes':[", U(graph));
  for (size_t at = 0; at < count; at++) {
    separate(line);
    put_node(line, nodes[at]);
  }
  put(line, "]}");
  free(nodes);
}
