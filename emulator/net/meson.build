net_lib = static_library(
  'net',
  ['neighbours.cpp', 'own_stack.cpp', 'switch_plan.cpp', 'wire_port.cpp'],
  dependencies: wire_dep,
)
net_dep = declare_dependency(link_with: net_lib, dependencies: wire_dep)
