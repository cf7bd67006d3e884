// Parses the text of a fault rule: an action and its selectors, joined by commas.
#include <boost/algorithm/string.hpp>
#include <cstring>
#include <set>
#include <stdexcept>
#include <vector>

#include "emulator/abi/limits.hpp"
#include "emulator/abi/names.hpp"
#include "emulator/fabric/quantities.hpp"
#include "emulator/fabric/rule.hpp"
#include "wire/format.hpp"

namespace rocemu::fabric {
namespace {

/// The text after a keyword's '=', or nothing if it has none.
using Value = std::optional<std::string_view>;

struct Keyword {
  std::string_view name;
  /// Completes "NAME takes ...".
  std::string_view takes;
  std::string_view example;
  /// Stores the value in the rule. Returns false if the value is invalid.
  bool (*read)(FaultRule& rule, Value value);
  std::optional<Action> action{};
  /// Lists the values, if they are names.
  std::vector<std::string_view> (*choices)() = nullptr;
};

template <typename Field, typename Parsed>
bool assign(Field& field, const std::optional<Parsed>& parsed) {
  if (parsed) field = Parsed{*parsed};
  return parsed.has_value();
}

template <typename Number>
std::optional<Number> count_within(Value value, std::uint64_t least, std::uint64_t most) {
  const std::optional<std::uint64_t> count = parse_count(value.value_or(""));
  return count >= least && count <= most ? std::optional{static_cast<Number>(count.value_or(0))}
                                         : std::nullopt;
}

bool read_share(FaultRule& rule, Value value) {
  return !rule.probability && assign(rule.probability, parse_share(value.value_or("")));
}
bool read_optional_share(FaultRule& rule, Value value) { return !value || read_share(rule, value); }

bool read_direction(FaultRule& rule, Value value) {
  if (value == "tx" || value == "out") rule.direction = Direction::kOut;
  if (value == "rx" || value == "in") rule.direction = Direction::kIn;
  return rule.direction.has_value();
}

bool read_peer(FaultRule& rule, Value value) {
  const std::string peer{value.value_or("")};
  rule.peer_address = wire::IpAddress::parse(peer);
  if (!rule.peer_address) rule.peer_device = peer;
  return !peer.empty();
}

bool read_psns(FaultRule& rule, Value value) {
  const std::string_view text = value.value_or("");
  const std::size_t dash = text.find('-');
  const auto first = count_within<std::uint32_t>(text.substr(0, dash), 0, wire::kMask24);
  const auto last = dash == std::string_view::npos
                        ? first
                        : count_within<std::uint32_t>(text.substr(dash + 1), 0, wire::kMask24);
  if (first && last) rule.psns = {wire::Psn{*first}, wire::Psn{*last}};
  // A range may wrap around. A backwards range is refused, since it would cover nearly all PSNs.
  return rule.psns && (first <= last || !rule.psns->second.is_behind(rule.psns->first));
}

bool read_kinds(FaultRule& rule, Value value) {
  using Only = PacketKinds::Only;
  struct Alias {
    std::string_view name;
    std::string_view stands_for;
    Only only = Only::kAny;
  };
  constexpr auto kAliases = std::to_array<Alias>({{"ack", "acknowledge", Only::kAcks},
                                                  {"nak", "acknowledge", Only::kNaks},
                                                  {"cm", "send-only", Only::kCmMessages},
                                                  {"read", "read-request"},
                                                  {"cnp", "congestion-notice"}});
  std::string_view name = value.value_or("");
  PacketKinds kinds;
  if (const auto* alias = std::ranges::find(kAliases, name, &Alias::name); alias != kAliases.end()) {
    name = alias->stands_for;
    kinds.only = alias->only;
  }
  const std::optional<std::uint64_t> number = parse_count(name);
  for (std::size_t raw = 0; raw < kinds.opcodes.size(); ++raw) {
    const wire::Opcode opcode{static_cast<std::uint8_t>(raw)};
    kinds.opcodes[raw] = number == raw || (!opcode.name().empty() &&
                                           (name == opcode.name() || name == describe(opcode.family())));
  }
  rule.kinds = kinds;
  return kinds.opcodes.any();
}

bool read_queue(FaultRule& rule, Value value) {
  return assign(rule.queue_bytes, parse_size(value.value_or(""))) && rule.queue_bytes <= kMostHeldBytes;
}

/// The statuses that a send WQE can fail with.
constexpr auto kForcedStatuses = [] {
  using enum abi::WcStatus;
  return std::array{kLocalLengthError,
                    kLocalQpOperationError,
                    kLocalProtectionError,
                    kFlushed,
                    kBindError,
                    kBadResponse,
                    kRemoteInvalidRequest,
                    kRemoteAccessError,
                    kRemoteOperationError,
                    kRetryExceeded,
                    kRnrRetryExceeded};
}();

std::vector<std::string_view> status_names() {
  std::vector<std::string_view> names;
  names.reserve(kForcedStatuses.size());
  for (const abi::WcStatus status : kForcedStatuses) names.push_back(describe(status));
  return names;
}

bool read_status(FaultRule& rule, Value value) {
  std::string_view name = value.value_or("");
  if (constexpr std::string_view kPrefix = "IBV_WC_"; name.starts_with(kPrefix))
    name.remove_prefix(kPrefix.size());
  for (const abi::WcStatus status : kForcedStatuses) {
    if (describe(status) == name) rule.status = status;
  }
  return rule.status != abi::WcStatus::kSuccess;
}

std::vector<std::string_view> call_names() {
  std::vector<std::string_view> names;
  names.reserve(abi::kFallibleCalls.size());
  for (const abi::FallibleCall& call : abi::kFallibleCalls) names.push_back(call.name);
  return names;
}

std::vector<std::string_view> errno_names() {
  std::vector<std::string_view> names;
  for (int error = 1; error <= EHWPOISON; ++error) {
    if (const char* name = strerrorname_np(error)) names.emplace_back(name);
  }
  return names;
}

bool read_errno(FaultRule& rule, Value value) {
  if (value == "ENOTSUP") value = "EOPNOTSUPP";
  if (value == "EWOULDBLOCK") value = "EAGAIN";
  for (int error = 1; error <= EHWPOISON; ++error) {
    if (const char* name = strerrorname_np(error); name != nullptr && value == name) rule.error = error;
  }
  return rule.error != 0;
}

constexpr std::string_view kShare = "one share of the packets, from 0% to 100%";
constexpr std::string_view kDuration = "a time of up to an hour, in ns, us, ms or s";
constexpr std::string_view kCount = "a number from 1";

constexpr auto kKeywords = std::to_array<Keyword>({
    {"drop", kShare, "drop=1%", read_optional_share, Action::kDrop},
    {"duplicate", kShare, "duplicate=1%", read_optional_share, Action::kDuplicate},
    {"reorder", kShare, "reorder=2%", read_optional_share, Action::kReorder},
    {"corrupt", kShare, "corrupt=0.1%", read_optional_share, Action::kCorrupt},
    {"ecn", kShare, "ecn=5%", read_optional_share, Action::kMark},
    {"delay", kDuration, "delay=2ms",
     [](FaultRule& r, Value v) { return assign(r.delay, parse_duration(v.value_or(""))); }, Action::kDelay},
    {"rate", "bits a second, from 1kb/s", "rate=100Mb/s",
     [](FaultRule& r, Value v) { return assign(r.rate, parse_rate(v.value_or(""))); }, Action::kRate},
    {"rnr-nak", kShare, "rnr-nak,burst=3", read_optional_share, Action::kRnrNak},
    {"access-nak", kShare, "access-nak,nth=5", read_optional_share, Action::kAccessNak},
    {"status", "one of", "status=REM_OP_ERR,nth=5", read_status, Action::kFailWqe, status_names},
    {"fail", kShare, "fail,verb=ibv_reg_mr,nth=3", read_optional_share, Action::kFailCall},
    {"verb",
     "one of",
     "fail,verb=ibv_reg_mr,nth=3",
     [](FaultRule& r, Value v) { return assign(r.call, abi::find_call(v.value_or(""))); },
     {},
     call_names},
    {"errno", "one of", "fail,verb=ibv_reg_mr,errno=ENOMEM", read_errno, {}, errno_names},
    {"site", "a call site as `rocemu sweep` prints it", "fail,verb=ibv_reg_mr,site=0x5be1f3a07c94",
     [](FaultRule& r, Value v) { return assign(r.site, count_within<std::uint64_t>(v, 0, UINT64_MAX)); }},
    {"jitter", kDuration, "delay=2ms,jitter=1ms",
     [](FaultRule& r, Value v) { return assign(r.jitter, parse_duration(v.value_or(""))); }},
    {"queue", "a size of up to 64MiB", "rate=100Mb/s,queue=64KiB", read_queue},
    {"device", "a device's name", "drop,device=rocemu1",
     [](FaultRule& r, Value v) { return assign(r.device, v) && !r.device.empty(); }},
    {"port", "1 or 2", "drop,device=rocemu1,port=2",
     [](FaultRule& r, Value v) {
       return assign(r.port, count_within<std::uint8_t>(v, abi::kFirstPort, abi::kMaxPorts));
     }},
    {"peer", "a device's name or an address", "drop,device=rocemu0,peer=rocemu1", read_peer},
    {"direction", "tx or rx", "drop=1%,direction=rx", read_direction},
    {"qp", "a QP's number", "drop,qp=0x100",
     [](FaultRule& r, Value v) { return assign(r.qpn, count_within<wire::Qpn>(v, 1, wire::kMask24)); }},
    {"opcode",
     "an opcode as `rocemu inspect` names it, its number, or one of send, write, read, read-response, "
     "atomic, ack, nak, cnp and cm",
     "drop,opcode=write-middle", read_kinds},
    {"psn", "a PSN, or a range from the first to the last", "drop,psn=100-103", read_psns},
    {"nth", kCount, "drop,nth=3",
     [](FaultRule& r, Value v) { return assign(r.nth, count_within<std::uint64_t>(v, 1, UINT64_MAX)); }},
    {"burst", kCount, "drop=0.1%,burst=5",
     [](FaultRule& r, Value v) { return assign(r.burst, count_within<std::uint64_t>(v, 1, UINT64_MAX)); }},
    {"probability", kShare, "delay=2ms,probability=10%", read_share},
});

std::string names_of_words(bool actions) {
  std::vector<std::string_view> names;
  for (const Keyword& word : kKeywords) {
    if (word.action.has_value() == actions) names.push_back(word.name);
  }
  return fmt::format("{}", fmt::join(names, ", "));
}

class RuleReader {
 public:
  explicit RuleReader(std::string_view text) : rule_{.text = boost::trim_copy(std::string{text})} {}

