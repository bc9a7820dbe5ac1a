// The Python frames of the calling thread, for CPython 3.8 to 3.14.
//
// Frameworks call CUDA without the interpreter lock, and taking it under their own locks could
// deadlock. So the frames are read in place, which is safe because they are this thread's own and
// stand still until the call returns. Only functions that change nothing are called.
#include "recorder.h"

#include <dlfcn.h>
#include <link.h>
#include <stdio.h>

// Offsets in bytes. Within a minor version they never change.
typedef struct {
  // From the thread's state to its frame, in 3.11 and 3.12 by way of a C frame.
  size_t c_frame, frame;
  size_t previous, code, file, function, type;
} Layout;

static Layout layout;
static void *(*this_thread)(void), *code_type;
static int (*line_of_frame)(void *frame), (*line_of_offset)(void *code, int offset);
static ptrdiff_t (*length_of)(void *text);
static uint32_t (*character_of)(void *text, ptrdiff_t at);
static int (*has_the_lock)(void);
static uint64_t runtime_range[2];

static void *field(void *object, size_t offset) { return *(void **)((char *)object + offset); }

// 3.11 exports no call for this.
static int line_in_3_11(void *frame) {
  enum { LAST_INSTRUCTION = 56, INSTRUCTIONS = 184 };
  char *code = field(frame, layout.code);
  return line_of_offset(code, (char *)field(frame, LAST_INSTRUCTION) - (code + INSTRUCTIONS));
}

static void *find(const char *name) { return dlsym(RTLD_DEFAULT, name); }

void python_setup(void) {
  const char *(*version)(void) = find("Py_GetVersion");
  // From 3.13 the runtime begins with a table of offsets, for debuggers.
  const uint64_t *table = find("_PyRuntime");
  int minor;
  if (!version || !table || sscanf(version(), "3.%d", &minor) != 1) return;
  line_of_frame = find(minor < 11 ? "PyFrame_GetLineNumber" : "PyUnstable_InterpreterFrame_GetLine");
  line_of_offset = find("PyCode_Addr2Line");
  switch (minor) {
    case 8 ... 10: layout = (Layout){0, 24, 24, 32, 104, 112, 8}; break;
    case 11: layout = (Layout){56, 8, 48, 32, 112, 120, 8}, line_of_frame = line_in_3_11; break;
    case 12: layout = (Layout){56, 0, 8, 0, 112, 120, 8}; break;
    case 13: layout = (Layout){0, table[23], table[29], table[30], table[35], table[36], table[45]}; break;
    case 14: layout = (Layout){0, table[26], table[32], table[33], table[40], table[41], table[51]}; break;
    default: return;
  }
  // From 3.11 the name with its class follows the plain one. A profile names modules by it.
  if (is_profiling && minor >= 11) layout.function += sizeof(void *);
  Dl_info found;
  const ElfW(Sym) *symbol = NULL;
  if (dladdr1(table, &found, (void **)&symbol, RTLD_DL_SYMENT) && symbol) {
    runtime_range[0] = U(table), runtime_range[1] = U(table) + symbol->st_size;
    has_the_lock = find("PyGILState_Check");
  }
  code_type = find("PyCode_Type");
  length_of = find("PyUnicode_GetLength");
  character_of = find("PyUnicode_ReadChar");
  if (line_of_frame && line_of_offset && length_of && character_of) this_thread = find("PyGILState_GetThisThreadState");
}

int python_frames(PythonFrame *frames, int most) {
  void *state = this_thread ? this_thread() : NULL;
  if (state && layout.c_frame) state = field(state, layout.c_frame);
  int depth = 0;
  for (void *frame = state ? field(state, layout.frame) : NULL; frame && depth < most;
       frame = field(frame, layout.previous)) {
    // 3.14 tags the pointer. The interpreter's own frames have no code, or no line.
    void *code = (void *)((uintptr_t)field(frame, layout.code) & ~(uintptr_t)3);
    int line = code && field(code, layout.type) == code_type ? line_of_frame(frame) : 0;
    if (line > 0) frames[depth++] = (PythonFrame){field(code, layout.file), field(code, layout.function), line};
  }
  return depth;
}

bool holds_gil(uint64_t runtime[2]) {
  memcpy(runtime, runtime_range, sizeof runtime_range);
  return has_the_lock && this_thread && this_thread() && has_the_lock();
}

static void put_characters(Line *line, void *text) {
  put(line, "[");
  for (ptrdiff_t at = 0, length = length_of(text); at < length; at++)
    put(line, at ? ",#" : "#", character_of(text, at));
  put(line, "]");
}

void put_python_frame(Line *line, const PythonFrame *frame) {
  put(line, "[");
  put_characters(line, frame->file);
  put(line, ",#,", frame->line);
  put_characters(line, frame->function);
  put(line, "]");
}
