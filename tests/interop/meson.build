provoke = executable(
  'provoke',
  ['provoke.cpp', 'side_channel.cpp'],
  dependencies: [client_program_dep],
  override_options: quick_build,
  build_by_default: false,
)
