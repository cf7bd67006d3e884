interpose_sources = files(
  'interface_list.cpp',
  'lookup_hooks.cpp',
  'open_hooks.cpp',
  'redirection.cpp',
  'rereading.cpp',
  'sysfs_tree.cpp',
)
