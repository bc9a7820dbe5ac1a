// What `kerngraph profile` records of the driver's calls: when each began and ended, and where.
//
// A record is written after its call, so that the device is already at work. The time that this takes
// is counted, and the command leaves it out of its estimates.
#include "recorder.h"

bool is_profiling;

typedef enum {
  UNTIMED,
  // Its host functions are wrapped, and no more.
  WRAPS,
  BEGIN_CAPTURE, END_CAPTURE, ADD_NODE, INSTANTIATE, UPDATE, SET_NODE, DESTROY, LAUNCH, KERNEL, TRANSFER, WAIT,
} Act;

// The first prefix that fits counts.
static const struct {
  const char *prefix;
  Act act;
} ACTS[] = {
    {"cuStreamBeginCapture", BEGIN_CAPTURE}, {"cuStreamBeginRecapture", BEGIN_CAPTURE},
    {"cuStreamEndCapture", END_CAPTURE}, {"cuGraphAdd", ADD_NODE}, {"cuGraphInstantiate", INSTANTIATE},
    {"cuGraphExecUpdate", UPDATE}, {"cuGraphExecDestroy", DESTROY}, {"cuGraphExecGet", UNTIMED},
    {"cuGraphExec", SET_NODE}, {"cuGraphNodeSetEnabled", SET_NODE}, {"cuGraphLaunch", LAUNCH},
    {"cuLaunchKernel", KERNEL}, {"cuLaunchCooperativeKernel", KERNEL}, {"cuMemcpy", TRANSFER}, {"cuMemset", TRANSFER},
    {"cuStreamSynchronize", WAIT}, {"cuCtxSynchronize", WAIT}, {"cuEventSynchronize", WAIT},
    {"cuLaunchHostFunc", WRAPS}, {"cuGraphHostNode", WRAPS}, {"cuGraphNodeSetParams", WRAPS},
    {"cuGraphNodeGetParams", WRAPS},
};

static struct {
  Act act;
  const Watched *watched;
} known[CALL_IDS];

static _Thread_local struct {
  uint64_t began, overhead;
  bool hides_nodes, made_node;
} timing;

bool learn_profiled_call(uint32_t id, const char *name) {
  for (size_t at = 0; at < COUNT(ACTS); at++) {
    if (strncmp(name, ACTS[at].prefix, strlen(ACTS[at].prefix))) continue;
    Act act = known[id].act = ACTS[at].act;
    // The doctor's handlers wrap host functions, and note the bodies of conditional nodes.
    if (act == WRAPS || act == ADD_NODE || act == SET_NODE) known[id].watched = find_watched(name);
    return act != UNTIMED;
  }
  return false;
}

static void record_device_once(void) {
  static atomic_bool is_known;
  char name[256] = "";
  CUdevice device;
  if (is_known || CALL(cuCtxGetDevice, &device) || atomic_exchange(&is_known, true)) return;
  CALL(cuDeviceGetName, name, sizeof name - 1, device);
  int sm = 10 * of_device(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) + of_device(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  record(NULL, NO_STACK, "{'device':{'name':$,'sm':#}}", U(name), sm);
}

static uint64_t function_of(const Call *call) {
  PARAMS(cuLaunchKernel);
  return strstr(call->name, "Ex") ? U(((const cuLaunchKernelEx_params *)call->params)->f) : U(p->f);
}

static void put_act(Line *line, const Call *call, Act act) {
  // Each call on an executable takes it first.
  PARAMS(cuGraphLaunch);
  switch (act) {
    case BEGIN_CAPTURE: return put(line, "'begin_capture'");
    case END_CAPTURE: return put(line, "'end_capture'");
    case ADD_NODE: return put(line, "'add_node'");
    case UPDATE: return put(line, "{'update':#}", U(p->hGraph));
    case SET_NODE: return put(line, "{'set_node':#}", U(p->hGraph));
    case DESTROY: return put(line, "{'destroy':#}", U(p->hGraph));
    case LAUNCH: return put(line, "{'launch':#}", U(p->hGraph));
    case WAIT: return put(line, "'wait'");
    case INSTANTIATE: {
      const cuGraphInstantiateWithFlags_params *made = call->params;
      put(line, "{'instantiate':{'exec':#,'id':#,'graph':", U(*made->phGraphExec), executable_id(*made->phGraphExec));
      put_graph(line, made->hGraph);
      return put(line, "}}");
    }
    default: return put(line, "'queue'");
  }
}

static void record_call(const Call *call, Act act, uint32_t correlation, uint64_t ended) {
  // Work that is captured has no activity of its own.
  if (act == WRAPS || ((act == KERNEL || act == TRANSFER) && timing.made_node)) return;
  record_device_once();
  uint64_t stack = 0;
  if (act == INSTANTIATE || act == UPDATE) stack = stack_id();
  if (act == LAUNCH || act == TRANSFER || act == KERNEL) stack = quick_stack_id(act == KERNEL ? function_of(call) : U(call->name));
  Line line;
  begin_line(&line);
  put(&line, "'thread':#,'stack':#,'what':{'timed':{'began':#,'ended':#,'overhead':#,'correlation':#,'act':", thread_id(),
      stack, timing.began, ended, timing.overhead, correlation);
  put_act(&line, call, act);
  put(&line, "}}");
  end_line(&line);
}

void on_profiled_node(CUpti_CallbackId id, const CUpti_ResourceData *resource) {
  if (timing.hides_nodes) return;
  uint64_t began = now();
  timing.made_node = self.makes_nodes = true;
  self.in_driver_call = false;
  on_resource(id, resource);
  timing.overhead += now() - began;
}

void on_profiled_call(CUpti_CallbackId id, const CUpti_CallbackData *api) {
  Act act = known[id].act;
  const Watched *watched = known[id].watched;
  Call call = {api->functionName, api->functionParams, api->context, 0, false, watched};
  if (api->callbackSite == CUPTI_API_ENTER) {
    if (watched && watched->before) watched->before(&call);
    // An executable is made of copies of the nodes, which no program sees.
    timing.hides_nodes = act == INSTANTIATE || act == UPDATE || act == SET_NODE || act == DESTROY || act == LAUNCH;
    timing.made_node = false;
    timing.began = now();
    return;
  }
  uint64_t ended = now();
  timing.hides_nodes = false;
  call.code = *(const int *)api->functionReturnValue;
  if (call.code) return;
  if (watched && watched->after && act != SET_NODE) watched->after(&call);
  record_call(&call, act, api->correlationId, ended);
  timing.overhead += now() - ended;
}
