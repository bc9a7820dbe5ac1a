// What is recorded of the driver's calls on graphs and executables.
#include "recorder.h"

// Host nodes get a wrapper. The program's own parameters are left as they are.

static const CUDA_HOST_NODE_PARAMS *wrapped_host(const CUDA_HOST_NODE_PARAMS *given) {
  static _Thread_local CUDA_HOST_NODE_PARAMS copy;
  if (!given) return NULL;
  copy = (CUDA_HOST_NODE_PARAMS){wrap(given->fn), given->userData};
  return &copy;
}

static CUgraphNodeParams *wrapped_node(CUgraphNodeParams *given) {
  static _Thread_local CUgraphNodeParams copy;
  if (!given || given->type != CU_GRAPH_NODE_TYPE_HOST) return given;
  copy = *given;
  copy.host.fn = wrap(copy.host.fn);
  return &copy;
}

#define WRAPS(name, wrapper)                    \
  static void wrap_##name(const Call *call) {   \
    PARAMS(name);                               \
    p->nodeParams = wrapper(p->nodeParams);     \
  }
WRAPS(cuGraphAddHostNode, wrapped_host)
WRAPS(cuGraphHostNodeSetParams, wrapped_host)
WRAPS(cuGraphExecHostNodeSetParams, wrapped_host)
WRAPS(cuGraphAddNode, wrapped_node)
WRAPS(cuGraphAddNode_v2, wrapped_node)
WRAPS(cuGraphNodeSetParams, wrapped_node)
WRAPS(cuGraphExecNodeSetParams, wrapped_node)

static void host_node_read(const Call *call) {
  PARAMS(cuGraphHostNodeGetParams);
  if (!call->code) p->nodeParams->fn = unwrap(p->nodeParams->fn);
}

// Its parameters are those of the call that sets them.
static void node_read(const Call *call) {
  PARAMS(cuGraphNodeSetParams);
  if (!call->code && p->nodeParams->type == CU_GRAPH_NODE_TYPE_HOST)
    p->nodeParams->host.fn = unwrap(p->nodeParams->host.fn);
}

// Adding nodes.

static void node_refused(const Call *call, CUgraph graph, const char *kind) {
  if (call->code) record(call, STACK, "{'node_refused':{'graph':#,'kind':$}}", U(graph), U(kind));
}

static void plain_node_added(const Call *call) {
  PARAMS(cuGraphAddHostNode);
  node_refused(call, p->hGraph, call->watched->node);
}

static void note_source_of(const CUDA_MEMCPY3D *copy) {
  note_source_frame(copy->srcMemoryType == CU_MEMORYTYPE_HOST ? U(copy->srcHost) : copy->srcDevice);
}

static void copy_added(const Call *call) {
  PARAMS(cuGraphAddMemcpyNode);
  if (!call->code) note_source_of(p->copyParams);
  plain_node_added(call);
}

static void child_refused(const Call *call, CUgraph parent, CUgraph child, bool moved) {
  Line line;
  begin_record(&line, call, STACK);
  put(&line, "{'child_refused':{'parent':#,'moved':?,'child':", U(parent), moved);
  put_graph(&line, child);
  put(&line, "}}");
  end_line(&line);
}

static void child_added(const Call *call) {
  PARAMS(cuGraphAddChildGraphNode);
  if (call->code) child_refused(call, p->hGraph, p->childGraph, false);
}

static void cloned(const Call *call) {
  PARAMS(cuGraphClone);
  if (call->code) child_refused(call, NULL, p->originalGraph, false);
}

// From their second version on, a node's parameters may name a CUkernel in place of a function.
static CUDA_KERNEL_NODE_PARAMS_v1 first_version(const void *params, bool later) {
  CUDA_KERNEL_NODE_PARAMS_v1 kernel;
  memcpy(&kernel, params, sizeof kernel);
  if (later && !kernel.func) kernel.func = (CUfunction)((const CUDA_KERNEL_NODE_PARAMS_v2 *)params)->kern;
  return kernel;
}

static void kernel_refused(const Call *call, const void *params, bool later) {
  if (!call->code || !params) return;
  CUDA_KERNEL_NODE_PARAMS_v1 kernel = first_version(params, later);
  record_refused_launch(call, &(Launch)LAUNCH(kernel.func, (&kernel)), 0);
}

