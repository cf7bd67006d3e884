#include "emulator/client/check/threads.hpp"

#include <pthread.h>

#include <fstream>
#include <sstream>

#include "emulator/client/common/no_cancellation.hpp"

namespace rocemu::client::check {
namespace {

/// The fields of a `stat` file from the third on, which is the state. The name before it can hold anything.
std::istringstream fields_of_stat(const std::string& path) {
  const NoCancellation no_cancellation;
  std::string line;
  std::getline(std::ifstream{path}, line, '\0');
  return std::istringstream{line.substr(line.rfind(')') + 1)};
}

}  // namespace

ProgramThread ProgramThread::current() {
  ProgramThread thread;
  pthread_getcpuclockid(pthread_self(), &thread.clock_);
  // The kernel makes a thread's clock from its id, which saves a system call here.
  thread.id_ = ~(thread.clock_ >> 3);
  return thread;
}

std::optional<std::chrono::nanoseconds> ProgramThread::cpu_time() const {
  timespec used{};
  if (clock_gettime(clock_, &used) != 0) return std::nullopt;
  return std::chrono::seconds{used.tv_sec} + std::chrono::nanoseconds{used.tv_nsec};
}

bool ProgramThread::wants_to_run() const {
  char state = 0;
  fields_of_stat("/proc/self/task/" + std::to_string(id_) + "/stat") >> state;
  return state == 'R' || state == 'D';
}

std::optional<unsigned> count_live_threads() {
  constexpr int kFieldsBeforeCount = 16;
  std::istringstream fields = fields_of_stat("/proc/self/stat");
  char state = 0;
  fields >> state;
  std::string skipped;
  for (int field = 0; field < kFieldsBeforeCount; ++field) fields >> skipped;
  unsigned count = 0;
  if (!(fields >> count)) return std::nullopt;
  // The main thread stays in the count after pthread_exit().
  return state == 'Z' ? count - 1 : count;
}

}  // namespace rocemu::client::check
