#include "emulator/machine/program.hpp"

#include <algorithm>

namespace ridgeline::emulator {
namespace {

// Orders basic blocks so that each comes after all that lead to it, and a loop's blocks lie together: Bourdoncle's
// weak topological order, from Tarjan's strongly connected components.
class Ranker {
 public:
  explicit Ranker(std::vector<Instruction>& code) : code_(code), nodes_(code.size()) {}

  void rank_from(const std::vector<u32>& starts) {
    Components components;
    for (const u32 start : starts) {
      if (nodes_[start].number == 0) search(start, components);
    }
    std::ranges::reverse(components);
    for (std::vector<u32>& component : components) {
      const u32 head = component.back();
      for (u32 pc = head; pc < end_of(head); ++pc) code_[pc].rank = next_rank_++;
      component.pop_back();
      for (const u32 block : component) nodes_[block] = {};
      if (!component.empty()) rank_from(successors(head));
      code_[head].rank_on_return = next_rank_++;
    }
  }

 private:
  using Components = std::vector<std::vector<u32>>;
  struct Node {
    u32 number = 0;
    u32 lowest = 0;
    bool on_stack = false;
  };

  [[nodiscard]] u32 end_of(u32 block) const {
    u32 end = block + 1;
    while (end < code_.size() && !code_[end].starts_block) ++end;
    return end;
  }

  [[nodiscard]] std::vector<u32> successors(u32 block) const {
    const u32 end = end_of(block);
    std::vector<u32> all = code_[end - 1].targets;
    if (code_[end - 1].falls_through && end < code_.size()) all.push_back(end);
    return all;
  }

  void search(u32 block, Components& components) {
    Node& node = nodes_[block];
    ++next_number_;
    node = {next_number_, next_number_, true};
    stack_.push_back(block);
    for (const u32 next : successors(block)) {
      if (nodes_[next].number == 0) search(next, components);
      if (nodes_[next].on_stack) node.lowest = std::min(node.lowest, nodes_[next].lowest);
    }
    if (node.lowest != node.number) return;
    std::vector<u32>& component = components.emplace_back();
    while (node.on_stack) {
      component.push_back(stack_.back());
      nodes_[stack_.back()].on_stack = false;
      stack_.pop_back();
    }
  }

  std::vector<Instruction>& code_;
  std::vector<Node> nodes_;
  std::vector<u32> stack_;
  u32 next_number_ = 0;
  u32 next_rank_ = 0;
};

}  // namespace

std::string Program::place(u32 pc) const {
  constexpr std::size_t kLongest = 80;
  const Instruction& instruction = code.at(pc);
  std::string words(instruction.text.substr(0, kLongest));
  std::erase(words, '\t');
  std::erase(words, '\n');
  const auto line = [](const SourceLine& at) { return text("%s:%u", std::string(at.file).c_str(), at.line); };
  if (instruction.source.line == 0) return text("%s:%u: %s", ptx_file.c_str(), instruction.line, words.c_str());
  const std::string inner = instruction.inlined.line == 0 ? "" : " (from " + line(instruction.inlined) + ")";
  return line(instruction.source) + ": " + words + inner;
}

void Program::rank_instructions() {
  code.front().starts_block = true;
  for (u32 pc = 0; pc + 1 < code.size(); ++pc) {
    for (const u32 target : code[pc].targets) code[target].starts_block = true;
    if (!code[pc].targets.empty() || !code[pc].falls_through) code[pc + 1].starts_block = true;
  }
  Ranker(code).rank_from({0});
}

}  // namespace ridgeline::emulator
