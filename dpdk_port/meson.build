# DPDK loads its drivers at run time, and pkg-config lists none. The switch calls this one directly.
ring_driver_dep = cxx.find_library('rte_net_ring')

dpdk_port_lib = static_library(
  'dpdk_port',
  [
    'eal.cpp',
    'ethernet_link.cpp',
    'ethernet_port.cpp',
    'owned_link.cpp',
    'packet_socket_link.cpp',
    'ring_switch.cpp',
  ],
  dependencies: [net_dep, os_dep, pcap_dep, dependency('libdpdk', include_type: 'system'), ring_driver_dep],
)
dpdk_port_dep = declare_dependency(link_with: dpdk_port_lib, dependencies: net_dep)
