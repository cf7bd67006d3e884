conformance_live_dep = declare_dependency(
  link_with: static_library(
    'conformance_live',
    ['agent_connection.cpp', 'agent_peer.cpp', 'live_port.cpp', 'own_port.cpp'],
    dependencies: [conformance_dep, daemon_dep, live_dep, report_dep, json_dep],
    override_options: ['optimization=0'],
  ),
  dependencies: conformance_dep,
)
