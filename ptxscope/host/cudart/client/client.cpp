// A process's connection to ptxscope. It knows nothing of CUDA: process.py is the other end.
#include "client.h"

#include <dlfcn.h>
#include <execinfo.h>
#include <link.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "parts.h"

namespace ptxscope {

thread_local void* signal_return = nullptr;

namespace {

constexpr Word kInitializationError = 3;
constexpr Word kNotPermitted = 800;
constexpr int kCannotRun = 2;
constexpr int kMostFrames = 48;
constexpr std::string_view kOwnPrefix = "ptxscope";
constexpr std::string_view kPythonsCall = "ptxscopeAsk";
constexpr std::string_view kJournalsCall = "ptxscopeJournal";
constexpr std::array<std::string_view, 3> kGuardsCalls{"ptxscopeTouch", "ptxscopeSystemCall",
                                                       "ptxscopeLiftGuard"};
constexpr Word kStackBytes = 2048;  // holds the arguments of nearly any launch
constexpr Word kMostMessageBytes = 1 << 16;
constexpr Word kNestedCall = 0x9E3779B97F4A7C15;  // in place of a callback's answer

enum class Command : std::uint8_t {
  finish,
  read,
  write,
  measure,
  invoke,
  trace,
  print,
  locate,
  protect,
  place,
  call_back,
  stop
};

struct Request {
  const char* name;
  std::vector<Word> arguments;
};

// Memory that goes with a request, which saves ptxscope an exchange each time it reads there.
struct Enclosure {
  Word address = 0;
  Word size = 0;
};

[[noreturn]] void stop(const char* reason) {
  if (reason != nullptr) (void)std::fprintf(stderr, "ptxscope: %s\n", reason);
  (void)std::fflush(nullptr);
  _exit(kCannotRun);
}

// Repeats `move(bytes done)` until all are done or it fails. Gives how many were.
template <class Move>
Word transfer(Word size, Move move) {
  Word done = 0;
  while (done < size) {
    const ssize_t moved = move(done);
    if (moved < 0 && errno == EINTR) continue;
    if (moved <= 0) break;
    done += moved;
  }
  return done;
}

// Python's own frames. Its faulthandler writes them on a signal, which needs none of its locks.
std::string python_trace() {
  const char* file = std::getenv("PTXSCOPE_PYTHON_TRACE");
  struct sigaction action{};
  sigaction(SIGRTMAX, nullptr, &action);
  if (file == nullptr || action.sa_handler == SIG_DFL) return {};
  const int number = int(std::strtol(file, nullptr, 10));
  lseek(number, 0, SEEK_SET);
  (void)raise(SIGRTMAX);
  std::string text(std::max<off_t>(lseek(number, 0, SEEK_CUR), 0), 0);
  text.resize(std::max<ssize_t>(pread(number, text.data(), text.size(), 0), 0));
  const char* test = std::getenv("PYTEST_CURRENT_TEST");
  return text + "test " + (test == nullptr ? "" : test) + '\n';
}

struct Frame {
  Frame(void* returns_to) : address(Word(returns_to)) {}  // NOLINT(google-explicit-constructor)

  Word address;
  const char* file = nullptr;  // once it is known, the address is as that file numbers it
};

// `dladdr` would also search the file's symbols, which takes most of a millisecond in PyTorch's.
int place_frames(dl_phdr_info* file, size_t /*size*/, void* frames) {
  for (int n = 0; n < file->dlpi_phnum; ++n) {
    const auto& segment = file->dlpi_phdr[n];
    if (segment.p_type != PT_LOAD || (segment.p_flags & PF_X) == 0) continue;
    for (Frame& each : *static_cast<std::vector<Frame>*>(frames)) {
      const Word own = each.address - file->dlpi_addr;
      if (each.file != nullptr || own - segment.p_vaddr >= segment.p_memsz) continue;
      each.address = own;
      each.file = file->dlpi_name;
    }
  }
  return 0;
}

// A line for each frame: the return address within its file, then the file, if not the program.
std::string stack_trace() {
  std::array<void*, kMostFrames> frames{};
  const int count = backtrace(frames.data(), kMostFrames);
  for (int n = 1; n + 1 < count; ++n) {
    if (frames[n] != signal_return) continue;
    frames[n] = frames[0];                               // it is ours too
    frames[n + 1] = as<void*>(Word(frames[n + 1]) + 1);  // as a return address would lie past it
  }
  std::vector<Frame> placed(frames.begin(), frames.begin() + count);
  dl_iterate_phdr(place_frames, &placed);
  std::string lines;
  for (const Frame& each : placed) {
    if (each.file != nullptr) lines += std::to_string(each.address) + ' ' + each.file + '\n';
  }
  return lines + python_trace();
}

class Connection {
 public:
  [[nodiscard]] bool is_open() const { return socket_ >= 0; }

