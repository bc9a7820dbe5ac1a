// Stands between the driver and the program's host functions.
//
// Each function gets a wrapper of its own and keeps its own data, so nothing is allocated for a
// launch, and nothing has to be freed when a graph is.
#include "recorder.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

// A stream callback takes three arguments, the data last. A host function takes the data alone and
// ignores the other two registers.
typedef void (*Function)(void *, void *, void *);

enum { WRAPPERS = 256 };
static _Atomic(CUhostFn) wrapped[WRAPPERS];
static _Atomic uint64_t latest_thread;

__attribute__((noinline)) static void run(void *a, void *b, void *c, int index) {
  CUhostFn function = wrapped[index];
  latest_thread = thread_id();
  host_functions_running++;
  record(NULL, NO_STACK, "{'host_began':{'function':#,'first':#,'time':#}}", U(function), U(a), now());
  self.in_host_function = true;
  ((Function)(void (*)(void))function)(a, b, c);
  self.in_host_function = false;
  record_unnamed_call();
  record(NULL, NO_STACK, "{'host_ended':{'time':#}}", now());
  host_functions_running--;
}

#define EACH_4(X, n) X(n##0) X(n##1) X(n##2) X(n##3)
#define EACH_16(X, n) EACH_4(X, n##0) EACH_4(X, n##1) EACH_4(X, n##2) EACH_4(X, n##3)
#define EACH_64(X, n) EACH_16(X, n##0) EACH_16(X, n##1) EACH_16(X, n##2) EACH_16(X, n##3)
#define EACH(X) EACH_64(X, 0x0) EACH_64(X, 0x1) EACH_64(X, 0x2) EACH_64(X, 0x3)
// The four hexadecimal digits are read in base 4.
#define INDEX(n) ((n >> 6 & 0xc0) | (n >> 4 & 0x30) | (n >> 2 & 0xc) | (n & 3))
#define DEFINE(n) static void wrapper_##n(void *a, void *b, void *c) { run(a, b, c, INDEX(n)); }
#define NAME(n) (CUhostFn)(void (*)(void))wrapper_##n,
EACH(DEFINE)
static const CUhostFn wrappers[WRAPPERS] = {EACH(NAME)};

CUhostFn wrap(CUhostFn function) {
  static atomic_bool full;
  if (!function) return function;
  if (!has_host_functions) {
    has_host_functions = true;
    review_groups();
  }
  for (int at = 0; at < WRAPPERS; at++) {
    CUhostFn held = wrapped[at];
    if (!held && atomic_compare_exchange_strong(&wrapped[at], &held, function)) {
      describe_function(function);
      held = function;
    }
    if (held == function || wrappers[at] == function) return wrappers[at];
  }
  if (!atomic_exchange(&full, true)) record(NULL, NO_STACK, "{'too_many_host_functions':{'limit':#}}", WRAPPERS);
  return function;
}

CUhostFn unwrap(CUhostFn function) {
  for (int at = 0; at < WRAPPERS && wrapped[at]; at++)
    if (wrappers[at] == function) return wrapped[at];
  return function;
}

// The command looks at threads only when they hang. A wait that ends is over before it could.
const char *host_function_activity(void) {
  // In glibc a join waits on a word near the start of the other thread's descriptor, and a mutex
  // that is taken waits for 2 to change and has its owner 8 bytes further on.
  enum { DESCRIPTOR = 1024, CONTENDED = 2, OWNER = 8 };
  char path[64], text[256] = "";
  snprintf(path, sizeof path, "/proc/self/task/%d/syscall", (int)latest_thread);
  int file = open(path, O_RDONLY | O_CLOEXEC), owner = 0;
  bool seen = file >= 0 && read(file, text, sizeof text - 1) > 0;
  if (file >= 0) close(file);
  unsigned long number, address, operation, value, limit;
  if (!seen || sscanf(text, "%lu %lx %lx %lx %lx", &number, &address, &operation, &value, &limit) != 5) return "'awake'";
  int command = operation & FUTEX_CMD_MASK;
  if (number != SYS_futex || limit || (command != FUTEX_WAIT && command != FUTEX_WAIT_BITSET)) return "'awake'";
  if (value == CONTENDED) host_can_read(address + OWNER, &owner, sizeof owner);
  return address - U(pthread_self()) < DESCRIPTOR || U(owner) == thread_id() ? "{'blocked_by':#}" : "'blocked'";
}
