interpose_sources = files(
  'dlopen.cpp',
  'interface_list.cpp',
  'lookup_hooks.cpp',
  'open_hooks.cpp',
  'redirection.cpp',
  'rereading.cpp',
  'sysfs_tree.cpp',
)
