// Follows PyTorch's caching allocator.
//
// For each block that it gives out or takes back, libc10_cuda calls a function of libc10 that
// informs the profiler, whether or not one runs. The recorder puts itself into that call's entry in
// the library's table of imports. So it needs no Python, and no layout of a C++ class.
#include "recorder.h"

#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

// c10::reportMemoryUsageToProfiler. The name holds the parameters' types, so a version that changes
// them is not followed. The device is two bytes in a register.
static const char SYMBOL[] = "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE";
typedef void (*Report)(void *block, long bytes, size_t allocated, size_t reserved, uintptr_t device);

static _Atomic(Report) *entry, original;

static void report(void *block, long bytes, size_t allocated, size_t reserved, uintptr_t device) {
  if (bytes > 0) record_block_taken("pytorch", U(block), bytes);
  if (bytes < 0) record_block_released(U(block));
  original(block, bytes, allocated, reserved, device);
  // With lazy binding, the first call has written the function's address over the recorder's.
  Report bound = *entry;
  if (bound == report) return;
  original = bound;
  *entry = report;
}

static uintptr_t find_entry(uintptr_t base, const ElfW(Dyn) *dynamic) {
  uintptr_t values[DT_JMPREL + 1] = {0};
  for (; dynamic->d_tag != DT_NULL; dynamic++)
    if (U(dynamic->d_tag) < COUNT(values)) values[dynamic->d_tag] = dynamic->d_un.d_val;
  // glibc has made these addresses absolute, and other loaders have not.
#define TABLE(tag) (void *)(values[tag] < base ? values[tag] + base : values[tag])
  const ElfW(Sym) *symbols = TABLE(DT_SYMTAB);
  const char *names = TABLE(DT_STRTAB);
  const ElfW(Rela) *tables[] = {TABLE(DT_JMPREL), TABLE(DT_RELA)};
  size_t sizes[] = {values[DT_PLTRELSZ], values[DT_RELASZ]};
  for (size_t table = 0; table < COUNT(tables); table++)
    for (size_t at = 0; at < sizes[table] / sizeof **tables; at++)
      if (!strcmp(names + symbols[ELF64_R_SYM(tables[table][at].r_info)].st_name, SYMBOL))
        return base + tables[table][at].r_offset;
  return 0;
}

bool follow_pytorch(const struct dl_phdr_info *module) {
  uintptr_t base = module->dlpi_addr, found = 0, page_size = getpagesize(), read_only[2] = {0};
  for (const ElfW(Phdr) *segment = module->dlpi_phdr; segment < module->dlpi_phdr + module->dlpi_phnum; segment++) {
    uintptr_t start = base + segment->p_vaddr;
    if (segment->p_type == PT_DYNAMIC) found = find_entry(base, (void *)start);
    // The loader protects the whole pages of this segment.
    if (segment->p_type == PT_GNU_RELRO) read_only[0] = start, read_only[1] = (start + segment->p_memsz) & -page_size;
  }
  // The entry is a small offset while another thread is still loading the library.
  if (!found || !(*(uintptr_t *)found >> 32)) return false;
  void *page = (void *)(found & -page_size);
  bool protected = found >= read_only[0] && found < read_only[1];
  if (protected && mprotect(page, page_size, PROT_READ | PROT_WRITE)) return false;
  entry = (void *)found;
  original = *entry;
  *entry = report;
  if (protected) mprotect(page, page_size, PROT_READ);
  return true;
}
