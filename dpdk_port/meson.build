dpdk_dep = libraries['libdpdk']
# DPDK loads its drivers at run time, and pkg-config lists none. The switch calls this one directly.
ring_driver_dep = cxx.find_library('rte_net_ring')

no_xdp_source = files('no_xdp.cpp')
xdp_sources = no_xdp_source
xdp_arguments = []
bpf_compiler = find_program('clang-19', 'clang', native: true, required: get_option('af_xdp'))
bpf_dep = dependency('libbpf', version: '>=0.7', include_type: 'system', required: get_option('af_xdp'))
summary('--driver af_xdp', bpf_compiler.found() and bpf_dep.found(), bool_yn: true)
if bpf_compiler.found() and bpf_dep.found()
  multiarch = run_command(cxx.cmd_array(), '-print-multiarch', check: false).stdout().strip()
  xdp_program = custom_target(
    input: 'roce_only.bpf.c',
    # Under a header's name, meson builds it first and does not try to link it.
    output: 'roce_only.bpf.o.h',
    command: [
      bpf_compiler, '-target', 'bpf', '-O2', '-g', '-Wall', get_option('werror') ? '-Werror' : [],
      '-idirafter', '/usr/include' / multiarch, '-c', '@INPUT@', '-o', '@OUTPUT@',
    ],
  )
  xdp_sources = ['xdp_link.cpp', xdp_program]
  xdp_arguments = '-DROCEMU_XDP_PROGRAM="@0@"'.format(xdp_program.full_path())
endif

dpdk_port_lib = static_library(
  'dpdk_port',
  [
    'eal.cpp',
    'ethernet_link.cpp',
    'ethernet_port.cpp',
    'interrupt_thread_lock.cpp',
    'owned_link.cpp',
    'packet_socket_link.cpp',
    'quick_start.cpp',
    'ring_switch.cpp',
    'shared_interface.cpp',
    'switch_ports.cpp',
    'wire_ports.cpp',
    xdp_sources,
  ],
  cpp_args: [xdp_arguments, get_option('b_sanitize') == 'thread' ? ['-fno-sanitize=thread', '-DROCEMU_TELLS_TSAN'] : []],
  # libbpf and libpcap each declare their own `bpf_insn`.
  override_options: ['unity=off'],
  dependencies: [
    daemon_dep,
    fabric_dep,
    netdev_dep,
    os_dep,
    pcap_dep,
    bpf_dep,
    dpdk_dep,
    ring_driver_dep,
  ],
)
dpdk_port_dep = declare_dependency(link_with: dpdk_port_lib, dependencies: daemon_dep)