static void kernel_added(const Call *call) {
  PARAMS(cuGraphAddHostNode);
  kernel_refused(call, p->nodeParams, strstr(call->name, "_v2"));
}

static void added(const Call *call, CUgraphNode *node, CUgraph graph, const CUgraphNodeParams *params) {
  static const char *const KINDS[] = {
      [CU_GRAPH_NODE_TYPE_MEMCPY] = "copy", [CU_GRAPH_NODE_TYPE_HOST] = "host",
      [CU_GRAPH_NODE_TYPE_WAIT_EVENT] = "event_wait", [CU_GRAPH_NODE_TYPE_EVENT_RECORD] = "event_record",
      [CU_GRAPH_NODE_TYPE_EXT_SEMAS_SIGNAL] = "semaphore", [CU_GRAPH_NODE_TYPE_EXT_SEMAS_WAIT] = "semaphore",
      [CU_GRAPH_NODE_TYPE_MEM_ALLOC] = "allocation", [CU_GRAPH_NODE_TYPE_MEM_FREE] = "free",
      [CU_GRAPH_NODE_TYPE_BATCH_MEM_OP] = "memory_operation", [CU_GRAPH_NODE_TYPE_CONDITIONAL] = "conditional"};
  if (!params) return;
  unsigned type = params->type;
  if (!call->code && type == CU_GRAPH_NODE_TYPE_CONDITIONAL) {
    const CUgraph *bodies = params->conditional.phGraph_out;
    remember_bodies(*node, bodies, params->conditional.size);
    for (unsigned at = 0; at < params->conditional.size; at++)
      record(NULL, NO_STACK, "{'body_made':{'node':#,'body':#}}", U(*node), U(bodies[at]));
  } else if (call->code && type == CU_GRAPH_NODE_TYPE_GRAPH) {
    child_refused(call, graph, params->graph.graph, params->graph.ownership == CU_GRAPH_CHILD_GRAPH_OWNERSHIP_MOVE);
  } else if (!call->code && type == CU_GRAPH_NODE_TYPE_MEMCPY) {
    note_source_of(&params->memcpy.copyParams);
  } else if (type == CU_GRAPH_NODE_TYPE_KERNEL) {
    kernel_refused(call, &params->kernel, true);
  } else if (type < COUNT(KINDS) && KINDS[type]) {
    node_refused(call, graph, KINDS[type]);
  }
}

static void node_added(const Call *call) {
  PARAMS(cuGraphAddNode);
  added(call, p->phGraphNode, p->hGraph, p->nodeParams);
}

static void node_added_with_edges(const Call *call) {
  PARAMS(cuGraphAddNode_v2);
  added(call, p->phGraphNode, p->hGraph, p->nodeParams);
}

// Executables.

static void hide_nodes(const Call *call) {
  (void)call;
  self.makes_nodes = false;
  self.launches_to_record = 0;
}

static void instantiated_with(const Call *call, uint64_t flags) {
  PARAMS(cuGraphInstantiateWithFlags);
  Line line;
  begin_record(&line, call, STACK);
  put(&line, "{'instantiated':{'exec':#,'frees_on_launch':?,'graph':", call->code ? 0 : U(*p->phGraphExec),
      flags & CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH);
  put_graph(&line, p->hGraph);
  put(&line, "}}");
  end_line(&line);
  if (call->code) return;
  forget_updates();
  begin_trace();
  executable_made(*p->phGraphExec);
}

static void instantiated(const Call *call) { instantiated_with(call, 0); }

static void instantiated_with_flags(const Call *call) {
  PARAMS(cuGraphInstantiateWithFlags);
  instantiated_with(call, p->flags);
}

static void instantiated_with_params(const Call *call) {
  PARAMS(cuGraphInstantiateWithParams);
  instantiated_with(call, p->instantiateParams ? p->instantiateParams->flags : 0);
}

static void destroyed(const Call *call) {
  PARAMS(cuGraphLaunch);
  if (call->code) return;
  executable_destroyed(p->hGraph);
}