  void open() {
    const char* path = std::getenv("PTXSCOPE_SOCKET");
    if (path == nullptr) stop("this CUDA library works only under `ptxscope run`");
    sockaddr_un address{};
    address.sun_family = AF_UNIX;
    std::strncpy(address.sun_path, path, sizeof address.sun_path - 1);
    socket_ = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (connect(socket_, reinterpret_cast<sockaddr*>(&address), sizeof address) != 0) {
      stop("the `ptxscope run` that started this program has ended");
    }
    map_arena();
  }

  // Whether it may be ptxscope that forbids a touch there.
  [[nodiscard]] bool guards(Word address) const {
    auto holds = [&](const auto& each) { return address - each.first < each.second; };
    return shares(address) || std::any_of(guarded_.begin(), guarded_.end(), holds);
  }

  [[nodiscard]] bool may_be_guarded(Word address, Word size) const {
    return is_guarding_ && (shares(address) || (address < own_end_ && address + size > own_start_));
  }

  [[nodiscard]] Word calls() const { return calls_; }
  [[nodiscard]] bool is_calling_back() const { return is_calling_back_; }

  // For the guard's calls from within a callback, while ptxscope waits for that to return.
  Word perform_nested(const Request& request) {
    is_calling_back_ = false;
    send_all(&kNestedCall, sizeof kNestedCall);
    const Word result = perform(request);
    is_calling_back_ = true;
    return result;
  }

  // For a forked child, which must not keep its parent's connection alive.
  void abandon() const { close(socket_); }

  void reopen(const Framework& framework) {
    const int parents_file = arena_file_;
    open();
    if (framework.after_fork != nullptr) framework.after_fork(parents_file, arena_);
    close(parents_file);
  }

  Word perform(const Request& request, Enclosure enclosure = {}) {
    const std::string trace = traced_.count(request.name) != 0 ? stack_trace() : "";
    // Not by `pwrite`, where AddressSanitizer would object to a copy of several stack frames.
    const Word enclosed = transfer(enclosure.size, [&](Word done) {
      return syscall(SYS_pwrite64, arena_file_, enclosure.address + done, enclosure.size - done,
                     done);
    });
    const std::string handovers = take_handovers();
    const std::array<Word, 7> header{Word(syscall(SYS_gettid)),
                                     std::strlen(request.name),
                                     request.arguments.size() * sizeof(Word),
                                     trace.size(),
                                     enclosure.address,
                                     enclosed,
                                     handovers.size()};
    std::string message(reinterpret_cast<const char*>(header.data()), sizeof header);
    message += request.name;
    message.append(reinterpret_cast<const char*>(request.arguments.data()), header[2]);
    message += trace + handovers;
    send_all(message.data(), message.size());
    for (;;) {
      std::array<Word, 5> words{};
      receive_all(words.data(), sizeof words);
      if (Command(words[0]) == Command::finish) {
        words[2] != 0 ? void(traced_.insert(request.name)) : void(traced_.erase(request.name));
        is_guarding_ = words[3] != 0;
        ++calls_;
        return words[1];
      }
      const Word answer = obey(Command(words[0]), &words[1]);
      send_all(&answer, sizeof answer);
    }
  }

