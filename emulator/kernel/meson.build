kernel_lib = static_library(
  'kernel',
  ['interface.cpp', 'kernel_stack.cpp', 'netlink.cpp', 'rivals.cpp'],
  dependencies: [net_dep, os_dep, dependency('libnl-route-3.0', include_type: 'system')],
)
kernel_dep = declare_dependency(link_with: kernel_lib, dependencies: [net_dep, os_dep])
