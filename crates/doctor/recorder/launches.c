// What is remembered of each kernel, and of the last launch. A launch outside a capture is too
// frequent to have a record of its own.
#include "recorder.h"

#include <pthread.h>

enum { KERNELS = 4096, SLOTS = 4 * KERNELS };
// The grid and the first arguments are followed. Reading them takes time, so only a kernel's first
// launches are read.
enum { VALUES = 16, READ_LAUNCHES = 1024 };

typedef struct {
  uint64_t bits;
  // 0 unless it is the grid, or an argument of 4 or 8 bytes.
  size_t size;
} Value;

typedef struct {
  // The last three that each differed from the one before, and the bounds of all.
  uint64_t latest[3], least, most;
  unsigned changes;
} Series;

typedef struct {
  CUfunction function;
  unsigned arguments, least_shared_bytes;
  uint64_t launches;
  bool clustered;
  Series series[VALUES];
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

static Value value_of(const Launch *launch, size_t at) {
  if (!at) return (Value){U(launch->grid[0]) * launch->grid[1] * launch->grid[2], 8};
  Value value = {0};
  const char *bytes = argument_of(launch, at - 1, &value.size);
  if (!bytes || (value.size != 4 && value.size != 8)) return (Value){0};
  memcpy(&value.bits, bytes, value.size);
  return value;
}

static void extend(Series *series, uint64_t bits) {
  if (series->changes && bits == series->latest[2]) return;
  if (!series->changes++ || bits < series->least) series->least = bits;
  if (bits > series->most) series->most = bits;
  memmove(series->latest, series->latest + 1, 2 * sizeof bits);
  series->latest[2] = bits;
}

static void read_launch(Launch launch) {
  Signature signature = signature_of(launch.function);
  launch.function = signature.function;
  Value values[VALUES] = {0};
  for (size_t at = 0; at < VALUES && at <= signature.arguments; at++) values[at] = value_of(&launch, at);
  Kernel *kernel = lock_kernel(launch.function);
  for (size_t at = 0; kernel && at < VALUES; at++)
    if (values[at].size) extend(&kernel->series[at], values[at].bits);
  pthread_mutex_unlock(&lock);
}

void kernel_launched(const Call *call, const Launch *launch) {
  Kernel *kernel = lock_kernel(launch->function);
  CUfunction function = kernel ? kernel->function : NULL;
  uint64_t count = kernel ? ++kernel->launches : 0;
  last = (__typeof__(last)){function, NULL, launch->cluster[0] || (kernel && kernel->clustered)};
  if (count == 1 || (kernel && launch->shared_bytes < kernel->least_shared_bytes))
    kernel->least_shared_bytes = launch->shared_bytes;
  pthread_mutex_unlock(&lock);

  if (count == 1) {
    // After a fault the driver no longer tells names.
    const char *name = NULL;
    CALL(cuFuncGetName, &name, signature_of(launch->function).function);
    record(call, STACK, "{'kernel_named':{'kernel':#,'name':$}}", U(function), U(name));
  }
  if (count && count <= READ_LAUNCHES) read_launch(*launch);
  if (!self.launches_to_record) return;
  self.launches_to_record--;
  Line line;
  begin_record(&line, call, STACK);
  put(&line, "{'ran_between_nodes':");
  put_kernel(&line, *launch, NULL);
  put(&line, "}");
  end_line(&line);
}

void put_eager(Line *line, const Launch *launch) {
  const Kernel *known = lock_kernel(launch->function);
  Kernel kernel = known ? *known : (Kernel){0};
  pthread_mutex_unlock(&lock);
  if (!kernel.launches) return;
  put(line, "'eager':{'least_shared_bytes':#,", kernel.least_shared_bytes);
  if (kernel.clustered && kernel.series[0].changes == 1) {
    uint64_t cluster = 1;
    for (int axis = 0; axis < 3; axis++) cluster *= of_function(launch->function, CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH + axis);
    put(line, "'grid':{'launched':#,'node':#,'cluster':#},", kernel.series[0].least, value_of(launch, 0).bits, cluster);
  }
  put(line, "'series':[");
  for (size_t at = 0; at < VALUES && kernel.launches <= READ_LAUNCHES; at++) {
    const Series *series = &kernel.series[at];
    Value now = series->changes >= 3 ? value_of(launch, at) : (Value){0};
    if (!now.size) continue;
    separate(line);
    put(line, "[#,#,[#,#,#,#],[#,#]]", at, now.size, series->latest[0], series->latest[1], series->latest[2], now.bits,
        series->least, series->most);
  }
  put(line, "]},");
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
