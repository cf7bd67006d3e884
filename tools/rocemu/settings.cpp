#include "tools/rocemu/settings.hpp"

#include <fmt/format.h>
#include <strings.h>

#include <algorithm>
#include <stdexcept>

namespace rocemu::command {

void Setting::complain(std::string_view complaint) const {
  throw std::invalid_argument{fmt::format("{}{}{} {}", origin, origin.empty() ? "--" : "", name, complaint)};
}

void Setting::must_be(std::string_view expected) const {
  complain(fmt::format("must be {}, not '{}'", expected, value));
}

void Settings::add(Setting setting) {
  if (setting.value.empty()) setting.complain("is empty");
  std::vector<Setting>& values = by_name_[setting.name];
  values.push_back(std::move(setting));
}

void Settings::fill_in_from(const Settings& other) {
  by_name_.insert(other.by_name_.begin(), other.by_name_.end());
}

const Setting* Settings::find(std::string_view name) const {
  const std::span<const Setting> values = all(name);
  return values.empty() ? nullptr : &values.front();
}

bool Settings::is_on(std::string_view name) const {
  const Setting* setting = find(name);
  if (setting == nullptr) return false;
  const auto is_among = [&](std::initializer_list<const char*> words) {
    return std::ranges::any_of(
        words, [&](const char* word) { return strcasecmp(word, setting->value.c_str()) == 0; });
  };
  if (is_among({"yes", "true", "on", "1"})) return true;
  if (!is_among({"no", "false", "off", "0"})) setting->must_be("yes or no");
  return false;
}

std::span<const Setting> Settings::all(std::string_view name) const {
  const auto found = by_name_.find(name);
  if (found == by_name_.end()) return {};
  return found->second;
}

std::optional<std::string> Settings::text(std::string_view name) const {
  const Setting* setting = find(name);
  return setting != nullptr ? std::optional{setting->value} : std::nullopt;
}

}  // namespace rocemu::command
