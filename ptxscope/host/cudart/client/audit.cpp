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
template <class Function>
Function originals[kSlots];

int with_lines(Configure original, void* handle, int count, const char* const* options) {
  bool is_as_given = count < 0 || (count > 0 && options == nullptr);
  for (int n = 0; n < count && !is_as_given; ++n) {
    is_as_given = options[n] == nullptr || keeps_lines(options[n]);
  }
  if (is_as_given) return original(handle, count, options);
  auto* all = static_cast<const char**>(__builtin_alloca((count + 1) * sizeof(char*)));
  for (int n = 0; n < count; ++n) all[n] = options[n];
  all[count] = "-lineinfo";
  return original(handle, count + 1, all);
}

template <int kSlot>
struct WithLines {
  static int call(void* handle, int count, const char* const* options) {
    return with_lines(originals<Configure>[kSlot], handle, count, options);
  }
};

template <template <int> class Wrapper, int kSlot = 0, class Function>
Function wrapped(Function original) {
  if constexpr (kSlot == kSlots) {
    return original;
  } else {
    Function& own = originals<Function>[kSlot];
    if (own == nullptr) own = original;
    return own == original ? Wrapper<kSlot>::call : wrapped<Wrapper, kSlot + 1>(original);
  }
}

bool equals(const char* text, const char* other) {
  const char* rest = static_tls::after(text, other);
  return rest != nullptr && *rest == 0;
}

const char* variable(char** variables, const char* start) {
  const char* found = nullptr;
  for (char** each = variables; *each != nullptr && found == nullptr; ++each) {
    found = static_tls::after(*each, start);
  }
  return found;
}

long length_of(const char* text) {
  const volatile char* end = text;  // or the compiler would call strlen
  while (*end != 0) ++end;
  return end - text;
}

// Under a review, the sources that are compiled go to a log, each with a zero after it. That shows
// which lines of a template were rendered.
const char* compiled_log;

void log_compiled(const char* text, long size) {
  const long log =
      static_tls::system_call(SYS_openat, long{AT_FDCWD}, compiled_log, long{O_WRONLY | O_APPEND});
  if (log < 0) return;
  static_tls::system_call(SYS_write, log, text, size);
  static_tls::system_call(SYS_close, log);
}

void log_file(const char* path) {
  const long file = static_tls::system_call(SYS_openat, long{AT_FDCWD}, path, long{O_RDONLY});
  if (file < 0) return;
  static char part[1 << 20];
  long size = 0;
  while ((size = static_tls::system_call(SYS_read, file, part, long{sizeof part} - 1)) > 0) {
    part[size] = 0;
    log_compiled(part, size + 1);
  }
  static_tls::system_call(SYS_close, file);
}

using Create = int (*)(void*, const char*, const char*, int, const char* const*,
                       const char* const*);

template <int kSlot>
struct Logging {
  static int call(void* program, const char* source, const char* name, int count,
                  const char* const* headers, const char* const* header_names) {
    const int status =
        originals<Create>[kSlot](program, source, name, count, headers, header_names);
    for (int n = -1; n < count && status == 0; ++n) {
      const char* text = n < 0 ? source : headers[n];
      log_compiled(text, length_of(text) + 1);
    }
    return status;
  }
};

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
  const char* cache = variable(variables, "PTXSCOPE_COMPILER=");
  compiled_log = variable(variables, "PTXSCOPE_RENDERED=");
  if (cache == nullptr && compiled_log == nullptr) return;
  static char program[PATH_MAX];
  const long length = static_tls::system_call(SYS_readlinkat, long{AT_FDCWD}, "/proc/self/exe",
                                              program, PATH_MAX - 1);
  constexpr long kNameLength = sizeof "/nvcc" - 1;
  if (length < kNameLength || !equals(program + length - kNameLength, "/nvcc")) return;
  for (int n = 1; n < count && compiled_log != nullptr; ++n) {
    const long size = length_of(arguments[n]);
    if (size > 3 && equals(arguments[n] + size - 3, ".cu")) log_file(arguments[n]);
  }
  if (cache == nullptr || !makes_an_object(arguments)) return;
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
  if (compiled_log != nullptr && equals(name, "nvrtcCreateProgram")) {
    return reinterpret_cast<uintptr_t>(
        wrapped<Logging>(reinterpret_cast<Create>(symbol->st_value)));
  }
  const bool is_wanted = starts_with(name, "nvrtcCompileProgram") ||
                         starts_with(name, "nvJitLinkCreate") ||
                         starts_with(name, "__nvJitLinkCreate_");
  if (!is_wanted) return symbol->st_value;
  return reinterpret_cast<uintptr_t>(
      wrapped<WithLines>(reinterpret_cast<Configure>(symbol->st_value)));
}
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name,performance-no-int-to-ptr)
