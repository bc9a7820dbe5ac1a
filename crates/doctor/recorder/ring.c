// Builds lines of JSON, and hands them to the command through a ring in a shared file.
//
// A line that is in the ring survives whatever then happens to this process, and costs no system
// call. `ring.rs` is the other end.
#include "recorder.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

enum { CAPACITY = 1 << 20 };

static struct {
  _Alignas(128) _Atomic uint64_t written;
  _Alignas(128) _Atomic uint64_t read;
  _Alignas(128) char bytes[CAPACITY];
} *ring;
static pthread_mutex_t writing = PTHREAD_MUTEX_INITIALIZER;
static char lock_path[4096];
atomic_bool recording;

static void stop_recording(void) { recording = false; }

bool ring_open(const char *folder) {
  char draft[4096], path[4096 + 8];
  snprintf(lock_path, sizeof lock_path, "%s/lock", folder);
  snprintf(draft, sizeof draft, "%s/%d-XXXXXX", folder, getpid());
  int file = mkostemp(draft, O_CLOEXEC);
  if (file < 0) return false;
  // The mapping keeps the lock, so it is held for exactly as long as this program runs.
  bool ready = !flock(file, LOCK_EX) && !posix_fallocate(file, 0, sizeof *ring);
  ring = ready ? mmap(NULL, sizeof *ring, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0) : MAP_FAILED;
  close(file);
  snprintf(path, sizeof path, "%s.ring", draft);
  if (ring == MAP_FAILED || rename(draft, path)) return false;
  madvise(ring, sizeof *ring, MADV_DONTFORK);
  pthread_atfork(NULL, NULL, stop_recording);
  return recording = true;
}

static bool command_is_gone(void) {
  if (access(lock_path, F_OK)) return true;
  int file = open(lock_path, O_RDONLY | O_CLOEXEC);
  if (file < 0) return false;
  bool unlocked = !flock(file, LOCK_SH | LOCK_NB);
  close(file);
  return unlocked;
}

static void ring_write(const char *bytes, size_t count) {
  static uint64_t writable;
  if (!recording) return;
  self.writing = true;
  pthread_mutex_lock(&writing);
  uint64_t written = atomic_load_explicit(&ring->written, memory_order_relaxed);
  while (count && recording) {
    if (written == writable) writable = ring->read + CAPACITY;
    if (written == writable) {
      if (command_is_gone()) stop_recording();
      usleep(200);
      continue;
    }
    size_t at = written % CAPACITY, part = count;
    if (part > writable - written) part = writable - written;
    if (part > CAPACITY - at) part = CAPACITY - at;
    memcpy(ring->bytes + at, bytes, part);
    bytes += part, count -= part, written += part;
    atomic_store_explicit(&ring->written, written, memory_order_release);
  }
  pthread_mutex_unlock(&writing);
  self.writing = false;
}

uint64_t now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1000000000ull + time.tv_nsec;
}

static bool grow(Line *line, size_t count) {
  size_t capacity = 2 * (line->length + count);
  char *grown = malloc(capacity);
  if (!grown) return stop_recording(), false;
  memcpy(grown, line->bytes, line->length);
  if (line->bytes != line->first) free(line->bytes);
  line->bytes = grown, line->capacity = capacity;
  return true;
}

static inline bool reserve(Line *line, size_t count) { return line->length + count <= line->capacity || grow(line, count); }

static inline void append(Line *line, const char *bytes, size_t count) {
  if (!reserve(line, count)) return;
  memcpy(line->bytes + line->length, bytes, count);
  line->length += count;
}

static void append_number(Line *line, uint64_t value) {
  char digits[20], *first = digits + sizeof digits;
  do *--first = '0' + value % 10;
  while (value /= 10);
  append(line, first, digits + sizeof digits - first);
}

static void append_text(Line *line, const char *text) {
  append(line, "\"", 1);
  while (text && *text) {
    size_t plain = 0;
    while ((unsigned char)text[plain] >= ' ' && text[plain] != '"' && text[plain] != '\\') plain++;
    append(line, text, plain);
    text += plain;
    char escape[8];
    if (*text) append(line, escape, snprintf(escape, sizeof escape, "\\u%04x", *text++));
  }
  append(line, "\"", 1);
}

void put_values(Line *line, const char *pattern, const uint64_t *values) {
  for (const char *end = pattern + strlen(pattern); reserve(line, end - pattern);) {
    char *out = line->bytes + line->length;
    for (char next; (next = *pattern) && next != '#' && next != '$' && next != '?'; pattern++)
      *out++ = next == '\'' ? '"' : next;
    line->length = out - line->bytes;
    if (!*pattern) return;
    uint64_t value = *values++;
    if (*pattern == '#') append_number(line, value);
    if (*pattern == '$') append_text(line, (const char *)value);
    if (*pattern == '?') append(line, value ? "true" : "false", value ? 4 : 5);
    pattern++;
  }
}

void separate(Line *line) {
  if (line->bytes[line->length - 1] != '[') append(line, ",", 1);
}

void begin_line(Line *line) {
  line->bytes = line->first, line->length = 0, line->capacity = sizeof line->first;
  append(line, "{", 1);
}

void end_line(Line *line) {
  append(line, "}\n", 2);
  ring_write(line->bytes, line->length);
  if (line->bytes != line->first) free(line->bytes);
}
