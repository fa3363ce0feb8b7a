#include "compile/includes.hpp"

#include <sys/stat.h>

#include <mutex>
#include <optional>
#include <set>
#include <utility>

#include "base/files.hpp"
#include "base/text.hpp"
#include "compile/trace_format.hpp"
#include "ridgeline/error.hpp"

namespace ridgeline::compile {
namespace {

namespace fs = std::filesystem;

struct FileName {
  std::string text;
  bool quoted = false;
};

std::optional<FileName> first_file_name(std::string_view line) {
  const std::size_t open = line.find_first_of("\"<");
  if (open == std::string_view::npos) return std::nullopt;
  const bool quoted = line[open] == '"';
  line.remove_prefix(open + 1);
  return FileName{std::string(base::take_until(line, quoted ? '"' : '>')), quoted};
}

// Follows includes through the folders `entered`, and only notes the names that lead elsewhere.
class Walk {
 public:
  Walk(const std::string& source, std::vector<fs::path> entered) : entered_(std::move(entered)) {
    read_directives(source, {});
    do {
      read_pending_files();
      for (const fs::path& folder : folders_that_include_macros_) {
        for (const FileName& name : names_in_macros_) resolve(name, folder);
      }
    } while (!pending_.empty());
  }

  [[nodiscard]] const std::string& summary() const { return summary_; }
  [[nodiscard]] const std::set<fs::path>& paths() const { return paths_; }
  [[nodiscard]] const std::set<std::string>& names_not_found() const { return names_not_found_; }

  // The spelled name only forwards to the full path, so that the file's own includes are still found beside it.
  [[nodiscard]] Overlay overlay() const {
    Overlay overlay;
    for (const auto& [name, numbers] : files_by_name_) {
      const File& file = files_[*numbers.begin()];
      if (numbers.size() > 1 || !file.text_after_mark) continue;
      const std::string path = fs::absolute(file.path);
      overlay.emplace(name, include_line(path));
      overlay[path] = *file.text_after_mark;
    }
    return overlay;
  }

 private:
  struct File {
    fs::path path;
    std::optional<std::string> text_after_mark;
  };

  void read_pending_files() {
    while (!pending_.empty()) {
      const std::size_t number = pending_.back();
      pending_.pop_back();
      const std::string text = base::read_file(files_[number].path, kMaxSourceMebibytes).value_or("");
      if (text.starts_with(kByteOrderMark)) files_[number].text_after_mark = text.substr(kByteOrderMark.size());
      summary_ += base::digest(text);
      read_directives(text, files_[number].path.parent_path());
    }
  }

  void read_directives(std::string_view text, const fs::path& folder) {
    for (base::take_until(text, '#'); !text.empty(); base::take_until(text, '#')) {
      const std::string_view line = base::trim(text.substr(0, text.find('\n')));
      const std::optional<FileName> name = first_file_name(line);
      if (line.starts_with("include") && name) resolve(*name, folder);
      if (line.starts_with("include") && !name) folders_that_include_macros_.push_back(folder);
      if (line.starts_with("define") && name) names_in_macros_.push_back(*name);
    }
  }

  void resolve(const FileName& name, const fs::path& folder) {
    if (name.quoted && !folder.empty() && visit(folder, name.text)) return;
    if (!searched_.insert(name.text).second) return;
    for (const fs::path& root : entered_) {
      if (visit(root, name.text)) return;
    }
    names_not_found_.insert(name.text);
  }

  // Whether the file exists. Files are told apart by inode, so that "a/../a/x.h" is no new file.
  bool visit(const fs::path& folder, const std::string& name) {
    const fs::path path = folder / name;
    struct stat status {};
    if (stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return false;
    const auto [entry, is_new] = numbers_.try_emplace({status.st_dev, status.st_ino}, files_.size());
    const std::size_t number = entry->second;
    if (is_new) {
      files_.push_back({path, std::nullopt});
      pending_.push_back(number);
    }
    paths_.insert(fs::absolute(path).lexically_normal());
    files_by_name_[name].insert(number);
    summary_.append(std::to_string(number)).append(" ");
    return true;
  }

  std::vector<fs::path> entered_;
  std::vector<File> files_;  // a file's number is its place here
  std::map<std::pair<dev_t, ino_t>, std::size_t> numbers_;
  std::map<std::string, std::set<std::size_t>> files_by_name_;
  std::set<fs::path> paths_;
  std::vector<std::size_t> pending_;
  std::set<std::string> searched_;
  std::set<std::string> names_not_found_;
  std::vector<FileName> names_in_macros_;
  std::vector<fs::path> folders_that_include_macros_;
  std::string summary_;  // each file's digest, then the numbers of the files that it includes
};

std::string digest_vendored(const std::set<std::string>& names, const SearchPath& search_path) {
  static std::mutex mutex;
  static std::map<std::pair<std::set<std::string>, std::vector<fs::path>>, std::string> known;

  std::vector<fs::path> folders = search_path.editable;
  folders.insert(folders.end(), search_path.vendored.begin(), search_path.vendored.end());
  const std::lock_guard lock(mutex);
  std::string& result = known[{names, folders}];
  if (result.empty()) {
    std::string source;
    for (const std::string& name : names) source.append("#include <").append(name).append(">\n");
    result = base::digest(Walk(source, folders).summary());
  }
  return result;
}

}  // namespace

Includes scan_includes(const std::string& source, const SearchPath& search_path) {
  const Walk walk(source, search_path.editable);
  return {base::digest(walk.summary() + digest_vendored(walk.names_not_found(), search_path)), walk.overlay(),
          walk.paths(), walk.names_not_found()};
}

// Angle brackets keep the working folder out of the search.
std::string include_line(const std::string& file) {
  if (file.find_first_of(">\n") != std::string::npos) {
    throw InputError("the path " + file + " has a '>' or a line break, which #include cannot name; rename it");
  }
  return "#include <" + file + ">\n";
}

}  // namespace ridgeline::compile
