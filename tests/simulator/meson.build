simulator_sources = files(
  'call.cpp',
  'call_simulation.cpp',
  'capture_point.cpp',
  'connection.cpp',
  'flow.cpp',
  'link.cpp',
  'main.cpp',
  'reliable_flow.cpp',
  'reliable_plan.cpp',
  'simulation.cpp',
  'unreliable_flow.cpp',
)
