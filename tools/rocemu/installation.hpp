// Finds the program's other files, in a build tree or an installation, wherever either has been moved.
#pragma once

#include <filesystem>

namespace rocemu::command {

std::filesystem::path own_executable();
std::filesystem::path verbs_library();
std::filesystem::path demo_program();

}  // namespace rocemu::command
