device_lib = static_library(
  'device',
  [
    'context.cpp',
    'device.cpp',
    'gid_table.cpp',
    'handle_table.cpp',
    'multicast_groups.cpp',
    'overdue_qps.cpp',
    'scheduler.cpp',
    'sizing.cpp',
    'xrc_domains.cpp',
  ],
  cpp_args: per_packet_args,
  dependencies: [cm_dep, steering_dep],
)
device_dep = declare_dependency(link_with: device_lib, dependencies: [cm_dep, steering_dep])