 private:
  [[nodiscard]] bool shares(Word address) const { return address - Word(arena_) < arena_bytes_; }

  // The program's memory is copied by the kernel, so a bad pointer is an answer and not a crash.
  Word obey(Command command, const Word* operands) {
    char* const own = as<char*>(operands[0]);
    const Word size = operands[1];
    const Word offset = operands[2];
    switch (command) {
      case Command::read:
        return transfer(size, [&](Word done) {
          return pwrite(arena_file_, own + done, size - done, off_t(offset + done));
        });
      case Command::write:
        return transfer(size, [&](Word done) {
          return pread(arena_file_, own + done, size - done, off_t(offset + done));
        });
      case Command::measure:
        return std::strlen(own);
      case Command::invoke:
        return as<Word (*)(Word, Word, Word)>(operands[0])(operands[1], operands[2], operands[3]);
      case Command::call_back: {
        is_calling_back_ = true;
        ++calls_;
        obey(Command::invoke, operands);
        is_calling_back_ = false;
        return 0;
      }
      case Command::place:
        return place_of(operands[0]).copy(arena_, size);
      case Command::trace:
        return stack_trace().copy(arena_, size);
      case Command::print:
        (void)std::fwrite(arena_, 1, size, stdout);
        return std::fflush(stdout);
      case Command::locate: {
        void* const library = dlopen(own, RTLD_LAZY);
        return library == nullptr ? 0 : Word(dlsym(library, as<const char*>(operands[1])));
      }
      case Command::protect:
        catch_touches();
        is_guarding_ = true;
        if (!shares(Word(own))) {
          guarded_[Word(own)] = std::max(guarded_[Word(own)], size);
          own_start_ = guarded_.begin()->first;
          own_end_ = std::max(own_end_.load(), Word(own) + size);
        }
        return mprotect(own, size, int(offset));
      default:
        stop(nullptr);
    }
  }

  // The arena is the memory that both processes map. ptxscope sends it, and is told where it lies.
  void map_arena() {
    char byte = 0;
    iovec data{&byte, 1};
    alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
    msghdr message{nullptr, 0, &data, 1, control.data(), control.size(), 0};
    transfer(1, [&](Word) { return recvmsg(socket_, &message, MSG_CMSG_CLOEXEC); });
    const cmsghdr* files = CMSG_FIRSTHDR(&message);
    if (files == nullptr) stop("the emulator gave this program no memory");
    std::memcpy(&arena_file_, CMSG_DATA(files), sizeof arena_file_);
    const Word size = lseek(arena_file_, 0, SEEK_END);
    const int flags = MAP_SHARED | (arena_ == nullptr ? 0 : MAP_FIXED);
    void* mapped = mmap(arena_, size, PROT_READ | PROT_WRITE, flags, arena_file_, 0);
    if (mapped == MAP_FAILED) stop("cannot map the emulator's memory; raise `ulimit -v`");
    madvise(mapped, size, MADV_DONTDUMP);
    arena_ = static_cast<char*>(mapped);
    arena_bytes_ = size;
    const std::array<Word, 3> greeting{Word(arena_), Word(getpid()), Word(is_python())};
    send_all(greeting.data(), sizeof greeting);
  }

  void send_all(const void* data, Word size) const {
    const auto* bytes = static_cast<const char*>(data);
    auto move = [&](Word done) { return send(socket_, bytes + done, size - done, MSG_NOSIGNAL); };
    if (transfer(size, move) < size) stop("the emulator has stopped");
  }

  void receive_all(void* data, Word size) const {
    auto* bytes = static_cast<char*>(data);
    auto move = [&](Word done) { return recv(socket_, bytes + done, size - done, 0); };
    if (transfer(size, move) < size) stop("the emulator has stopped");
  }

