// Starts DPDK with no privileges, and ends. The benchmark compares the daemon's start-up time with this.
#include <rte_eal.h>

#include <array>
#include <string>
#include <vector>

int main() {
  std::array<std::string, 6> words{"bare-dpdk",   "--no-pci",       "--no-huge",
                                   "--no-shconf", "--no-telemetry", "-m64"};
  std::vector<char*> arguments;
  arguments.reserve(words.size());
  for (std::string& word : words) arguments.push_back(word.data());
  return rte_eal_init(static_cast<int>(arguments.size()), arguments.data()) < 0 ? 1 : rte_eal_cleanup();
}
