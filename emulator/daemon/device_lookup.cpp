#include "emulator/daemon/device_lookup.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <optional>
#include <ranges>
#include <stdexcept>

namespace rocemu::daemon {
namespace {

std::optional<device::DeviceView> find_view(const Adapters& adapters, std::string_view selector) {
  for (const Adapter& adapter : std::views::reverse(adapters)) {
    const std::string& node = adapter.spec.node;
    if (selector == node) return device::DeviceView{.node = node};
    if (selector == adapter.device.name() || selector == node + '/' + adapter.name_for_programs)
      return device::DeviceView::of(adapter.device.port());
  }
  return std::nullopt;
}

std::optional<device::DeviceView> find_view(const Adapters& adapters, std::string_view selector,
                                            const std::string& node) {
  const std::optional<device::DeviceView> own = find_view(adapters, fmt::format("{}/{}", node, selector));
  return own ? own : find_view(adapters, selector);
}

std::string list_of_choices(const Adapters& adapters) {
  std::vector<std::string> names;
  std::vector<std::string> nodes;
  for (const Adapter& adapter : adapters) {
    if (!adapter.device.is_removed()) names.push_back(adapter.device.name());
    if (!adapter.spec.node.empty() && std::ranges::find(nodes, adapter.spec.node) == nodes.end())
      nodes.push_back(adapter.spec.node);
  }
  return fmt::format("the daemon has {}{}{}{}", names.empty() ? "none" : "", fmt::join(names, ", "),
                     nodes.empty() ? "" : ", and the nodes ", fmt::join(nodes, ", "));
}

/// Replaces a selector in a rule by the name of the one device that it stands for.
void resolve_in_rule(const Adapters& adapters, const std::string& node, const std::string& rule,
                     std::string& selector) {
  if (selector.empty()) return;
  const std::optional<device::DeviceView> view = find_view(adapters, selector, node);
  const std::vector<const Adapter*> found =
      view ? devices_in(adapters, *view) : std::vector<const Adapter*>{};
  if (found.size() != 1) {
    throw std::invalid_argument{fmt::format("in the rule '{}', '{}' is {}: {}. Example: drop,device={}", rule,
                                            selector, view ? "a node with several devices" : "no device",
                                            list_of_choices(adapters), adapters.front().device.name())};
  }
  selector = found.front()->device.name();
}

}  // namespace

device::DeviceView view_of(const Adapters& adapters, std::string_view selector) {
  if (selector.empty() || (selector == abi::kHeadNode && !find_view(adapters, selector))) return {};
  return look_up(adapters, selector, {});
}

device::DeviceView look_up(const Adapters& adapters, std::string_view selector, const std::string& node) {
  if (selector.empty()) return {};
  if (const std::optional<device::DeviceView> view = find_view(adapters, selector, node)) return *view;
  const bool has_nodes =
      std::ranges::any_of(adapters, [](const Adapter& each) { return !each.spec.node.empty(); });
  throw abi::ErrnoError{ENODEV, fmt::format("there is no device {}'{}': {}", has_nodes ? "or node " : "",
                                            selector, list_of_choices(adapters))};
}

std::string name_in(const Adapters& adapters, const device::DeviceView& view, const Adapter& adapter) {
  const auto is_namesake = [&](const Adapter& other) {
    return &other != &adapter && !other.device.is_removed() &&
           other.name_for_programs == adapter.name_for_programs;
  };
  return view.has_all() && std::ranges::any_of(adapters, is_namesake)
             ? adapter.spec.node + '.' + adapter.name_for_programs
             : adapter.name_for_programs;
}

std::vector<const Adapter*> devices_in(const Adapters& adapters, const device::DeviceView& view) {
  std::vector<const Adapter*> found;
  const Adapter* last = nullptr;
  for (const Adapter& adapter : adapters) {
    if (!view.has(adapter.device.port())) continue;
    last = &adapter;
    if (!adapter.device.is_removed()) found.push_back(last);
  }
  if (found.empty() && last != nullptr) found.push_back(last);
  return found;
}

std::uint32_t add_rules(fabric::RuleSet& rules, std::span<const std::string> texts, const Adapters& adapters,
                        const std::string& node) {
  std::vector<fabric::FaultRule> parsed;
  for (const std::string& text : texts) {
    fabric::FaultRule& rule = parsed.emplace_back(fabric::FaultRule::parse(text));
    resolve_in_rule(adapters, node, rule.text, rule.device);
    resolve_in_rule(adapters, node, rule.text, rule.peer_device);
    if (rule.port > adapters.front().device.ports().size())
      throw std::invalid_argument{fmt::format(
          "in the rule '{}', 'port' names none: a second takes --ports 2. Example: drop,port=1", rule.text)};
  }
  return rules.add(parsed);
}

}  // namespace rocemu::daemon
