// Reads the options of a config file, however an editor has saved it.
#pragma once

#include <span>
#include <string>

#include "tools/options/options.hpp"

namespace rocemu::command {

/// The file has lines of `NAME = VALUE`. An error names the file, the line and what is wrong with it.
Options read_config_file(const std::string& path, std::span<const OptionSpec> known);

}  // namespace rocemu::command
