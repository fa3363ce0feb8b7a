// How Python and the workbench talk: over a C interface for ctypes, with JSON in both directions.
#pragma once

#include <cstddef>

#include <nlohmann/json.hpp>

#include "plan/buffer.hpp"

namespace ridgeline::from_python {

// Python finds a tiling by its text, so the names must keep their order.
using Json = nlohmann::ordered_json;

/// Does what `message` asks. If it fails, `failure` says why.
using Callback = int (*)(const char* message, char* failure, std::size_t capacity);

/// Throws an Error if the callback fails.
void tell(Callback callback, const Json& message);

/// `tolerance` is null for the type's usual one, a number as in a spec, or an object of bounds.
plan::Buffer read_buffer(const Json& described, const Json& tolerance);

/// The report of `tune --json`, for a Python callable.
Json tune(const Json& request, Callback callback);

/// For the benchmarks: the workbench's check, timer and CSV reader.
Json compare(const Json& request, Callback callback);
Json count_copies(const Json& request, Callback callback);
Json enqueue_ordinary_kernel(const Json& request, Callback callback);
Json time_loops(const Json& request, Callback callback);
Json read_table(const Json& request, Callback callback);

}  // namespace ridgeline::from_python
