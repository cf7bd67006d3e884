report_lib = static_library(
  'report',
  [
    'figures.cpp',
    'html_page.cpp',
    'json_report.cpp',
    'ladder_drawing.cpp',
    'ladders.cpp',
    'listing.cpp',
    'markup.cpp',
    'plots.cpp',
    'sdp_decoder.cpp',
    'text_report.cpp',
    'trace.cpp',
  ],
  dependencies: [replay_dep, json_dep],
)
report_dep = declare_dependency(link_with: report_lib, dependencies: replay_dep)
