// What is remembered of each kernel, and of the last launch. A launch outside a capture is too
// frequent to have a record of its own.
#include "recorder.h"

#include <pthread.h>

enum { KERNELS = 4096, SLOTS = 4 * KERNELS };

typedef struct {
  CUfunction function;
  unsigned arguments;
  bool clustered, launched;
} Kernel;

// A kernel is found by its CUfunction, and by its CUkernel. Handles are only compared, since what
// they refer to may have been unloaded.
typedef struct {
  CUfunction handle;
  Kernel *kernel;
} Slot;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Slot slots[SLOTS];
static Kernel kernels[KERNELS];
static size_t handles;
static struct {
  CUfunction kernel;
  CUgraphExec exec;
  bool clustered;
} last;

static Slot *slot_of(CUfunction handle) {
  size_t at = (U(handle) * 0x9e3779b97f4a7c15 >> 32) % SLOTS;
  while (slots[at].handle && slots[at].handle != handle) at = (at + 1) % SLOTS;
  return &slots[at];
}

static void forget_all(void) {
  if (handles) memset(slots, 0, sizeof slots);
  handles = 0;
}

void forget_kernels(const Call *call) {
  (void)call;
  pthread_mutex_lock(&lock);
  forget_all();
  pthread_mutex_unlock(&lock);
}

// Returns with the lock held. The questions that fail are slow, so they are asked once.
static Kernel *lock_kernel(CUfunction handle) {
  pthread_mutex_lock(&lock);
  Kernel *known = slot_of(handle)->kernel;
  if (known || !handle) return known;
  pthread_mutex_unlock(&lock);

  Kernel kernel = {as_function(handle)};
  size_t offset, size;
  bool loaded = of_function(kernel.function, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK);
  while (!CALL(cuFuncGetParamInfo, kernel.function, kernel.arguments, &offset, &size)) kernel.arguments++;
  kernel.clustered = of_function(kernel.function, CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH);

  pthread_mutex_lock(&lock);
  if (!loaded) return NULL;
  if (handles == KERNELS) forget_all();
  Kernel *place = &kernels[handles++];
  Slot *slot = slot_of(kernel.function);
  if (!slot->kernel) *place = kernel, *slot = (Slot){kernel.function, place};
  *slot_of(handle) = (Slot){handle, slot->kernel};
  return slot->kernel;
}

Signature signature_of(CUfunction handle) {
  const Kernel *kernel = lock_kernel(handle);
  Signature signature = {handle, kernel ? kernel->arguments : 0, kernel && kernel->clustered};
  bool is_kernel = kernel && kernel->function != handle;
  pthread_mutex_unlock(&lock);
  if (is_kernel && CALL(cuKernelGetFunction, &signature.function, (CUkernel)handle)) return (Signature){handle};
  return signature;
}

void kernel_launched(const Call *call, const Launch *launch) {
  Kernel *kernel = lock_kernel(launch->function);
  CUfunction function = kernel ? kernel->function : NULL;
  bool first = kernel && !kernel->launched;
  last = (__typeof__(last)){function, NULL, launch->cluster[0] || (kernel && kernel->clustered)};
  if (kernel) kernel->launched = true;
  pthread_mutex_unlock(&lock);
  if (!first) return;
  // After a fault the driver no longer tells names.
  const char *name = NULL;
  CALL(cuFuncGetName, &name, signature_of(launch->function).function);
  record(call, STACK, "{'kernel_named':{'kernel':#,'name':$}}", U(function), U(name));
}

void graph_launched(CUgraphExec exec) {
  pthread_mutex_lock(&lock);
  last = (__typeof__(last)){.exec = exec};
  pthread_mutex_unlock(&lock);
}

void record_last_launch(void) {
  pthread_mutex_lock(&lock);
  __typeof__(last) seen = last;
  pthread_mutex_unlock(&lock);
  record(NULL, NO_STACK, "{'last_launch':{'kernel':#,'clustered':?,'exec':#,'graphs_watched':?}}", U(seen.kernel),
         seen.clustered, U(seen.exec), watches_graph_launches());
}
