// Decides when the frequent calls need watching.
//
// Queries matter during a capture, and in a program that has host functions. A launch of
// an executable tells the rules nothing new unless something has changed since its last launch, so
// a loop that only replays graphs soon launches them with no callbacks. Waits are always watched,
// since they are what reports a kernel's fault.
//
// A loop of repeated captures does without the queries, the nodes, and the runtime's calls that launch a
// kernel. The driver's calls for those are watched between its captures, and once in each.
#include "recorder.h"

#include <pthread.h>
#include <search.h>
#include <stdlib.h>

atomic_int captures, host_functions_running;
atomic_bool has_host_functions, every_launch;

// So many launches must tell nothing before their callbacks are switched off.
enum { PATIENCE = 64 };

typedef struct {
  CUgraphExec exec;
  uint64_t launched_in, launches;
} Executable;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *executables;
static _Atomic uint64_t epoch = 1, live, launched, dull_launches = PATIENCE;

static int compare(const void *a, const void *b) { return memcmp(a, b, sizeof(CUgraphExec)); }

static atomic_bool is_on[GROUPS];
// The one thread that has been seen in the group's calls, or MANY.
static _Atomic(Thread *) user[GROUPS];
#define MANY ((Thread *)1)

static bool is_wanted(Group group) {
  if (has_host_functions) return true;
  switch (group) {
    case GRAPH_LAUNCHES: return captures > 0 || every_launch || is_tracing() || launched < live || dull_launches < PATIENCE;
    case QUERIES: return captures > 0 && !is_repeating;
    case DRIVER_LAUNCHES: return !captures || !is_repeating;
    default: return !is_repeating;
  }
}

// A callback about a node has no entry and exit, so any thread may switch those off.
static void review_and_unlock(void) {
  for (Group group = GRAPH_LAUNCHES; group < GROUPS; group++)
    if (is_on[group] != is_wanted(group) && (!is_on[group] || group == NODES)) switch_group(group, is_on[group] = !is_on[group]);
  pthread_mutex_unlock(&lock);
}

void group_entered(Group group) {
  Thread *seen = user[group];
  if (seen == &self || seen == MANY) return;
  if (seen || !atomic_compare_exchange_strong(&user[group], &seen, &self)) user[group] = MANY;
}

// If a callback is switched off while a thread is inside its call, CUPTI never again reports that
// thread's entries to it. So only a group's sole user switches it off, and on its way out.
void group_left(Group group) {
  if (user[group] != &self || is_wanted(group)) return;
  pthread_mutex_lock(&lock);
  if (is_on[group] && !is_wanted(group)) switch_group(group, is_on[group] = false);
  pthread_mutex_unlock(&lock);
}

void review_groups(void) {
  pthread_mutex_lock(&lock);
  review_and_unlock();
}

bool watches_graph_launches(void) { return is_on[GRAPH_LAUNCHES]; }

bool has_executables(void) { return live; }
void record_every_launch(void) {
  if (!atomic_exchange(&every_launch, true)) review_groups();
}

static void lock_for_a_new_epoch(void) {
  pthread_mutex_lock(&lock);
  epoch++;
  launched = dull_launches = 0;
}

void launches_matter_again(void) {
  if (!live) return;
  lock_for_a_new_epoch();
  review_and_unlock();
}

void executable_made(CUgraphExec exec) {
  lock_for_a_new_epoch();
  Executable *made = tfind(&exec, &executables, compare) ? NULL : malloc(sizeof *made);
  if (made) {
    *made = (Executable){exec, 0, 0};
    tsearch(made, &executables, compare);
    live++;
  }
  review_and_unlock();
}

void executable_destroyed(CUgraphExec exec) {
  lock_for_a_new_epoch();
  Executable **found = tfind(&exec, &executables, compare), *gone = found ? *found : NULL;
  if (gone) {
    tdelete(gone, &executables, compare);
    free(gone);
    live--;
  }
  review_and_unlock();
}

bool launch_matters(CUgraphExec exec) {
  if (every_launch || has_host_functions || captures > 0) return true;
  pthread_mutex_lock(&lock);
  Executable **found = tfind(&exec, &executables, compare);
  bool matters = !found || (*found)->launched_in != epoch;
  if (found) (*found)->launched_in = epoch;
  if (found) matters ? launched++ : dull_launches++;
  // The second launch shows that the graph is replayed.
  if (found && ++(*found)->launches == 2) matters = true;
  pthread_mutex_unlock(&lock);
  return matters;
}