  FaultRule read() {
    std::vector<std::string> words;
    for (const std::string& word : boost::split(words, rule_.text, [](char c) { return c == ','; }))
      read_word(boost::trim_copy(word));
    if (!has_action_)
      refuse(words.front(), "has no action beside it: add one of " + names_of_words(true), kUsualExample);
    refuse_unless("jitter", rule_.action == Action::kDelay, "goes with delay");
    refuse_unless("queue", rule_.action == Action::kRate, "goes with rate");
    refuse_unless("nth", !rule_.probability, "cannot go with a probability");
    refuse_unless("direction", !rule_.forces_nak() || rule_.direction != Direction::kOut,
                  "cannot be tx, since the receiver sends the NAK");
    refuse_unless("opcode", rule_.can_select_an_opcode(),
                  "names no packet that can get this NAK: rnr-nak needs a receive, and access-nak an rkey");
    check_calls_and_wqes();
    if (rule_.call && rule_.error == 0)
      rule_.error = abi::kFallibleCalls.at(static_cast<std::size_t>(*rule_.call)).error;
    return rule_;
  }

 private:
  static constexpr std::string_view kUsualExample = "drop,opcode=write-middle,nth=3";

  void check_calls_and_wqes() const {
    const bool fails_call = rule_.action == Action::kFailCall;
    refuse_unless("fail", rule_.call.has_value(), "needs a verb");
    for (const char* name : {"verb", "errno", "site"}) refuse_unless(name, fails_call, "goes with fail");
    for (const char* name : {"port", "qp"}) refuse_unless(name, !fails_call, "cannot go with fail");
    for (const char* name : {"peer", "direction", "opcode", "psn"})
      refuse_unless(name, rule_.acts_on_packets(), "selects packets, so it cannot go with fail or status");
  }

