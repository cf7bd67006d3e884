// What `rocemu run` asks of the library in its command's processes, and what they report back.
//
// Reports travel through the daemon, so they arrive from wherever a process can use a device, and nothing
// that the program does to its standard error can lose them.
#pragma once

#include <array>
#include <csignal>
#include <string_view>

#include "emulator/abi/admin.hpp"

namespace rocemu::abi {

/// Holds "ID CHECKS OPTIONS SEED SOCKET", with the numbers in hexadecimal.
inline constexpr const char* kRunVariable = "ROCEMU_RUN";

/// The command of `run` has succeeded, but has not met `--check` or `--require-traffic`.
inline constexpr int kExitCheckFailed = 123;

enum class Check : std::uint32_t {
  // Errors.
  kSendBufferChanged = 1U << 0U,
  kStaleMr = 1U << 1U,
  kMrInUse = 1U << 2U,
  kUseAfterDestroy = 1U << 3U,
  kUnacknowledgedEvents = 1U << 4U,
  kUnsignalledSq = 1U << 5U,
  kFreedMemory = 1U << 6U,
  kMrOverrun = 1U << 7U,
  // Notes.
  kSmallCq = 1U << 8U,
  kOverlappingReceives = 1U << 9U,
  kLeak = 1U << 10U,
  // These make the device stricter, and report nothing.
  kExactSizes = 1U << 11U,
  kMemlock = 1U << 12U,
};

/// The index is the number of the check's bit.
inline constexpr auto kCheckNames =
    std::to_array<std::string_view>({"send-buffer-changed", "stale-mr", "mr-in-use", "use-after-destroy",
                                     "unacknowledged-events", "unsignalled-sq", "freed-memory", "mr-overrun",
                                     "small-cq", "overlapping-receives", "leak", "exact-sizes", "memlock"});

inline constexpr auto kAllChecks = Flags<Check>::from_bits((1U << kCheckNames.size()) - 1);
/// These need ASan or Valgrind, and under either they are made without `--check` too.
inline constexpr Flags<Check> kSanitizerChecks{Check::kFreedMemory, Check::kMrOverrun};

constexpr bool is_error(Check check) { return check < Check::kSmallCq; }
constexpr std::string_view describe(Check check) {
  return kCheckNames.at(static_cast<std::size_t>(std::countr_zero(static_cast<std::uint32_t>(check))));
}

enum class RunOption : std::uint32_t {
  kCheck = 1U << 0U,
  kPerturb = 1U << 1U,
  /// Each place that makes a fallible call is reported once, for `rocemu sweep`.
  kListCalls = 1U << 2U,
  /// A process reports its own crash, since a script that has started it may not. This too is for `rocemu
  /// sweep`.
  kReportCrashes = 1U << 3U,
};

/// SIGPIPE and the signals that a user sends are left out, since they show no fault in the program.
inline constexpr std::array kCrashSignals{SIGSEGV, SIGABRT, SIGBUS, SIGILL, SIGFPE, SIGTRAP, SIGSYS};

struct ReportedStack {
  /// What happened there, as in "posted".
  std::array<char, 32> role{};
  /// One line for each frame: the return address as its file counts addresses, in hexadecimal, a space, and
  /// the file's path.
  Text frames{};
};

/// The daemon passes this on to the `rocemu run` that has the id, or fails with ENOENT.
struct ReportToRun {
  static constexpr RequestType kType = RequestType::kReportToRun;
  enum class Topic : std::uint32_t { kFinding, kCall, kFailedCall, kCrash };
  RunId run{};
  Topic topic{};
  /// Only a finding has this.
  Check check{};
  /// The first stack's `JudgeCall::site`.
  std::uint64_t site = 0;
  /// How many objects a leak is about, the errno of a failed call, or the signal of a crash.
  std::uint64_t number = 0;
  /// The object of a finding, or the name of a call.
  std::array<char, 128> subject{};
  std::array<char, 1024> text{};
  /// Only a crash has none.
  std::array<ReportedStack, 2> stacks{};
  using Reply = Done;
};

/// Has the daemon end the run's trace with a record of what its processes have done with the devices.
struct FinishRun {
  static constexpr RequestType kType = RequestType::kFinishRun;
  RunId run{};
  using Reply = Done;
};

}  // namespace rocemu::abi
