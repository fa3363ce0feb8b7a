// How Python and the workbench talk: over a C interface for ctypes, with JSON in both directions.
#pragma once

#include <cstdint>
#include <vector>

#include <nlohmann/json.hpp>

#include "plan/op.hpp"

namespace ridgeline::from_python {

// Python finds a tiling by its text, so the names must keep their order.
using Json = nlohmann::ordered_json;

/// Does what `message` asks. Its reply, which lasts until the next call, holds a "result", or else the class of an
/// "error" and its "reason". Null means that Python was interrupted.
using Callback = const char* (*)(const char* message);

/// The callback's result. Throws an InputError or an Error if it fails.
Json tell(Callback callback, const Json& message);

std::vector<std::uintptr_t> numbers(plan::Addresses addresses);

/// `tolerance` is null for the type's usual one, a number as in a spec, or an object of bounds.
plan::Buffer read_buffer(const Json& described, const Json& tolerance);

/// The report of `tune --json`, for a Python callable.
Json tune(const Json& request, Callback callback);

/// The `ridgeline` command on a .py target, and its exit status.
Json command(const Json& request, Callback callback);
/// The stored winners of a .py target on a device.
Json winners(const Json& request, Callback callback);
/// The registers and the stack of a cubin's kernel.
Json read_cubin(const Json& request, Callback callback);

/// For the benchmarks: the workbench's check, timer and CSV reader.
Json compare(const Json& request, Callback callback);
Json count_copies(const Json& request, Callback callback);
Json enqueue_ordinary_kernel(const Json& request, Callback callback);
Json time_loops(const Json& request, Callback callback);
Json read_table(const Json& request, Callback callback);

}  // namespace ridgeline::from_python
