// Follows the pageable memory that graphs copy from, and tells at a launch which of it is gone.
#include "recorder.h"

#include <errno.h>
#include <pthread.h>
#include <sys/uio.h>
#include <unistd.h>

typedef struct {
  uint64_t address;
  // For a local variable: its thread, the stack of the call that made the node, and its frame.
  uint64_t thread, stack;
  NativeFrame frame;
} Source;

// The latest ones. A free entry has no address.
static Source sources[32];
static atomic_uint added;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

// Where a sandbox forbids the question, the answer is yes and nothing is read.
bool host_can_read(uint64_t address, void *to, size_t bytes) {
  struct iovec into = {to, bytes}, from = {(void *)address, bytes};
  return process_vm_readv(getpid(), &into, 1, &from, 1, 0) > 0 || errno != EFAULT;
}

static void follow(Source source) {
  pthread_mutex_lock(&lock);
  size_t at = 0;
  while (at < COUNT(sources) && sources[at].address != source.address) at++;
  if (at == COUNT(sources)) sources[added++ % COUNT(sources)] = source;
  else if (source.thread) sources[at] = source;
  pthread_mutex_unlock(&lock);
  record_every_launch();
}

void note_source_frame(uint64_t address) {
  Source source = {address, thread_id(), self.call_stack};
  // A caller's variable lies above this frame, and not far.
  if (source.stack && address - U(&source) < 1 << 23 && frame_holding(address, &source.frame)) follow(source);
}

void note_pageable_source(uint64_t address) { follow((Source){address}); }

void record_lost_sources(void) {
  if (!added) return;
  pthread_mutex_lock(&lock);
  for (Source *source = sources; source < sources + COUNT(sources); source++) {
    if (!source->address) continue;
    bool local = source->thread == thread_id();
    if (local ? !has_returned(&source->frame) : host_can_read(source->address, &(char){0}, 1)) continue;
    record(NULL, NO_STACK, "{'source_lost':{'address':#,'stack':#}}", source->address, local ? source->stack : 0);
    source->address = 0;
  }
  pthread_mutex_unlock(&lock);
}
