#include "messages.hpp"

#include <array>
#include <exception>
#include <map>
#include <stdexcept>

#include "base/names.hpp"
#include "ridgeline/error.hpp"
#include "spec/elements.hpp"

namespace ridgeline::from_python {
namespace {

std::string text_of(const Json& message) { return message.dump(-1, ' ', false, Json::error_handler_t::replace); }

plan::Tolerance read_tolerance(const Json& given, DataType type) {
  if (given.is_null()) return spec::tolerance_of(spec::element(type).tolerance);
  if (given.is_number()) return spec::tolerance_of(given.get<double>());
  return {.relative_l2 = given.value("l2", 0.0),
          .row_relative_l2 = given.value("row_l2", 0.0),
          .absolute = given.value("absolute", 0.0),
          .relative = given.value("relative", 0.0),
          .of_rms = given.value("rms", 0.0)};
}

Json answer(const char* verb, const char* request, Callback callback) {
  const std::map<std::string_view, Json (*)(const Json&, Callback)> verbs{
      {"tune", tune},
      {"command", command},
      {"winners", winners},
      {"read_cubin", read_cubin},
      {"compare", compare},
      {"count_copies", count_copies},
      {"enqueue_ordinary_kernel", enqueue_ordinary_kernel},
      {"time_loops", time_loops},
      {"read_table", read_table}};
  const auto failure = [](const char* kind, const std::exception& error) {
    return Json{{"verb", "finish"}, {"error", kind}, {"reason", error.what()}};
  };
  try {
    return {{"verb", "finish"}, {"result", verbs.at(verb)(Json::parse(request), callback)}};
  } catch (const InputError& error) {
    return failure("InputError", error);
  } catch (const NoDeviceError& error) {
    return failure("NoDeviceError", error);
  } catch (const std::exception& error) {
    return failure("Error", error);
  }
}

}  // namespace

Json tell(Callback callback, const Json& message) {
  const char* const text = callback(text_of(message).c_str());
  // The search outlives an Error, and nothing else.
  if (text == nullptr) throw std::runtime_error("interrupted");
  Json reply = Json::parse(text);
  if (!reply.contains("error")) return std::move(reply.at("result"));
  const std::string reason = reply.at("reason");
  if (reply.at("error") == "InputError") throw InputError(reason);
  throw Error(reason);
}

std::vector<std::uintptr_t> numbers(plan::Addresses addresses) {
  std::vector<std::uintptr_t> all;
  for (const void* address : addresses) all.push_back(reinterpret_cast<std::uintptr_t>(address));
  return all;
}

plan::Buffer read_buffer(const Json& described, const Json& tolerance) {
  plan::Buffer buffer;
  buffer.name = described.at("name");
  buffer.type = base::parse_name<DataType>("type", described.at("type").get<std::string>(), spec::type_names());
  buffer.shape = described.at("shape").get<std::vector<std::int64_t>>();
  buffer.role = base::parse_name<plan::Role>("role", described.at("role").get<std::string>(),
                                             std::to_array<std::string_view>({"in", "out", "inout"}));
  buffer.tolerance = read_tolerance(tolerance, buffer.type);
  return buffer;
}

/// The last message is "finish", with the result, or else with the class and the text of an error.
extern "C" void ridgeline_ask(const char* verb, const char* request, Callback callback) {
  callback(text_of(answer(verb, request, callback)).c_str());
}

}  // namespace ridgeline::from_python
