#include "compile/source_text.hpp"

#include <algorithm>
#include <cctype>

#include "base/text.hpp"
#include "compile/includes.hpp"

namespace ridgeline::compile {
namespace {

std::size_t length_through(std::string_view text, std::string_view end, std::size_t from) {
  return std::min(text.find(end, from), text.size() - end.size()) + end.size();
}

/// `text` starts with the quote. A literal that is not closed ends with its line.
std::size_t literal_length(std::string_view text, char before) {
  if (before == 'R' && text.front() == '"' && base::contains(text, "(")) {
    return length_through(text, std::string(")").append(text.substr(1, text.find('(') - 1)).append("\""), 1);
  }
  std::size_t length = 1;
  while (length < text.size() && text[length] != text.front() && text[length] != '\n') {
    length += text[length] == '\\' ? 2 : 1;
  }
  return std::min(length + 1, text.size());
}

}  // namespace

bool is_in_name(char letter) { return std::isalnum(static_cast<unsigned char>(letter)) != 0 || letter == '_'; }

std::string code_only(std::string_view text) {
  std::string code(text);
  const auto blank = [&](std::size_t from, std::size_t to) {
    for (std::size_t at = from; at < to; ++at) code[at] = code[at] == '\n' ? '\n' : ' ';
  };
  if (text.starts_with(kByteOrderMark)) blank(0, kByteOrderMark.size());
  for (std::size_t at = 0, length = 1; at < text.size(); at += length) {
    std::string_view rest = text.substr(at);
    const char before = at > 0 ? code[at - 1] : ' ';
    length = 1;
    if (rest.starts_with("//") || rest.starts_with("/*")) {
      length = rest[1] == '/' ? take_logical_line(rest).size() : length_through(rest, "*/", 2);
      blank(at, at + length);
    } else if (rest[0] == '"' || (rest[0] == '\'' && !is_in_name(before))) {  // 1'000 is no literal.
      length = literal_length(rest, before);
      blank(at + 1, at + length - 1);
    }
  }
  return code;
}

std::string_view take_logical_line(std::string_view& text) {
  const char* const start = text.data();
  std::string_view last = base::take_until(text, '\n');
  while ((last.ends_with('\\') || last.ends_with("\\\r")) && !text.empty()) last = base::take_until(text, '\n');
  return {start, last.data() + last.size()};
}

}  // namespace ridgeline::compile
