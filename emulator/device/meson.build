device_lib = static_library(
  'device',
  ['context.cpp', 'device.cpp', 'scheduler.cpp', 'sizing.cpp'],
  dependencies: [transport_dep, boost_headers_dep],
)
device_dep = declare_dependency(link_with: device_lib, dependencies: [transport_dep, boost_headers_dep])
