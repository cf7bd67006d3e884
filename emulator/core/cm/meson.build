cm_lib = static_library(
  'cm',
  [
    'agent.cpp',
    'connection.cpp',
    'ib_cm_id.cpp',
    'mad_send_queue.cpp',
    'private_data.cpp',
    'qp_parameters.cpp',
    'sidr.cpp',
  ],
  dependencies: transport_dep,
)
cm_dep = declare_dependency(link_with: cm_lib, dependencies: transport_dep)
