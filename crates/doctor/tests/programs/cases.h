// Each case has one fault, and is its own corrected twin when `fixed` is set:
//
//     ./program faulty|fixed [case...]
//
// With no case named, all run but those that end the process or hang it. A comment `error[code]`,
// `warning[code]` or `note[code]` marks the line that the doctor must blame, and `related` a line it
// must also name.
#pragma once
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <vector>

struct Case {
  const char* name;
  void (*run)(bool fixed);
  bool alone;
};
static std::vector<Case> cases;

#define REGISTER(name, alone)                                                   \
  static void name(bool fixed);                                                 \
  static bool has_##name = (cases.push_back({#name, name, alone}), true);       \
  static void name(bool fixed)
#define CASE(name) REGISTER(name, false)
#define CASE_ALONE(name) REGISTER(name, true)

static void expect(bool holds, int code, int line) {
  if (holds) return;
  fprintf(stderr, "line %d: unexpected result %d\n", line, code);
  exit(70);
}
#define OK(call) do { int code_ = (call); expect(code_ == 0, code_, __LINE__); } while (0)
// The call fails in the faulty program, and only there.
#define OK_IF_FIXED(call) do { int code_ = (call); expect((code_ == 0) == fixed, code_, __LINE__); } while (0)

static void start_cuda();
static void clear_error();

int main(int argc, char** argv) {
  if (argc < 2) return 64;
  start_cuda();
  int ran = 0;
  for (const Case& each : cases) {
    bool fixed = !strcmp(argv[1], "fixed");
    int times = argc == 2 && (fixed || !each.alone);
    for (int at = 2; at < argc; at++) times += !strcmp(argv[at], each.name);
    for (; times; times--, ran++) {
      each.run(fixed);
      clear_error();
    }
  }
  return ran ? 0 : 64;
}
