executable(
  'fuzz',
  [
    'captures.cpp', 'cm.cpp', 'conformance.cpp', 'control.cpp', 'device.cpp', 'main.cpp', 'neighbours.cpp',
    'raw_packets.cpp', 'rig.cpp', 'sdp.cpp',
  ],
  dependencies: [core_peer_dep, daemon_dep, report_dep, sdp_dep],
  link_args: get_option('fuzzers') ? '-fsanitize=fuzzer' : [],
  # Other builds only list it, for the linter.
  build_by_default: false,
)
