// Redirects the calls that the program and its libraries make to libc. This library is loaded too
// late to define those names, so it writes to each file's table of imports.
#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <functional>

#include "parts.h"

namespace ptxscope {
namespace {

#if defined(__x86_64__)
constexpr Word kCallSlot = R_X86_64_JUMP_SLOT, kAddressSlot = R_X86_64_GLOB_DAT;
#else
constexpr Word kCallSlot = R_AARCH64_JUMP_SLOT, kAddressSlot = R_AARCH64_GLOB_DAT;
#endif

// It is given an import's name, the place of its address, and whether that place is read-only.
using Visit = std::function<void(const char*, void**, bool)>;

int visit_imports(dl_phdr_info* file, size_t /*size*/, void* visit) {
  const ElfW(Dyn)* dynamic = nullptr;
  Word sealed_start = 0;
  Word sealed_end = 0;
  for (int n = 0; n < file->dlpi_phnum; ++n) {
    const auto& segment = file->dlpi_phdr[n];
    const Word start = file->dlpi_addr + segment.p_vaddr;
    if (segment.p_type == PT_LOAD && Word(&visit_imports) - start < segment.p_memsz) return 0;
    if (segment.p_type == PT_DYNAMIC) dynamic = as<const ElfW(Dyn)*>(start);
    if (segment.p_type == PT_GNU_RELRO) {
      sealed_start = start;
      sealed_end = (start + segment.p_memsz) & -Word(getpagesize());
    }
  }
  std::array<Word, DT_NUM> tags{};
  for (; dynamic != nullptr && dynamic->d_tag != DT_NULL; ++dynamic) {
    if (Word(dynamic->d_tag) < tags.size()) tags[dynamic->d_tag] = dynamic->d_un.d_val;
  }
  // The loader adds the base to these, unless they are read-only.
  auto table = [&](int tag) {
    return tags[tag] + (tags[tag] < file->dlpi_addr ? file->dlpi_addr : 0);
  };
  for (const auto& [rows, bytes] : {std::pair{DT_JMPREL, DT_PLTRELSZ}, {DT_RELA, DT_RELASZ}}) {
    for (Word n = 0; n < tags[bytes] / sizeof(ElfW(Rela)); ++n) {
      const auto& row = as<const ElfW(Rela)*>(table(rows))[n];
      const Word type = ELF64_R_TYPE(row.r_info);
      if (type != kCallSlot && type != kAddressSlot) continue;
      const auto& symbol = as<const ElfW(Sym)*>(table(DT_SYMTAB))[ELF64_R_SYM(row.r_info)];
      const Word place = file->dlpi_addr + row.r_offset;
      (*static_cast<Visit*>(visit))(as<const char*>(table(DT_STRTAB)) + symbol.st_name,
                                    as<void**>(place), place >= sealed_start && place < sealed_end);
    }
  }
  return 0;
}

}  // namespace

void redirect(std::initializer_list<Hook> hooks) {
  Visit visit = [&](const char* name, void** place, bool is_sealed) {
    for (const Hook& each : hooks) {
      if (*name != *each.name || std::strcmp(name, each.name) != 0) continue;
      if (*place == nullptr || *place == each.replacement) return;
      void* const page = as<void*>(Word(place) & -Word(getpagesize()));
      if (is_sealed && mprotect(page, 1, PROT_READ | PROT_WRITE) != 0) return;
      *place = each.replacement;
      if (is_sealed) mprotect(page, 1, PROT_READ);
    }
  };
  dl_iterate_phdr(visit_imports, &visit);
}

bool is_imported(const char* prefix) {
  bool is_found = false;
  Visit visit = [&](const char* name, void** /*place*/, bool /*is_sealed*/) {
    is_found = is_found || std::strncmp(name, prefix, std::strlen(prefix)) == 0;
  };
  dl_iterate_phdr(visit_imports, &visit);
  return is_found;
}

Word files_loaded() {
  Word count = 0;
  dl_iterate_phdr(
      [](dl_phdr_info* file, size_t /*size*/, void* result) {
        *static_cast<Word*>(result) = file->dlpi_adds;
        return 1;
      },
      &count);
  return count;
}

bool is_python() { return dlsym(RTLD_DEFAULT, "Py_IsInitialized") != nullptr; }

}  // namespace ptxscope
