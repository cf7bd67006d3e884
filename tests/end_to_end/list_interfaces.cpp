// Prints each name and address of getifaddrs(), whether libfabric would use it, and the kernel's index.
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>

#include <array>
#include <cstdio>

int main() {
  ifaddrs* list = nullptr;
  if (getifaddrs(&list) != 0) return 1;
  for (const ifaddrs* entry = list; entry != nullptr; entry = entry->ifa_next) {
    std::array<char, NI_MAXHOST> address{'-'};
    getnameinfo(entry->ifa_addr, sizeof(sockaddr_in6), address.data(), address.size(), nullptr, 0,
                NI_NUMERICHOST);
    const bool is_usable = (entry->ifa_flags & (IFF_UP | IFF_LOOPBACK)) == IFF_UP;
    std::printf("%s %s %s %u\n", entry->ifa_name, address.data(), is_usable ? "usable" : "unusable",
                if_nametoindex(entry->ifa_name));
  }
  freeifaddrs(list);
}
