#define CATCH_CONFIG_RUNNER
#include <iostream>

#include "tests/support/test.hpp"

namespace rocemu::test {
namespace {

/// Meson shows a test that exits with this as skipped.
constexpr int kExitSkipped = 77;

bool& any_skipped() {
  static bool skipped = false;
  return skipped;
}

}  // namespace

void skip(const std::string& reason) {
  any_skipped() = true;
  std::cout << "SKIPPED: " << Catch::getResultCapture().getCurrentTestName() << ": " << reason << '\n';
}

}  // namespace rocemu::test

// NOLINTNEXTLINE(bugprone-exception-escape): an abort fails the run too.
int main(int argc, char** argv) {
  if (Catch::Session{}.run(argc, argv) != 0) return 1;
  return rocemu::test::any_skipped() ? rocemu::test::kExitSkipped : 0;
}
