os_lib = static_library(
  'os',
  [
    'control_client.cpp',
    'guarded_fd.cpp',
    'log.cpp',
    'placement.cpp',
    'preload_obstacle.cpp',
    'shared_memory.cpp',
    'socket.cpp',
    'yield_backoff.cpp',
  ],
  dependencies: root_dep,
)
os_dep = declare_dependency(link_with: os_lib, dependencies: root_dep)
