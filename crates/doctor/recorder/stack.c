// Names the calling thread's stack by a number, and describes each stack once.
#include "recorder.h"

#include <link.h>
#include <unwind.h>

enum { DEPTH = 64, CACHED = 64, KNOWN = 1 << 16 };

// Unwinding takes microseconds. But if it starts at the same address as before, and each return
// address is still where it was found, then the stack is the same.
typedef struct {
  uintptr_t *start, *below, *slots[DEPTH], returns[DEPTH];
  int depth;
  bool reusable;
  uint64_t hash;
} Trace;

static uint64_t mix(uint64_t hash, uint64_t word) {
  hash = (hash ^ word) * 0x9e3779b97f4a7c15;
  return hash ^ hash >> 29;
}

uint64_t hash_of(const char *text) {
  uint64_t hash = 1;
  for (size_t left = strlen(text), part; left; left -= part, text += part) {
    uint64_t word = 0;
    memcpy(&word, text, part = left < 8 ? left : 8);
    hash = mix(hash, word);
  }
  return hash;
}

static unsigned named_ranges(void) { return ranges.depth < COUNT(ranges.names) ? ranges.depth : COUNT(ranges.names); }

static _Unwind_Reason_Code add_frame(struct _Unwind_Context *frame, void *data) {
  Trace *trace = data;
  int interrupted;
  uintptr_t address = _Unwind_GetIPInfo(frame, &interrupted);
  uintptr_t *top = (uintptr_t *)_Unwind_GetCFA(frame), *slot = top - 1;
  if (!address || trace->depth == DEPTH) return _URC_END_OF_STACK;
  if (top <= trace->start) return _URC_NO_REASON;
  // A frame that is far from the last one may lie on another stack, which may not be readable.
  if (interrupted || top <= trace->below || top - trace->below > 1 << 16) trace->reusable = false;
  while (trace->reusable && *slot != address) trace->reusable = --slot >= trace->below;
  trace->slots[trace->depth] = slot;
  trace->returns[trace->depth++] = address;
  trace->hash = mix(trace->hash, address);
  trace->below = top;
  return _URC_NO_REASON;
}

static bool still_holds(const Trace *trace, uintptr_t *start) {
  if (trace->start != start || !trace->reusable) return false;
  for (int at = 0; at < trace->depth; at++)
    if (*trace->slots[at] != trace->returns[at]) return false;
  return true;
}

__attribute__((noinline)) static const Trace *native_trace(void) {
  static _Thread_local Trace cache[CACHED];
  static _Thread_local unsigned next, last;
  uintptr_t *start = __builtin_frame_address(0);
  // A loop makes its calls in the same order each time.
  for (int tries = 0; tries < CACHED; tries++, last++)
    if (still_holds(&cache[last % CACHED], start)) return &cache[last % CACHED];
  last = next++;
  Trace *trace = &cache[last % CACHED];
  *trace = (Trace){.start = start, .below = start, .reusable = true};
  _Unwind_Backtrace(add_frame, trace);
  return trace;
}

// A frame lies between the return address of the call that it makes and its own. Only a trace that
// is reusable has found those, and only one that is not cut short tells which stack it is on.
static bool is_exact(const Trace *trace) { return trace->reusable && trace->depth && trace->depth < DEPTH; }

bool frame_holding(uintptr_t address, NativeFrame *frame) {
  const Trace *trace = native_trace();
  for (int at = 1; is_exact(trace) && at < trace->depth; at++) {
    if (address <= U(trace->slots[at - 1]) || address >= U(trace->slots[at])) continue;
    *frame = (NativeFrame){trace->slots[at], trace->returns[at], trace->slots[trace->depth - 1]};
    return true;
  }
  return false;
}

bool has_returned(const NativeFrame *frame) {
  const Trace *trace = native_trace();
  if (!is_exact(trace) || trace->slots[trace->depth - 1] != frame->outermost) return false;
  for (int at = 0; at < trace->depth; at++)
    if (trace->slots[at] == frame->slot && trace->returns[at] == frame->address) return false;
  return true;
}

typedef struct {
  Line *line;
  uintptr_t address;
} Lookup;

static int put_frame(struct dl_phdr_info *module, size_t size, void *data) {
  (void)size;
  Lookup *lookup = data;
  uintptr_t offset = lookup->address - module->dlpi_addr;
  for (int at = 0; at < module->dlpi_phnum; at++) {
    const ElfW(Phdr) *segment = &module->dlpi_phdr[at];
    if (segment->p_type != PT_LOAD || offset - segment->p_vaddr >= segment->p_memsz) continue;
    separate(lookup->line);
    put(lookup->line, "[$,#]", U(module->dlpi_name), offset);
    return 1;
  }
  return 0;
}

static void describe(uint64_t id, const uintptr_t *returns, int depth, const PythonFrame *python, int python_depth) {
  Line line;
  begin_line(&line);
  put(&line, "'what':{'stack':{'id':#,'addresses':[", id);
  // One byte before a return address lies inside the call.
  for (int at = 0; at < depth; at++) dl_iterate_phdr(put_frame, &(Lookup){&line, returns[at] - 1});
  put(&line, "],'python':[");
  for (int at = 0; at < python_depth; at++) {
    separate(&line);
    put_python_frame(&line, &python[at]);
  }
  if (is_profiling) put(&line, "],'ranges':[");
  for (unsigned at = 0; is_profiling && at < named_ranges(); at++) put(&line, at ? ",$" : "$", U(ranges.names[at]));
  put(&line, "]}}");
  end_line(&line);
}

void describe_function(CUhostFn function) { describe(U(function), &(uintptr_t){U(function) + 1}, 1, NULL, 0); }

static uint64_t mix_context(uint64_t hash, const PythonFrame *python, int python_depth) {
  for (int at = 0; at < python_depth; at++)
    hash = mix(mix(mix(hash, U(python[at].file)), U(python[at].function)), python[at].line);
  for (unsigned at = 0; at < named_ranges(); at++) hash = mix(hash, U(ranges.names[at]));
  return hash;
}

static uint64_t id_of(const Trace *trace, const PythonFrame *python, int python_depth) {
  static _Atomic uint64_t known[KNOWN];
  uint64_t id = mix_context(trace->hash, python, python_depth) >> 12 | 1ull << 52;
  if (known[id % KNOWN] != id) {
    describe(id, trace->returns, trace->depth, python, python_depth);
    known[id % KNOWN] = id;
  }
  return id;
}

uint64_t stack_id(void) {
  PythonFrame python[PROFILED_PYTHON_DEPTH];
  return id_of(native_trace(), python, python_frames(python, is_profiling ? PROFILED_PYTHON_DEPTH : PYTHON_DEPTH));
}

uint64_t quick_stack_id(uint64_t callee) {
  static _Thread_local struct {
    uint64_t key, id;
  } cache[1 << 11];
  PythonFrame python[PROFILED_PYTHON_DEPTH];
  int depth = python_frames(python, PROFILED_PYTHON_DEPTH);
  if (!depth) return id_of(native_trace(), python, 0);
  uint64_t key = mix_context(mix(1, callee), python, depth);
  __typeof__(&cache[0]) entry = &cache[key % COUNT(cache)];
  if (entry->key != key) entry->key = key, entry->id = id_of(native_trace(), python, depth);
  return entry->id;
}

uint64_t python_stack_id(int most_frames) {
  static const Trace none;
  PythonFrame python[PYTHON_DEPTH];
  int depth = python_frames(python, most_frames);
  return depth ? id_of(&none, python, depth) : 0;
}
