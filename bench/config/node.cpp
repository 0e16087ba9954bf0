#include "bench/config/node.h"

#include <fmt/format.h>
#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/parser.h>

#include <algorithm>
#include <cctype>
#include <map>
#include <optional>
#include <sstream>
#include <utility>

#include "bench/base/values.h"
#include "bench/config/foreign_names.h"

namespace sdpa {
namespace {

constexpr std::size_t kMaxDepth = 32;
constexpr std::size_t kMaxValues = 300'000;
constexpr const char* kTooManyValues = "the file has more than the limit of 300,000 values";
constexpr std::size_t kMaxKeys = 1000;
constexpr std::size_t kMaxExpandedBytes = 32 << 20;

void name_items(Node& node, const std::string& key) {
  node.key = key;
  if (!node.is_list()) return;
  for (Node& item : node.items) name_items(item, key);
}

std::size_t depth_of(const Node& node) {
  std::size_t depth = 0;
  for (const Node& item : node.items) depth = std::max(depth, depth_of(item));
  return depth + 1;
}

// Keys written in the map win over merged ones, and an earlier merged map over a later one.
void apply_merge(Node& map) {
  const auto found = std::ranges::find(map.items, "<<", &Node::key);
  if (found == map.items.end()) return;
  const Node merged = std::move(*found);
  auto position = map.items.erase(found);
  for (const Node& source : merged.one_or_more()) {
    for (const Node& entry : source.entries()) {
      if (map.items.size() > kMaxKeys) merged.fail("a map has more than 1,000 keys");
      if (!map.find(entry.key)) position = map.items.insert(position, entry) + 1;
    }
  }
}

// yaml-cpp's own tree keeps duplicate keys, merges nothing and follows cycles, so its events serve.
class TreeBuilder : public YAML::EventHandler {
 public:
  TreeBuilder(const std::string& source, bool has_lines)
      : source_(std::make_shared<std::string>(source)), has_lines_(has_lines) {}

  Node finish() {
    // The parser lets the end of the file close a quote.
    if (open_quote_) open_quote_->fail("this quote is never closed");
    if (!root_) at({}).fail("the file is empty");
    return std::move(*root_);
  }

  void OnDocumentStart(const YAML::Mark&) override {}
  void OnDocumentEnd() override {}
  void OnNull(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    if (!open_.empty()) add_scalar(mark, anchor, "null");
  }
  void OnScalar(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                const std::string& value) override {
    add_scalar(mark, anchor, value);
    if (tag == "!" && (value.ends_with(' ') || value.ends_with('\n'))) open_quote_ = at(mark);
  }
  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    const auto found = anchors_.find(anchor);
    if (found == anchors_.end()) at(mark).fail("an alias refers to a node that contains it");
    charge(found->second, at(mark));
    check_depth(depth_of(found->second), mark);
    add(found->second, 0);
  }
  void OnSequenceStart(const YAML::Mark& mark, const std::string&, YAML::anchor_t anchor,
                       YAML::EmitterStyle::value) override {
    begin(Node::Kind::list, mark, anchor);
  }
  void OnMapStart(const YAML::Mark& mark, const std::string&, YAML::anchor_t anchor,
                  YAML::EmitterStyle::value) override {
    begin(Node::Kind::map, mark, anchor);
  }
  void OnSequenceEnd() override { end(); }
  void OnMapEnd() override { end(); }

  Node at(const YAML::Mark& mark) const {
    return {.source = source_, .line = has_lines_ ? mark.line + 1 : 0};
  }

 private:
  struct Open {
    Node node;
    YAML::anchor_t anchor = 0;
    std::optional<Node> key;
  };

  void charge(const Node& node, const Node& culprit) {
    bytes_ += sizeof node + node.text.size() + node.key.size();
    if (bytes_ > kMaxExpandedBytes) culprit.fail("aliases expand past the limit of 32 MiB");
    for (const Node& item : node.items) charge(item, culprit);
  }

  void check_depth(std::size_t more, const YAML::Mark& mark) const {
    if (open_.size() + more <= kMaxDepth) return;
    at(mark).fail(fmt::format("nested deeper than the limit of {}", kMaxDepth));
  }

  void add_scalar(const YAML::Mark& mark, YAML::anchor_t anchor, const std::string& text) {
    open_quote_.reset();
    Node node = at(mark);
    node.text = text;
    if (!open_.empty() && open_.back().node.is_list() && !open_.back().node.items.empty() &&
        open_.back().node.items.back().is_scalar()) {
      node.gap = mark.line != scalar_end_.line           ? Node::Gap::line
                 : mark.column == scalar_end_.column + 1 ? Node::Gap::bare_comma
                                                         : Node::Gap::space;
    }
    scalar_end_ = mark;
    scalar_end_.column += static_cast<int>(text.size());
    add(std::move(node), anchor);
  }

  void begin(Node::Kind kind, const YAML::Mark& mark, YAML::anchor_t anchor) {
    check_depth(1, mark);
    open_.push_back({at(mark), anchor});
    open_.back().node.kind = kind;
  }

  void end() {
    Open closed = std::move(open_.back());
    open_.pop_back();
    if (closed.node.is_map()) apply_merge(closed.node);
    add(std::move(closed.node), closed.anchor);
  }

