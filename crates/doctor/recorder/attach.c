// Finds CUPTI and subscribes to it. The driver calls this while it starts, because the command
// names this library in CUDA_INJECTION64_PATH.
#include "recorder.h"

#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

struct Driver driver;

static CUpti_SubscriberHandle subscriber;
static __typeof__(cuptiEnableCallback) *enable;
static struct {
  Group group;
  CUpti_CallbackDomain domain;
  uint32_t id;
  bool is_on;
} grouped[128];
static size_t grouped_count;

void switch_group(Group group, bool on) {
  for (__typeof__(*grouped) *it = grouped; it < grouped + grouped_count; it++) {
    // These are switched for each capture, and a switch takes as long as a callback.
    bool stays_on = it->group == DRIVER_LAUNCHES && !was_called(it->id);
    if (it->group == group && it->is_on != (on || stays_on)) enable(it->is_on = !it->is_on, subscriber, it->domain, it->id);
  }
}

static void add_to(Group group, CUpti_CallbackDomain domain, uint32_t id) {
  if (group == ALWAYS || grouped_count == COUNT(grouped))
    enable(1, subscriber, domain, id);
  else
    grouped[grouped_count++] = (__typeof__(*grouped)){group, domain, id};
}

static void enable_calls(CUpti_CallbackDomain domain, __typeof__(cuptiGetCallbackName) *name_of) {
  for (uint32_t id = 1; id < CALL_IDS; id++) {
    const char *name;
    if (name_of(domain, id, &name)) continue;
    if (!is_profiling)
      add_to(learn_call(domain, id, name), domain, id);
    else if (learn_profiled_call(id, name))
      add_to(ALWAYS, domain, id);
  }
}

// Returns whether the search is over.
static bool subscribe(const char *path) {
  void *cupti = dlopen(path, RTLD_NOW);
  __typeof__(cuptiSubscribe) *join = cupti ? dlsym(cupti, "cuptiSubscribe") : NULL;
  __typeof__(cuptiGetCallbackName) *name_of = cupti ? dlsym(cupti, "cuptiGetCallbackName") : NULL;
  enable = cupti ? dlsym(cupti, "cuptiEnableCallback") : NULL;
  if (!join || !name_of || !enable) {
    const char *why = dlerror();
    if (strchr(path, '/')) record(NULL, NO_STACK, "{'cupti_unusable':{'why':$}}", U(why));
    return false;
  }
  CUptiResult result = join(&subscriber, on_callback, NULL);
  if (result == CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED) {
    record(NULL, NO_STACK, "'cupti_taken'");
    return true;
  }
  if (result) {
    char why[4200];
    snprintf(why, sizeof why, "%s: cuptiSubscribe returned %d", path, (int)result);
    record(NULL, NO_STACK, "{'cupti_unusable':{'why':$}}", U(why));
    return false;
  }
  if (is_profiling && !trace_activity(cupti)) {
    record(NULL, NO_STACK, "{'cupti_unusable':{'why':'it refuses to trace kernels'}}");
    return true;
  }
  int version = 0;
  CALL(cuDriverGetVersion, &version);
  record(NULL, NO_STACK, "{'attached':{'driver':#}}", version);
  enable_calls(CUPTI_CB_DOMAIN_DRIVER_API, name_of);
  if (!is_profiling) enable_calls(CUPTI_CB_DOMAIN_RUNTIME_API, name_of);
  const uint32_t nodes[] = {CUPTI_CBID_RESOURCE_GRAPHNODE_CREATED, CUPTI_CBID_RESOURCE_GRAPHNODE_CLONED,
                            CUPTI_CBID_RESOURCE_GRAPHNODE_DESTROY_STARTING};
  for (size_t at = 0; at < COUNT(nodes); at++) add_to(is_profiling ? ALWAYS : NODES, CUPTI_CB_DOMAIN_RESOURCE, nodes[at]);
  review_groups();
  return true;
}

static int find_loaded(struct dl_phdr_info *module, size_t size, void *path) {
  (void)size;
  if (!strstr(module->dlpi_name, "/libcupti")) return 0;
  *(const char **)path = module->dlpi_name;
  return 1;
}

__attribute__((visibility("default"))) int InitializeInjection(void) {
  const char *folder = getenv("KERNGRAPH_DOCTOR_FOLDER"), *loaded = NULL;
  if (recording || !folder || !ring_open(folder)) return 1;
  char program[4096] = "";
  if (readlink("/proc/self/exe", program, sizeof program - 1) < 0) *program = 0;
  record(NULL, NO_STACK, "{'started':{'pid':#,'program':$}}", getpid(), U(program));

  self.busy = true;
  is_profiling = getenv("KERNGRAPH_DOCTOR_PROFILE");
  void *cuda = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
#define X(name, suffix, version) driver.name##suffix##_ = dlsym(cuda, #name #suffix);
  DRIVER_CALLS(X)
#undef X
  python_setup();
  answer_at_timeout();

  // Two copies of CUPTI in one process would fight, so the program's own comes first.
  dl_iterate_phdr(find_loaded, &loaded);
  if (!loaded || !subscribe(loaded)) {
    const char *listed = getenv("KERNGRAPH_DOCTOR_CUPTI");
    char *paths = strdup(listed ? listed : ""), *rest = paths, *path;
    while ((path = strsep(&rest, "\n")) && !(*path && subscribe(path))) {}
    free(paths);
  }
  self.busy = false;
  return 1;
}

// Runs after the program's own exit handlers, which may still free things.
__attribute__((destructor)) static void at_exit(void) {
  // A signal's handler may call `exit` in the middle of a record.
  if (recording && !self.busy) record(NULL, NO_STACK, "'exited'");
}
