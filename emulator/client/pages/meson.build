pages_sources = files(
  'map_budget.cpp',
  'memory_map.cpp',
  'page_check.cpp',
  'page_claim.cpp',
  'page_moves.cpp',
  'shared_pages.cpp',
  'write_freeze.cpp',
)
