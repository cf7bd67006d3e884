host_lib = static_library(
  'host',
  [
    'attachment.cpp',
    'cm_client.cpp',
    'connection.cpp',
    'control_server.cpp',
    'direct_access.cpp',
    'engine.cpp',
    'event_socket.cpp',
    'listener.cpp',
    'poller.cpp',
    'process_memory.cpp',
    'reports.cpp',
    'ring_arenas.cpp',
    'tap_socket.cpp',
    'wire_adapter.cpp',
  ],
  dependencies: [rdmacm_core_dep, net_dep, capture_dep, os_dep, json_dep],
)
host_dep = declare_dependency(link_with: host_lib, dependencies: [rdmacm_core_dep, net_dep, capture_dep, os_dep])