// The record comes first, for another thread may be given the same handle at once. Its place
// matters only if graphs allocate.
static void destroying(const Call *call) {
  PARAMS(cuGraphLaunch);
  hide_nodes(call);
  record(call, every_launch ? STACK : NO_STACK, "{'exec_destroyed':{'exec':#}}", U(p->hGraph));
}

// The record comes first, for the launch may crash, hang, or start a host function at once.
static void launching(const Call *call) {
  PARAMS(cuGraphLaunch);
  // Launched into a capture, the graph becomes a child node.
  self.makes_nodes = captures > 0;
  if (!captures) graph_launched(p->hGraph);
  record_lost_sources();
  bool matters = launch_matters(p->hGraph);
  if (traces_this_call() || matters)
    record(call, STACK, "{'launched':{'exec':#,'stream':#}}", U(p->hGraph), stream_of(call));
}

static void launched(const Call *call) {
  PARAMS(cuGraphLaunch);
  if (call->code) record(call, STACK, "{'launch_failed':{'exec':#,'stream':#}}", U(p->hGraph), stream_of(call));
}

static void updated_with(const Call *call, CUgraphExecUpdateResult result, CUgraphNode node) {
  PARAMS(cuGraphExecUpdate);
  (call->code ? forget_updates : capture_has_updated)();
  if (!call->code && self.repeated_capture) {
    record(NULL, NO_STACK, "{'updated_unseen':{'exec':#}}", U(p->hGraphExec));
    return;
  }
  Line line;
  begin_record(&line, call, STACK);
  put(&line, "{'updated':{'exec':#,'result':#,'node':#,'graph':", U(p->hGraphExec), result, U(node));
  put_graph(&line, p->hGraph);
  put(&line, "}}");
  end_line(&line);
  launches_matter_again();
}

static void updated(const Call *call) {
  PARAMS(cuGraphExecUpdate);
  bool told = call->code == CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE && p->updateResult_out && p->hErrorNode_out;
  updated_with(call, told ? *p->updateResult_out : 0, told ? *p->hErrorNode_out : NULL);
}

static void updated_with_info(const Call *call) {
  PARAMS(cuGraphExecUpdate_v2);
  bool told = call->code == CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE && p->resultInfo;
  updated_with(call, told ? p->resultInfo->result : 0, told ? p->resultInfo->errorNode : NULL);
}

// Every call that sets one node of an executable takes the executable, the node and one more word.
static void node_set_to(const Call *call, CUgraphNodeType type, const void *to, bool later) {
  PARAMS(cuGraphExecNodeSetParams);
  if (!to) return;
  Line line;
  begin_record(&line, call, STACK);
  put(&line, "{'node_set':{'exec':#,'node':#,'work':", U(p->hGraphExec), U(p->hNode));
  if (type == CU_GRAPH_NODE_TYPE_KERNEL) {
    CUDA_KERNEL_NODE_PARAMS_v1 kernel = first_version(to, later);
    // What the driver refused may not be readable.
    if (call->code) kernel.kernelParams = kernel.extra = NULL;
    put_kernel(&line, launch_of(&kernel), NULL);
  } else if (type == CU_GRAPH_NODE_TYPE_MEMCPY) {
    if (!call->code) note_source_of(to);
    put_copy(&line, to);
  } else if (type == CU_GRAPH_NODE_TYPE_MEMSET) {
    put_memset(&line, to);
  } else if (type == CU_GRAPH_NODE_TYPE_HOST) {
    const CUDA_HOST_NODE_PARAMS *host = to;
    put_host(&line, host->fn, host->userData);
  } else {
    put(&line, "{'child':");
    put_graph(&line, (CUgraph)to);
    put(&line, "}");
  }
  put(&line, "}}");
  end_line(&line);
  launches_matter_again();
}