  int socket_ = -1;
  int arena_file_ = -1;
  char* arena_ = nullptr;
  Word arena_bytes_ = 0;
  std::map<Word, Word> guarded_;  // the start and size of each stretch of the program's own memory
  std::atomic<Word> own_start_ = 0, own_end_ = 0;  // of them all
  std::atomic<bool> is_guarding_ = false;
  bool is_calling_back_ = false;
  Word calls_ = 0;
  std::set<const char*> traced_;  // the calls that needed their stack the last time
};

struct Client {
  std::recursive_mutex mutex;
  Connection connection;
  std::vector<Request> deferred;
  std::vector<Request> registered;  // those that were sent, which a forked child sends again
  Framework framework{};
  bool is_busy = false;
  bool is_forked = false;  // after its parent's first call
};

// Never destroyed, since a program's own destructors make calls.
Client& client() {
  static auto* const only = new Client;
  return *only;
}

void after_fork() {
  Client& self = client();
  if (!self.is_forked) self.connection.abandon();
  new (&self.mutex) std::recursive_mutex;  // its holder may not have come along
  self.is_forked = true;
  self.is_busy = false;
}

}  // namespace

std::recursive_mutex& call_mutex() { return client().mutex; }
bool guards(Word address) { return client().connection.guards(address); }
Word calls_made() { return client().connection.calls(); }

bool may_be_guarded(Word address, Word size) {
  return client().connection.may_be_guarded(address, size);
}

Word call(const char* name, const Word* arguments, Word count) {
  Client& self = client();
  const bool is_own = std::string_view(name).substr(0, kOwnPrefix.size()) == kOwnPrefix;
  // A fork leaves CUDA unusable. Python cannot avoid that, as importing PyTorch makes a call.
  const bool is_python = self.framework.before_call != nullptr || name == kPythonsCall;
  if (self.is_forked && !is_python) return kInitializationError;
  if (!is_own && self.framework.before_call != nullptr) self.framework.before_call(name);
  const std::scoped_lock lock(self.mutex);
  const bool is_guards =
      std::find(kGuardsCalls.begin(), kGuardsCalls.end(), name) != kGuardsCalls.end();
  if (is_guards && self.connection.is_calling_back()) {
    return self.connection.perform_nested({name, {arguments, arguments + count}});
  }
  if (self.is_busy) return kNotPermitted;  // from a stream's callback
  if (std::exchange(self.is_forked, false)) {
    self.connection.reopen(self.framework);
    for (const Request& each : self.registered) self.connection.perform(each);
  } else if (!self.connection.is_open()) {
    self.connection.open();
    pthread_atfork(nullptr, nullptr, after_fork);
  }
  self.is_busy = true;
  if (!is_own) {
    for (const Request& each : self.deferred) self.connection.perform(each);
    self.registered.insert(self.registered.end(), self.deferred.begin(), self.deferred.end());
    self.deferred.clear();
  }
  // A message is its text. Other calls mostly point to their callers' variables, just above these.
  const Enclosure enclosure =
      name == kPythonsCall || name == kJournalsCall
          ? Enclosure{arguments[0], std::min(arguments[1], kMostMessageBytes)}
          : Enclosure{Word(arguments), kStackBytes};
  const Word result = self.connection.perform({name, {arguments, arguments + count}}, enclosure);
  self.is_busy = false;
  return result;
}

Word defer(const char* name, const Word* arguments, Word count) {
  const std::scoped_lock lock(client().mutex);
  client().deferred.push_back({name, {arguments, arguments + count}});
  return 0;
}

void cancel(Word first_argument) {
  const std::scoped_lock lock(client().mutex);
  auto matches = [&](const Request& each) { return each.arguments.at(0) == first_argument; };
  for (std::vector<Request>* all : {&client().deferred, &client().registered}) {
    all->erase(std::remove_if(all->begin(), all->end(), matches), all->end());
  }
}

void exclusively(void (*work)()) {
  const std::scoped_lock lock(client().mutex);
  work();
}

void attach(Framework framework) {
  const std::scoped_lock lock(client().mutex);
  client().framework = framework;
  client().deferred.clear();
}

}  // namespace ptxscope
