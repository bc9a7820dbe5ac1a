// Records all work with its addresses, and all waits, for a while after each instantiation.
//
// That is too slow to do for good. A program usually treats its first launches as it does the rest.
#include "recorder.h"

// The calls that follow an instantiation, and those of the whole process.
enum { CALLS = 2048, ALL_CALLS = 16 * CALLS };

static _Atomic int64_t left, traced;

bool is_tracing(void) { return left > 0; }

void begin_trace(void) {
  if (traced < ALL_CALLS) left = CALLS;
}

bool traces_this_call(void) {
  if (!is_tracing()) return false;
  if (++traced < ALL_CALLS && --left > 0) return true;
  left = 0;
  record(NULL, NO_STACK, "'trace_ended'");
  return false;
}

void trace_kernel(const Call *call, const Launch *launch, uint64_t stream) {
  if (!traces_this_call()) return;
  Line line;
  begin_record(&line, call, STACK);
  put(&line, "{'ran':{'stream':#,'work':", stream);
  put_kernel(&line, *launch, NULL);
  put(&line, "}}");
  end_line(&line);
}

void trace_transfer(const Call *call, uint64_t to, uint64_t from, uint64_t bytes) {
  if (call->code || !traces_this_call()) return;
  record(call, STACK, "{'transferred':{'stream':#,'to':#,'from':#,'bytes':#}}", stream_of(call), to, from, bytes);
  // A copy to pageable memory returns when it is done.
  if (from && !memory_type(to)) trace_wait(call, "{'stream':#}", stream_of(call));
}

void trace_wait(const Call *call, const char *pattern, uint64_t on) {
  if (!call->code && traces_this_call()) record_wait(NULL, NO_STACK, "finished", pattern, on);
}
