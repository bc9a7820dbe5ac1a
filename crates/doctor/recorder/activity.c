// Passes on CUPTI's activity records, which tell when each kernel, copy and memset ran.
//
// The fields that are read have had their places since CUDA 11.
#include "recorder.h"

#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

// CUPTI holds a buffer back until all its work has ended, and a crash loses what it holds. So buffers
// are small, and are asked for often.
enum { BUFFER_BYTES = 1 << 16, FLUSH_PERIOD_US = 10000, NAMES = 1 << 14 };

// CUPTI 13.0 gives each run of a kernel in a conditional node's body 48 bytes of a device buffer that it
// never empties. Its default holds 349,525. `MOST_IN_BODIES` in the command is how many this holds.
enum { BODY_BUFFER_BYTES = 48 << 23 };

#define CUPTI_CALLS(X)                                                                   \
  X(cuptiActivityRegisterCallbacks) X(cuptiActivityEnable) X(cuptiActivityFlushAll)      \
  X(cuptiActivitySetAttribute)                                                           \
  X(cuptiActivityGetNextRecord) X(cuptiActivityGetNumDroppedRecords) X(cuptiGetTimestamp)
#define X(name) static __typeof__(name) *name##_;
CUPTI_CALLS(X)
X(cuptiGetGraphExecId)
#undef X

static pthread_mutex_t flushing = PTHREAD_MUTEX_INITIALIZER;
static bool has_exited;

uint32_t executable_id(CUgraphExec exec) {
  uint32_t id = 0;
  return cuptiGetGraphExecId_ && !cuptiGetGraphExecId_(exec, &id) ? id : 0;
}

static uint64_t symbol_id(const char *symbol) {
  static _Atomic uint64_t known[NAMES];
  uint64_t id = hash_of(symbol ? symbol : "") >> 16;
  if (known[id % NAMES] != id) {
    record(NULL, NO_STACK, "{'symbol':{'id':#,'symbol':$}}", id, U(symbol));
    known[id % NAMES] = id;
  }
  return id;
}

// Returns false if the work has no times, because it has not ended.
static bool put_activity(Line *line, const CUpti_Activity *activity, uint64_t offset) {
  if (activity->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) {
    const CUpti_ActivityKernel9 *it = (const void *)activity;
    if (!it->start || it->end < it->start) return false;
    separate(line);
    put(line, "[#,#,#,#,#,{'kernel':#}]", it->start + offset, it->end - it->start, it->correlationId, it->graphId,
        (uint32_t)it->graphNodeId, symbol_id(it->name));
  } else if (activity->kind == CUPTI_ACTIVITY_KIND_MEMCPY || activity->kind == CUPTI_ACTIVITY_KIND_MEMSET) {
    // A memset's record has these fields in the same places.
    const CUpti_ActivityMemcpy5 *it = (const void *)activity;
    if (!it->start || it->end < it->start) return false;
    separate(line);
    put(line, "[#,#,#,#,#,", it->start + offset, it->end - it->start, it->correlationId, it->graphId, (uint32_t)it->graphNodeId);
    if (activity->kind == CUPTI_ACTIVITY_KIND_MEMSET) return put(line, "'memset']"), true;
    put(line, "{'copy':[#,#,#]}]", it->bytes, it->srcKind, it->dstKind);
  }
  return true;
}

static void give_buffer(uint8_t **buffer, size_t *bytes, size_t *most_records) {
  *buffer = malloc(BUFFER_BYTES);
  *bytes = *buffer ? BUFFER_BYTES : 0;
  *most_records = 0;
}

static void take_buffer(CUcontext context, uint32_t stream, uint8_t *buffer, size_t bytes, size_t filled) {
  (void)bytes;
  uint64_t theirs = 0;
  size_t lost = 0;
  cuptiGetTimestamp_(&theirs);
  // From CUPTI's clock to ours. It is kept unless a clock has been set, so that no gap gains its jitter.
  static _Atomic uint64_t offset;
  uint64_t measured = now() - theirs;
  if (llabs((long long)(measured - offset)) > 1000000) offset = measured;
  cuptiActivityGetNumDroppedRecords_(context, stream, &lost);
  Line line;
  begin_line(&line);
  put(&line, "'what':{'activities':{'list':[");
  for (CUpti_Activity *activity = NULL; filled && !cuptiActivityGetNextRecord_(buffer, filled, &activity);)
    lost += !put_activity(&line, activity, offset);
  put(&line, "],'lost':#}}", lost);
  end_line(&line);
  free(buffer);
}

// Returns whether the program goes on.
static bool flush(bool is_last) {
  if (!recording) return false;
  pthread_mutex_lock(&flushing);
  bool was_busy = self.busy, goes_on = !has_exited;
  self.busy = true;
  if (goes_on) cuptiActivityFlushAll_(is_last ? CUPTI_ACTIVITY_FLAG_FLUSH_FORCED : 0);
  has_exited |= is_last;
  self.busy = was_busy;
  pthread_mutex_unlock(&flushing);
  return goes_on;
}

static void flush_at_exit(void) {
  // A signal's handler may call `exit` in the middle of a record.
  if (!self.busy) flush(true);
}

static void *flush_often(void *unused) {
  do usleep(FLUSH_PERIOD_US);
  while (flush(false));
  return unused;
}

bool trace_activity(void *cupti) {
#define X(name) if (!(name##_ = dlsym(cupti, #name))) return false;
  CUPTI_CALLS(X)
#undef X
  cuptiGetGraphExecId_ = dlsym(cupti, "cuptiGetGraphExecId");
  // It is allocated with the first conditional node. An older CUPTI refuses the attribute.
  size_t bytes = BODY_BUFFER_BYTES;
  cuptiActivitySetAttribute_(CUPTI_ACTIVITY_ATTR_DEVICE_BUFFER_SIZE_DEVICE_GRAPHS, &(size_t){sizeof bytes}, &bytes);
  if (cuptiActivityRegisterCallbacks_(give_buffer, take_buffer) || cuptiActivityEnable_(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) ||
      cuptiActivityEnable_(CUPTI_ACTIVITY_KIND_MEMCPY) || cuptiActivityEnable_(CUPTI_ACTIVITY_KIND_MEMSET))
    return false;
  atexit(flush_at_exit);
  // The program's signals are for its own threads.
  sigset_t all, before;
  pthread_t thread;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  if (!pthread_create(&thread, NULL, flush_often, NULL)) pthread_detach(thread);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  return true;
}
