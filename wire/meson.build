wire_lib = static_library(
  'wire',
  [
    'address.cpp',
    'crc32.cpp',
    'format.cpp',
    'frame_draft.cpp',
    'frame_layout.cpp',
    'host_frames.cpp',
    'icrc.cpp',
    'ip_service.cpp',
    'mad.cpp',
    'offloads.cpp',
    'packet.cpp',
    'sdp.cpp',
  ],
  cpp_args: per_packet_args,
  dependencies: [root_dep, fmt_dep, isal_dep],
)
wire_dep = declare_dependency(link_with: wire_lib, dependencies: [root_dep, fmt_dep])
