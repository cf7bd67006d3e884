// The XDP program behind `--driver af_xdp`. DPDK's own would take every frame away from the kernel.
#include <linux/bpf.h>
#include <linux/if_ether.h>
#include <linux/in.h>
#include <linux/ip.h>
#include <linux/ipv6.h>
#include <linux/udp.h>

#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

enum { kRoceUdpPort = 4791, kFragmentOffset = 0x1FFF };

// The driver finds the map by this name, and puts its socket in.
struct {
  __uint(type, BPF_MAP_TYPE_XSKMAP);
  __uint(max_entries, 1);
  __type(key, __u32);
  __type(value, __u32);
} xsks_map SEC(".maps");

static const struct udphdr* udp_header_of(const struct ethhdr* ethernet, const void* end) {
  const struct iphdr* v4 = (const void*)(ethernet + 1);
  const struct ipv6hdr* v6 = (const void*)(ethernet + 1);
  // Every RoCE frame is longer than this.
  if ((const void*)(v6 + 1) > end) return 0;
  if (ethernet->h_proto == bpf_htons(ETH_P_IPV6)) return v6->nexthdr == IPPROTO_UDP ? (const void*)(v6 + 1) : 0;
  if (ethernet->h_proto != bpf_htons(ETH_P_IP) || v4->protocol != IPPROTO_UDP) return 0;
  if (v4->ihl != sizeof *v4 / 4 || (v4->frag_off & bpf_htons(kFragmentOffset)) != 0) return 0;
  return (const void*)(v4 + 1);
}

SEC("xdp")
int rocemu_roce(struct xdp_md* frame) {
  const void* end = (const void*)(long)frame->data_end;
  const struct udphdr* udp = udp_header_of((const void*)(long)frame->data, end);
  if (!udp || (const void*)(udp + 1) > end || udp->dest != bpf_htons(kRoceUdpPort)) return XDP_PASS;
  return (int)bpf_redirect_map(&xsks_map, frame->rx_queue_index, XDP_PASS);
}
