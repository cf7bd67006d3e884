os_lib = static_library(
  'os',
  ['control_client.cpp', 'yield_backoff.cpp', 'guarded_fd.cpp', 'log.cpp', 'shared_memory.cpp', 'socket.cpp'],
  dependencies: root_dep,
)
os_dep = declare_dependency(link_with: os_lib, dependencies: root_dep)
