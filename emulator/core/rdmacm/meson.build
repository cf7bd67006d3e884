rdmacm_core_lib = static_library(
  'rdmacm_core',
  ['event_channel.cpp', 'id.cpp', 'port_table.cpp', 'request_header.cpp', 'manager.cpp'],
  dependencies: device_dep,
)
rdmacm_core_dep = declare_dependency(link_with: rdmacm_core_lib, dependencies: device_dep)