  void read_word(std::string_view text) {
    const std::size_t sign = text.find('=');
    const std::string_view name = text.substr(0, sign);
    const auto* word = std::ranges::find(kKeywords, name == "dir" ? "direction" : name, &Keyword::name);
    if (word == kKeywords.end()) {
      refuse(
          name,
          fmt::format("is no action ({}) and no selector ({})", names_of_words(true), names_of_words(false)),
          kUsualExample);
    }
    if (!seen_.insert(word->name).second) refuse(name, "is given twice", word->example);
    if (word->action && std::exchange(has_action_, true))
      refuse(name, "is a second action: give it a rule of its own", word->example);
    rule_.action = word->action.value_or(rule_.action);
    if (word->read(rule_, sign != std::string_view::npos ? Value{text.substr(sign + 1)} : std::nullopt))
      return;
    const std::string choices =
        word->choices != nullptr ? fmt::format(" {}", fmt::join(word->choices(), ", ")) : "";
    refuse(text, fmt::format("is wrong: {} takes {}{}", name, word->takes, choices), word->example);
  }

  void refuse_unless(std::string_view name, bool is_fine, std::string_view complaint) const {
    if (!is_fine && seen_.contains(name))
      refuse(name, complaint, std::ranges::find(kKeywords, name, &Keyword::name)->example);
  }

  [[noreturn]] void refuse(std::string_view word, std::string_view complaint,
                           std::string_view example) const {
    throw std::invalid_argument{
        fmt::format("in the rule '{}', '{}' {}. Example: {}", rule_.text, word, complaint, example)};
  }

  FaultRule rule_;
  std::set<std::string_view> seen_;
  bool has_action_ = false;
};

}  // namespace

FaultRule FaultRule::parse(std::string_view text) { return RuleReader{text}.read(); }

}  // namespace rocemu::fabric
