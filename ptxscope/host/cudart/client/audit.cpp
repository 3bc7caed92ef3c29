// Gives NVRTC and nvJitLink `-lineinfo`, under which a cubin keeps the PTX that the emulator runs.
// Programs load them by any path, so this is an audit library of the dynamic linker (rtld-audit).
// Every process of the command loads it, and so it uses no other library. Builds run nvcc by any
// path too, so this is also what hands a compile to the cache in host/compiles/.
#include <link.h>

#include "static_tls.h"

namespace {

// `nvrtcCompileProgram` and `nvJitLinkCreate` both take a handle, a count and options.
using Configure = int (*)(void*, int, const char* const*);

bool starts_with(const char* text, const char* start) {
  return static_tls::after(text, start) != nullptr;
}

bool contains(const char* text, const char* part) {
  while (*text != 0 && !starts_with(text, part)) ++text;
  return *text != 0;
}

bool keeps_lines(const char* option) {
  return starts_with(option, "-lineinfo") || starts_with(option, "--generate-line-info") ||
         starts_with(option, "--device-debug") ||
         ((starts_with(option, "-G") || starts_with(option, "-g")) && option[2] == 0);
}

// A process may load several releases of each, and each needs a wrapper of its own.
constexpr int kSlots = 16;
Configure originals[kSlots];

template <int kSlot>
int with_lines(void* handle, int count, const char* const* options) {
  bool is_as_given = count < 0 || (count > 0 && options == nullptr);
  for (int n = 0; n < count && !is_as_given; ++n) {
    is_as_given = options[n] == nullptr || keeps_lines(options[n]);
  }
  if (is_as_given) return originals[kSlot](handle, count, options);
  auto* all = static_cast<const char**>(__builtin_alloca((count + 1) * sizeof(char*)));
  for (int n = 0; n < count; ++n) all[n] = options[n];
  all[count] = "-lineinfo";
  return originals[kSlot](handle, count + 1, all);
}

template <int kSlot = 0>
Configure wrapped(Configure original) {
  if constexpr (kSlot == kSlots) {
    return original;
  } else {
    if (originals[kSlot] == nullptr) originals[kSlot] = original;
    return originals[kSlot] == original ? with_lines<kSlot> : wrapped<kSlot + 1>(original);
  }
}

bool equals(const char* text, const char* other) {
  const char* rest = static_tls::after(text, other);
  return rest != nullptr && *rest == 0;
}

bool makes_an_object(char* const* arguments) {
  constexpr const char* kFlags[] = {"-c", "--compile", "-dc", "--device-c"};
  for (; *arguments != nullptr; ++arguments) {
    for (const char* flag : kFlags) {
      if (equals(*arguments, flag)) return true;
    }
  }
  return false;
}

__attribute__((constructor)) void hand_over_nvcc(int count, char** arguments, char** variables) {
  const char* cache = nullptr;
  for (char** each = variables; *each != nullptr && cache == nullptr; ++each) {
    cache = static_tls::after(*each, "PTXSCOPE_COMPILER=");
  }
  if (cache == nullptr || !makes_an_object(arguments)) return;
  static char program[PATH_MAX];
  const long length = static_tls::system_call(SYS_readlinkat, long{AT_FDCWD}, "/proc/self/exe",
                                              program, PATH_MAX - 1);
  constexpr long kNameLength = sizeof "/nvcc" - 1;
  if (length < kNameLength || !equals(program + length - kNameLength, "/nvcc")) return;
  auto* words = static_cast<const char**>(__builtin_alloca((count + 2) * sizeof(char*)));
  words[0] = cache;
  words[1] = program;
  for (int n = 1; n <= count; ++n) words[n + 1] = arguments[n];
  static_tls::system_call(SYS_execve, cache, words, variables);
}

const char* base_name(const char* path) {
  for (const char* at = path; *at != 0; ++at) {
    if (*at == '/') path = at + 1;
  }
  return path;
}

// A build that links without nvcc, as CMake's may, names the static runtime to the linker itself.
__attribute__((constructor)) void link_shared_runtime(int count, const char** arguments) {
  const char* program = count > 0 ? base_name(arguments[0]) : "";
  if (!equals(program, "collect2") && !equals(program, "ld") && !starts_with(program, "ld."))
    return;
  for (int n = 1; n < count; ++n) {
    const char* name = base_name(arguments[n]);
    if (equals(name, "-lcudart_static") || equals(name, "libcudart_static.a")) {
      arguments[n] = "-lcudart";
    }
  }
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name,performance-no-int-to-ptr)
extern "C" {

unsigned la_version(unsigned version) { return version < LAV_CURRENT ? version : LAV_CURRENT; }

void la_activity(uintptr_t* /*cookie*/, unsigned stage) {
  if (stage == LA_ACT_CONSISTENT) static_tls::has_started = true;
}

unsigned la_objopen(link_map* file, Lmid_t /*list*/, uintptr_t* /*cookie*/) {
  static_tls::make_room_for(file->l_name);
  const bool is_compiler = contains(file->l_name, "nvrtc") || contains(file->l_name, "nvJitLink");
  return is_compiler ? LA_FLG_BINDTO : LA_FLG_BINDFROM;
}

uintptr_t la_symbind64(Elf64_Sym* symbol, unsigned /*index*/, uintptr_t* /*from*/,
                       uintptr_t* /*to*/, unsigned* /*flags*/, const char* name) {
  const bool is_wanted = starts_with(name, "nvrtcCompileProgram") ||
                         starts_with(name, "nvJitLinkCreate") ||
                         starts_with(name, "__nvJitLinkCreate_");
  if (!is_wanted) return symbol->st_value;
  return reinterpret_cast<uintptr_t>(wrapped(reinterpret_cast<Configure>(symbol->st_value)));
}
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name,performance-no-int-to-ptr)
