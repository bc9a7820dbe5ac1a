// Finds loops that capture and update an executable at each step, and records only a sample of their
// steps in full. Describing every node of every step would slow such a loop several times.
#include "recorder.h"

// A place from which so many captures have updated an executable has one in `PERIOD` recorded in full. The
// period is prime, so that the sample does not keep in step with a period of the program's.
enum { FULL_UPDATES = 256, PERIOD = 61, PLACES = 64 };

static _Thread_local struct {
  uint64_t stack, updates;
} places[PLACES], *latest;

atomic_bool is_repeating;

void stop_repeating(void) {
  if (is_repeating && atomic_exchange(&is_repeating, false)) review_groups();
}

void capture_begun_at(uint64_t stack, uint64_t stream) {
  latest = &places[stack % PLACES];
  if (latest->stack != stack) latest->stack = stack, latest->updates = 0;
  bool is_repeat = latest->updates >= FULL_UPDATES && latest->updates % PERIOD && !has_host_functions && !every_launch;
  self.repeated_capture = is_repeat ? stream : 0;
  self.has_repeated_work = false;
  is_repeating = is_repeat && captures == 1;
}

void capture_has_updated(void) {
  if (latest) latest->updates++;
}

void forget_updates(void) {
  if (latest) latest->updates = 0;
  self.repeated_capture = 0;
  stop_repeating();
}
