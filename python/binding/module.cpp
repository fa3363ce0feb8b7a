// The binding's one entry point. It gives Python every registered op, and the few functions that are no ops.
#include <fmt/format.h>

#include <string>

#include "binder.hpp"
#include "functions.hpp"
#include "ridgeline/error.hpp"
#include "runtime/registry.hpp"

namespace ridgeline::binding {
namespace {

/// Writes the parameters of a PyTorch operator.
class Schema final : public runtime::Operands {
 public:
  Schema() : Operands(runtime::Refuser::for_python()) {}

  [[nodiscard]] const std::string& text() const { return text_; }

  void defaults_follow() override { has_defaults_ = true; }

  bool tensor(const runtime::Tensor& tensor) override {
    const std::string alias = tensor.access == runtime::Access::read ? "" : fmt::format("({}!)", next_alias_++);
    add(fmt::format("Tensor{}{} {}", alias, tensor.is(runtime::kOptional) ? "?" : "", tensor.name.python));
    return false;
  }

 private:
  bool visit(std::string_view name, const runtime::Scalar& scalar) override {
    // In the order of `Scalar`.
    constexpr std::array<std::string_view, std::variant_size_v<runtime::Scalar>> kTypes{
        "SymInt", "SymInt?", "float", "float?", "bool", "bool?", "str", "str?", "str"};
    const std::string_view type = kTypes.at(scalar.index());
    add(fmt::format("{} {}{}", type, name, !has_defaults_ ? "" : type == "bool" ? "=False" : "=None"));
    return false;
  }

  void add(const std::string& parameter) { text_ += (text_.empty() ? "" : ", ") + parameter; }

  std::string text_;
  char next_alias_ = 'a';
  bool has_defaults_ = false;
};

void raise(PyObject* type, std::string_view message) {
  const Reference text(PyUnicode_DecodeUTF8(message.data(), std::ssize(message), "replace"));
  if (text) PyErr_SetObject(type, text.get());
}

/// Runs `body`, and turns what it throws into a Python exception.
template <class Body>
PyObject* guarded(Body body) noexcept {
  try {
    return body().release();
  } catch (const Raised&) {
    return nullptr;
  } catch (const InputError& error) {
    raise(python().input_error, error.what());
  } catch (const NoDeviceError& error) {
    raise(python().no_device_error, error.what());
  } catch (const std::exception& error) {
    raise(python().error, error.what());
  }
  return nullptr;
}

/// Returns the outputs, or None where the short cut declines.
template <Binder::Mode kMode>
PyObject* call_op(PyObject* self, PyObject* const* arguments, std::ptrdiff_t count) noexcept {
  return guarded([&] {
    const auto& op = *static_cast<const runtime::AnyOp*>(PyCapsule_GetPointer(self, nullptr));
    Binder binder({arguments, static_cast<std::size_t>(count)}, kMode);
    Reference outputs;
    const auto serve = [&](std::span<std::byte> call) {
      if (!binder.bind_op(op, call)) return;
      binder.on_device([&op, data = call.data()](const runtime::Allocator& allocate, Stream stream) {
        op.run(data, allocate, stream);
      });
      outputs = binder.finish();
    };
    op.with_new_call(std::cref(serve));
    return outputs ? std::move(outputs) : Reference(new_reference(python().none));
  });
}

PyObject* call_function(PyObject* self, PyObject* const* arguments, std::ptrdiff_t count) noexcept {
  return guarded([&] {
    const auto& function = *static_cast<const Function*>(PyCapsule_GetPointer(self, nullptr));
    return owned(PyLong_FromLong(function.run({arguments, static_cast<std::size_t>(count)})));
  });
}

Reference closure(PyMethodDef& method, const void* data) {
  return owned(
      PyCFunction_NewEx(&method, owned(PyCapsule_New(runtime::writable_bytes(data), nullptr, nullptr)).get(), nullptr));
}

void put(const Reference& dictionary, std::string_view key, const Reference& value) {
  if (PyDict_SetItemString(dictionary.get(), std::string(key).c_str(), value.get()) != 0) throw Raised();
}

}  // namespace

/// Returns two dictionaries by name: each op's schema, short cut and direct call; and the other functions.
extern "C" [[gnu::visibility("default")]] PyObject* ridgeline_bind(PyObject* hooks) {
  static PyMethodDef short_cut{.name = "short_cut", .function = call_op<Binder::Mode::short_cut>};
  static PyMethodDef direct{.name = "direct", .function = call_op<Binder::Mode::direct>};
  static PyMethodDef other{.name = "function", .function = call_function};
  return guarded([&] {
    Python::set(hooks);
    const Reference ops = owned(PyDict_New());
    for (const runtime::AnyOp* op : runtime::ops()) {
      Schema schema;
      op->with_new_call([&](std::span<std::byte> call) { op->operands(call.data(), schema); });
      put(ops, op->name(),
          owned(Py_BuildValue("sOO", schema.text().c_str(), closure(short_cut, op).get(), closure(direct, op).get())));
    }
    const Reference others = owned(PyDict_New());
    for (const Function& function : functions()) put(others, function.name, closure(other, &function));
    return owned(Py_BuildValue("OO", ops.get(), others.get()));
  });
}

}  // namespace ridgeline::binding