#define SETS(handler, type)                                                          \
  static void handler(const Call *call) {                                            \
    PARAMS(cuGraphExecNodeSetParams);                                                \
    node_set_to(call, CU_GRAPH_NODE_TYPE_##type, p->nodeParams, strstr(call->name, "_v2")); \
  }
SETS(kernel_set, KERNEL)
SETS(copy_set, MEMCPY)
SETS(memset_set, MEMSET)
SETS(host_set, HOST)
SETS(child_set, GRAPH)

static void node_set(const Call *call) {
  PARAMS(cuGraphExecNodeSetParams);
  const CUgraphNodeParams *to = p->nodeParams;
  if (!to) return;
  if (to->type == CU_GRAPH_NODE_TYPE_MEMCPY) node_set_to(call, to->type, &to->memcpy.copyParams, true);
  else if (to->type == CU_GRAPH_NODE_TYPE_GRAPH) node_set_to(call, to->type, to->graph.graph, true);
  else if (to->type <= CU_GRAPH_NODE_TYPE_HOST) node_set_to(call, to->type, &to->kernel, true);
}

static void node_enabled(const Call *call) {
  PARAMS(cuGraphNodeSetEnabled);
  if (call->code) return;
  record(call, NO_STACK, "{'node_enabled':{'exec':#,'node':#,'on':?}}", U(p->hGraphExec), U(p->hNode), p->isEnabled);
  launches_matter_again();
}

#define ADDS(name, kind) {#name, plain_node_added, .node = kind}

const Watched GRAPH_CALLS[] = {
    {"cuGraphAddHostNode", plain_node_added, .node = "host", .before = wrap_cuGraphAddHostNode},
    {"cuGraphHostNodeSetParams", .before = wrap_cuGraphHostNodeSetParams},
    {"cuGraphNodeSetParams", .before = wrap_cuGraphNodeSetParams},
    {"cuGraphNodeSetParams_v2", .before = wrap_cuGraphNodeSetParams},
    {"cuGraphHostNodeGetParams", host_node_read},
    {"cuGraphNodeGetParams", node_read},
    {"cuGraphAddNode", node_added, .before = wrap_cuGraphAddNode},
    {"cuGraphAddNode_v2", node_added_with_edges, .before = wrap_cuGraphAddNode_v2},
    {"cuGraphAddNode_v3", node_added_with_edges, .before = wrap_cuGraphAddNode_v2},
    {"cuGraphAddKernelNode", kernel_added},
    {"cuGraphAddKernelNode_v2", kernel_added},
    {"cuGraphAddChildGraphNode", child_added},
    {"cuGraphClone", cloned},
    {"cuGraphAddMemcpyNode", copy_added, .node = "copy"},
    ADDS(cuGraphAddEventRecordNode, "event_record"),
    ADDS(cuGraphAddEventWaitNode, "event_wait"),
    ADDS(cuGraphAddExternalSemaphoresSignalNode, "semaphore"),
    ADDS(cuGraphAddExternalSemaphoresWaitNode, "semaphore"),
    ADDS(cuGraphAddBatchMemOpNode, "memory_operation"),
    ADDS(cuGraphAddMemAllocNode, "allocation"),
    ADDS(cuGraphAddMemFreeNode, "free"),

    {"cuGraphInstantiate", instantiated, .before = hide_nodes},
    {"cuGraphInstantiate_v2", instantiated, .before = hide_nodes},
    {"cuGraphInstantiateWithFlags", instantiated_with_flags, .before = hide_nodes},
    {"cuGraphInstantiateWithParams", instantiated_with_params, .before = hide_nodes},
    {"cuGraphExecDestroy", destroyed, .before = destroying},
    ON_STREAM(cuGraphLaunch, 8, .before = launching, .after = launched),
    {"cuGraphExecUpdate", updated, .before = hide_nodes},
    {"cuGraphExecUpdate_v2", updated_with_info, .before = hide_nodes},
    {"cuGraphExecKernelNodeSetParams", kernel_set},
    {"cuGraphExecKernelNodeSetParams_v2", kernel_set},
    {"cuGraphExecMemcpyNodeSetParams", copy_set},
    {"cuGraphExecMemsetNodeSetParams", memset_set},
    {"cuGraphExecHostNodeSetParams", host_set, .before = wrap_cuGraphExecHostNodeSetParams},
    {"cuGraphExecChildGraphNodeSetParams", child_set, .before = hide_nodes},
    {"cuGraphExecNodeSetParams", node_set, .before = wrap_cuGraphExecNodeSetParams},
    {"cuGraphNodeSetEnabled", node_enabled},
    {NULL},
};
