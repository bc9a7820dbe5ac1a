// Keeps the NVTX ranges that each thread has pushed. NVTX calls this while it starts, because the
// command names this library in NVTX_INJECTION64_PATH.
#include "recorder.h"

#include <ctype.h>
#include <pthread.h>
#include <search.h>
#include <stdlib.h>
#include <wchar.h>

// From NVTX's headers, where these numbers never change.
enum { CALLBACKS_TABLE = 1, CORE = 1, CORE2 = 5, WIDE_TEXT = 2 };
enum { PUSH_EVENT = 8, PUSH_TEXT = 9, PUSH_WIDE_TEXT = 10, POP = 11 };
enum { DOMAIN_PUSH = 4, DOMAIN_POP = 5, REGISTER_TEXT = 10, CREATE_DOMAIN = 12 };
typedef void (*Function)(void);
typedef struct {
  size_t size;
  int (*table_of)(int module, Function ***table, unsigned *size);
} Callbacks;
typedef struct {
  uint64_t unused[4];
  int32_t message_type;
  const void *message;
} Event;

// A program may number its steps. Past the first limit a number in a new name becomes #.
enum { NAME_BYTES = 128, EXACT_NAMES = 256, ALL_NAMES = 4096 };

_Thread_local Ranges ranges;

static int compare(const void *a, const void *b) { return strcmp(a, b); }

// A copy of the name that lasts for good.
static const char *intern(const char *text) {
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  static void *names;
  static unsigned count;
  char name[NAME_BYTES] = "", *copy;
  strncat(name, text ? text : "", sizeof name - 1);
  pthread_mutex_lock(&lock);
  char **found = tfind(name, &names, compare);
  if (!found && count >= EXACT_NAMES) {
    char *to = name;
    for (const char *from = name; *from; from++)
      if (!isdigit((unsigned char)*from)) *to++ = *from;
      else if (to == name || to[-1] != '#') *to++ = '#';
    *to = 0;
    found = tfind(name, &names, compare);
  }
  if (!found && count < ALL_NAMES && (copy = strdup(name))) found = tsearch(copy, &names, compare), count++;
  const char *kept = found ? *found : "another range";
  pthread_mutex_unlock(&lock);
  return kept;
}

static int push_text(const char *text) {
  if (ranges.depth < COUNT(ranges.names)) ranges.names[ranges.depth] = intern(text);
  return ranges.depth++;
}

static int push_wide_text(const wchar_t *wide) {
  char text[NAME_BYTES] = "";
  for (size_t at = 0; wide && wide[at] && at < sizeof text - 1; at++) text[at] = wide[at] < 128 ? wide[at] : '?';
  return push_text(text);
}

// The handle of a registered string is its text.
static int push_event(const Event *event) {
  int type = event ? event->message_type : 0;
  return type == WIDE_TEXT ? push_wide_text(event->message) : push_text(type ? event->message : NULL);
}

static int pop(void) { return ranges.depth ? (int)--ranges.depth : -1; }

// A thread's ranges of all domains are taken to nest.
static int push_in_domain(void *domain, const Event *event) { return (void)domain, push_event(event); }
static int pop_in_domain(void *domain) { return (void)domain, pop(); }
static const char *register_text(void *domain, const char *text) { return (void)domain, intern(text); }

static void install(const Callbacks *callbacks, int module, unsigned id, Function function) {
  Function **table = NULL;
  unsigned size = 0;
  if (callbacks->table_of(module, &table, &size) && id <= size && table[id]) *table[id] = function;
}

__attribute__((visibility("default"))) int InitializeInjectionNvtx2(const Callbacks *(*export_table)(uint32_t)) {
  const Callbacks *callbacks = export_table(CALLBACKS_TABLE);
  if (!callbacks) return 0;
  install(callbacks, CORE, PUSH_EVENT, (Function)push_event);
  install(callbacks, CORE, PUSH_TEXT, (Function)push_text);
  install(callbacks, CORE, PUSH_WIDE_TEXT, (Function)push_wide_text);
  install(callbacks, CORE, POP, (Function)pop);
  install(callbacks, CORE2, DOMAIN_PUSH, (Function)push_in_domain);
  install(callbacks, CORE2, DOMAIN_POP, (Function)pop_in_domain);
  install(callbacks, CORE2, REGISTER_TEXT, (Function)register_text);
  install(callbacks, CORE2, CREATE_DOMAIN, (Function)intern);
  return 1;
}
