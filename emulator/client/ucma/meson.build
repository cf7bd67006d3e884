ucma_sources = files(
  'channels.cpp',
  'commands.cpp',
  'descriptor_hooks.cpp',
  'kernel_abi.cpp',
  'session.cpp',
)
