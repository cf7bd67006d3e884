// The JSON type of every report. It keeps an object's fields in the order in which they were added.
#pragma once

#include <nlohmann/json.hpp>

namespace rocemu {

using Json = nlohmann::ordered_json;

}  // namespace rocemu
