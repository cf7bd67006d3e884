device_lib = static_library(
  'device',
  [
    'context.cpp',
    'context_memory.cpp',
    'context_qps.cpp',
    'context_queues.cpp',
    'device.cpp',
    'gid_table.cpp',
    'multicast_groups.cpp',
    'overdue_qps.cpp',
    'scheduler.cpp',
    'sizing.cpp',
    'xrc_domains.cpp',
  ],
  cpp_args: per_packet_args,
  dependencies: [cm_dep, boost_headers_dep],
)
device_dep = declare_dependency(link_with: device_lib, dependencies: [cm_dep, boost_headers_dep])
