cm_lib = static_library(
  'cm',
  ['agent.cpp', 'connection.cpp', 'qp_parameters.cpp', 'ib_cm_id.cpp', 'sidr.cpp', 'mad_send_queue.cpp'],
  dependencies: transport_dep,
)
cm_dep = declare_dependency(link_with: cm_lib, dependencies: transport_dep)
