#include <algorithm>
#include <sstream>
#include <utility>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "base/text.hpp"
#include "ridgeline/error.hpp"
#include "spec/node.hpp"

namespace ridgeline::spec {
namespace {

using nlohmann::json;
using Event = json::parse_event_t;

constexpr std::size_t kLongestCause = 200;

/// The library's tree has no lines, so this one is built from its events, at the place that it has read up to.
class Builder {
 public:
  Builder(const std::string& text, const std::string& file) : text_(text), file_(file), stream_(text) {}

  Node build() {
    const auto listen = [this](int /*depth*/, Event event, const json& parsed) {
      take(event, parsed);
      return true;
    };
    try {
      const json ignored = json::parse(stream_, listen, /*allow_exceptions=*/true, /*ignore_comments=*/true);
    } catch (const json::exception& error) {
      std::string_view cause = error.what();
      // The library's number and its own count of lines come first, and what it last read follows a semicolon.
      cause.remove_prefix(cause.find("] ") + 2);
      if (cause.starts_with("parse error")) cause.remove_prefix(cause.find(": ") + 2);
      here().fail(fmt::format("this is not JSON: {}", cause.substr(0, std::min(cause.find(';'), kLongestCause))));
    }
    return open_.front().children.empty() ? here() : std::move(open_.front().children.front());
  }

 private:
  Node here(Node::Kind kind = Node::Kind::text) {
    // A number is known to have ended only one character later.
    const std::streamoff read = stream_.rdbuf()->pubseekoff(0, std::ios::cur, std::ios::in);
    for (; counted_ + 1 < read; ++counted_) line_ += text_[static_cast<std::size_t>(counted_)] == '\n' ? 1 : 0;
    const Node& holder = open_.back();
    return {kind, holder.kind == Node::Kind::table ? key_ : holder.key, fmt::format("{}:{}", file_, line_)};
  }

  void take(Event event, const json& parsed) {
    if (event == Event::key) {
      key_ = parsed.get<std::string>();
    } else if (event == Event::object_start || event == Event::array_start) {
      if (std::ssize(open_) > kMaxNesting)
        here().fail(fmt::format("the file nests deeper than the limit of {}", kMaxNesting));
      open_.push_back(here(event == Event::object_start ? Node::Kind::table : Node::Kind::list));
    } else if (event != Event::value) {
      Node closed = std::move(open_.back());
      open_.pop_back();
      open_.back().children.push_back(std::move(closed));
    } else if (!parsed.is_null()) {
      Node node = here();
      node.content = parsed.is_string() ? parsed.get<std::string>() : parsed.dump();
      open_.back().children.push_back(std::move(node));
    }
  }

  const std::string& text_;
  const std::string& file_;
  std::istringstream stream_;
  std::streamoff counted_ = 0;
  int line_ = 1;
  std::string key_;
  std::vector<Node> open_{Node{Node::Kind::list}};
};

}  // namespace

Node parse_json(const std::string& text, const std::string& file) { return Builder(text, file).build(); }

}  // namespace ridgeline::spec
