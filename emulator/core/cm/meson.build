cm_lib = static_library(
  'cm',
  ['agent.cpp', 'connection.cpp', 'connection_terms.cpp', 'exchange.cpp', 'sidr.cpp', 'outbox.cpp'],
  dependencies: transport_dep,
)
cm_dep = declare_dependency(link_with: cm_lib, dependencies: transport_dep)
