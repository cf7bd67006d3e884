netlink_dep = libraries['libnl-route-3.0']
netdev_lib = static_library(
  'netdev',
  [
    'host_conflicts.cpp',
    'kernel_interface.cpp',
    'kernel_stack.cpp',
    'neighbours.cpp',
    'netlink.cpp',
    'own_stack.cpp',
    'route_socket.cpp',
    'simulator_link.cpp',
    'wire_port.cpp',
  ],
  dependencies: [wire_dep, os_dep, netlink_dep],
)
netdev_dep = declare_dependency(link_with: netdev_lib, dependencies: [wire_dep, os_dep])
