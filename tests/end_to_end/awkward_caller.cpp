// Opens the file in argv[1] from the places where a hook could do harm. Prints one line for each.
#include <fcntl.h>
#include <pthread.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdio>

// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming): the name is glibc's.
extern "C" void* __libc_malloc(std::size_t size);

namespace {

const char* path = nullptr;
bool worked_before_constructors = false;
bool is_inside_malloc = false;
int allocations_inside_malloc = 0;
int failures_inside_malloc = 0;
volatile std::sig_atomic_t worked_in_handler = 0;

bool read_file() {
  struct stat status{};
  char first = 0;
  const int file = open(path, O_RDONLY);
  const bool worked = stat(path, &status) == 0 && read(file, &first, 1) == 1;
  close(file);
  return worked;
}

void before_constructors(int /*argc*/, char** argv, char** environment) {
  path = argv[1];
  environ = environment;  // The C library has not set it yet.
  worked_before_constructors = read_file();
}
[[gnu::section(".preinit_array"), gnu::used]] constexpr auto* kRunFirst = before_constructors;

bool works_in_signal_handler() {
  static std::array<char, std::size_t{32} * 1024> stack;
  const stack_t alternate{.ss_sp = stack.data(), .ss_size = stack.size()};
  sigaltstack(&alternate, nullptr);
  struct sigaction action{};
  action.sa_handler = [](int) { worked_in_handler = read_file() ? 1 : 0; };
  action.sa_flags = SA_ONSTACK;
  sigaction(SIGUSR1, &action, nullptr);
  return raise(SIGUSR1) == 0 && worked_in_handler != 0;
}

bool open_is_cancelled() {
  const auto body = [](void*) -> void* {
    pthread_cancel(pthread_self());
    open(path, O_RDONLY);
    return nullptr;
  };
  pthread_t thread{};
  void* result = nullptr;
  pthread_create(&thread, nullptr, body, nullptr);
  pthread_join(thread, &result);
  return result == PTHREAD_CANCELED;
}

void report(const char* place, bool worked) { std::printf("%s: %s\n", place, worked ? "yes" : "no"); }

}  // namespace

// Like jemalloc and tcmalloc, it reads a file while it cannot be entered again.
extern "C" void* malloc(std::size_t size) {
  if (is_inside_malloc) {
    ++allocations_inside_malloc;
  } else {
    is_inside_malloc = true;
    if (!read_file()) ++failures_inside_malloc;
    is_inside_malloc = false;
  }
  return __libc_malloc(size);
}

int main() {
  report("before constructors", worked_before_constructors);
  report("in a signal handler", works_in_signal_handler());
  report("cancelled", open_is_cancelled());
  report("inside malloc", allocations_inside_malloc == 0 && failures_inside_malloc == 0);
}