  void add(Node node, YAML::anchor_t anchor) {
    if (++values_ > kMaxValues) node.fail(kTooManyValues);
    if (anchor != 0) {
      charge(node, node);
      anchors_[anchor] = node;
    }
    if (open_.empty()) {
      if (root_) node.fail("a second YAML document starts here; put its sweeps in the first");
      root_ = std::move(node);
    } else if (open_.back().node.is_list()) {
      open_.back().node.items.push_back(std::move(node));
    } else {
      add_to_map(open_.back(), std::move(node));
    }
  }

  static void add_to_map(Open& map, Node node) {
    if (!map.key) {
      if (!node.is_scalar() || node.text.size() > 200) node.fail("a key must be a short word");
      map.key = std::move(node);
      return;
    }
    name_items(node, map.key->text);
    node.line = map.key->line;
    map.key.reset();
    if (const Node* first = map.node.find(node.key)) {
      node.fail(fmt::format("duplicate key; the first is on line {}", std::max(first->line, 1)));
    }
    if (map.node.items.size() >= kMaxKeys) node.fail("a map has more than 1,000 keys");
    map.node.items.push_back(std::move(node));
  }

  std::shared_ptr<const std::string> source_;
  bool has_lines_;
  std::vector<Open> open_;
  std::map<YAML::anchor_t, Node> anchors_;
  std::optional<Node> root_;
  std::optional<Node> open_quote_;
  YAML::Mark scalar_end_;
  std::size_t bytes_ = 0;
  std::size_t values_ = 0;
};

// What an editor does not show. The parser may notice it a line late.
const char* unseen_cause(std::string_view bytes, int line) {
  std::istringstream lines{std::string(bytes)};
  std::string text;
  for (int number = 0; number <= line && std::getline(lines, text); ++number) {
    if (number < line - 1) continue;
    if (text.starts_with("```")) return "; remove Markdown's ``` lines";
    if (text.find('\t') < text.find_first_not_of(" \t")) return "; indent with spaces, not tabs";
    if (text.find("\u00a0") != std::string::npos) return "; replace the no-break space (U+00A0)";
  }
  return "";
}

Node parse(std::string_view bytes, const std::string& source, bool has_lines) {
  constexpr int kMostDocuments = 4;  // the parser can yield empty documents for ever
  TreeBuilder builder(source, has_lines);
  if (std::ranges::count(bytes, '\r') > 1 && std::ranges::count(bytes, '\n') == 0) {
    builder.at({}).fail("its lines end in CR alone; save it with LF or CRLF");
  }
  // The parser reads all that one bracket holds before it reports any of it.
  const auto is_opening = [](char letter) { return letter == '[' || letter == '{'; };
  if (std::cmp_greater(
          std::max(std::ranges::count(bytes, ','), std::ranges::count_if(bytes, is_opening)),
          kMaxValues))
    builder.at({}).fail(kTooManyValues);
  std::istringstream stream{std::string(bytes)};
  try {
    YAML::Parser parser(stream);
    for (int documents = 0; parser.HandleNextDocument(builder); ++documents) {
      if (documents == kMostDocuments) builder.at({}).fail("not one valid YAML document");
    }
  } catch (const YAML::Exception& error) {
    builder.at(error.mark)
        .fail("not valid YAML: " + error.msg + unseen_cause(bytes, error.mark.line));
  }
  return builder.finish();
}

}  // namespace

const Node* Node::find(std::string_view name) const {
  const auto found = std::ranges::find(items, name, &Node::key);
  return !is_map() || found == items.end() ? nullptr : &*found;
}

std::string Node::place() const {
  if (line <= 0) return *source;
  return fmt::format("{}:{}{}{}", *source, line, key.empty() ? "" : ": ", key);
}

void Node::fail(std::string_view cause) const {
  throw InputError(fmt::format("{}: {}", place(), cause));
}

const std::string& Node::scalar() const {
  if (!is_scalar()) fail(is_list() ? "takes one value, not a list" : "takes a value, not a map");
  return text;
}

const std::vector<Node>& Node::entries() const {
  if (!is_map()) fail("a map of 'key: value' is expected here, with a space after each colon");
  return items;
}

const std::vector<Node>& Node::entries(std::span<const std::string_view> known_keys) const {
  for (const Node& entry : entries()) {
    if (std::ranges::count(known_keys, entry.key) > 0) continue;
    const bool digits = !entry.key.empty() && std::isdigit(entry.key[0] & 0xff) != 0;
    entry.fail(digits ? "unknown key; decimals take a point, and a list takes [brackets]"
                      : "unknown key" + key_suggestion(entry.key, known_keys));
  }
  return items;
}

std::span<const Node> Node::one_or_more() const {
  if (!is_list()) return {this, 1};
  if (items.empty()) fail("the list is empty");
  return items;
}

std::int64_t Node::integer(std::int64_t low, std::int64_t high) const {
  return read([&](std::string_view value) { return parse_integer(value, low, high); });
}

Node parse_yaml(std::string_view bytes, const std::string& file) {
  return parse(bytes, file, true);
}

Node parse_flag_value(const std::string& text, const std::string& key, const std::string& flag) {
  Node node = text.starts_with('[') || text.starts_with('{')
                  ? parse(text, flag, false)
                  : Node{.text = text, .source = std::make_shared<std::string>(flag)};
  name_items(node, key);
  return node;
}

}  // namespace sdpa
