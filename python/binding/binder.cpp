#include "binder.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

#include "base/text.hpp"
#include "gpu/device.hpp"
#include "ridgeline/error.hpp"

namespace ridgeline::binding {
namespace {

using runtime::Access;
using Source = Slot::Source;

bool is_tensor(PyObject* object) {
  const Reference type = owned(PyObject_Type(object));
  return type.get() == python().tensor_type || PyType_IsSubtype(type.get(), python().tensor_type) != 0;
}

std::string shown(DLDevice device) {
  if (device.device_type == kDLCUDA) return fmt::format("cuda:{}", device.device_id);
  return device.device_type == kDLCPU ? "the CPU" : "a device that is not a CUDA GPU";
}

/// Reads one of Python's scalars into a member of the call.
class ScalarReader {
 public:
  ScalarReader(std::string_view name, PyObject* object, const runtime::Refuser& refuse, std::list<std::string>& texts)
      : name_(name), object_(object), refuse_(&refuse), texts_(&texts) {}

  void operator()(std::int32_t* member) const {
    int overflow = 0;
    const long value = PyLong_AsLongAndOverflow(not_a_tensor("a 32-bit integer"), &overflow);
    expect(overflow == 0 && std::in_range<std::int32_t>(value), "a 32-bit integer");
    *member = static_cast<std::int32_t>(value);
  }

  void operator()(float* member) const {
    *member = static_cast<float>(PyFloat_AsDouble(not_a_tensor("a number")));
    expect(true, "a number");
  }

  void operator()(bool* member) const {
    int overflow = 0;
    *member = object_ == python().yes ||
              (object_ != python().no && PyLong_AsLongAndOverflow(not_a_tensor("True or False"), &overflow) != 0);
    expect(true, "True or False");
  }

  void operator()(std::string_view* member) const {
    std::ptrdiff_t size = 0;
    const char* const text = PyUnicode_AsUTF8AndSize(object_, &size);
    expect(text != nullptr, "a string");
    *member = texts_->emplace_back(text, size);
  }

  void operator()(const runtime::Choice& choice) const {
    std::string_view given;
    (*this)(&given);
    const auto found = std::ranges::find(choice.names, given);
    if (found == choice.names.end()) (*refuse_)("The call has an {}", base::unknown_name(name_, given, choice.names));
    *choice.index = static_cast<std::uint8_t>(found - choice.names.begin());
  }

  template <class Value>
  void operator()(std::optional<Value>* member) const {
    member->reset();
    if (object_ != python().none) (*this)(&member->emplace());
  }

 private:
  /// A tensor would give its value by waiting for the GPU.
  [[nodiscard]] PyObject* not_a_tensor(std::string_view kind) const {
    expect(!is_tensor(object_), kind);
    return object_;
  }

  void expect(bool holds, std::string_view kind) const {
    if (holds && PyErr_Occurred() == nullptr) return;
    PyErr_Clear();
    (*refuse_)("{} must be {}.", name_, kind);
  }

  std::string_view name_;
  PyObject* object_;
  const runtime::Refuser* refuse_;
  std::list<std::string>* texts_;
};

}  // namespace

PyObject* Binder::next() {
  if (next_ < arguments_.size()) return arguments_[next_++];
  if (!may_be_left_out_) refuse("The call has too few arguments.");
  return nullptr;
}

bool Binder::visit(std::string_view name, const runtime::Scalar& scalar) {
  PyObject* const object = next();
  if (is_binding_ || declines_ || object == nullptr) return false;
  std::visit(ScalarReader(name, object, refuse, texts_), scalar);
  if (const auto* const member = std::get_if<std::int32_t*>(&scalar)) shapes_.fix(*member);
  return true;
}

void Binder::note(const runtime::Tensor& operand, PyObject* object) {
  const bool is_none = object == python().none;
  if (is_none && operand.is(runtime::kOptional)) return;
  if (is_none && operand.access != Access::write) refuse("{} must be a tensor.", operand.name.python);
  operand.address.set(&runtime::kPlaceholder);
  if (is_none || object == python().yes) return;
  const Reference type = owned(PyObject_Type(object));
  if (type.get() != python().tensor_type && type.get() != python().parameter_type) {
    declines_ = declines_ || (mode_ == Mode::short_cut && is_tensor(object));
  } else if (!operand.types.allows(DataType::int32) || operand.types.allows(DataType::bf16)) {
    floats_.at(float_count_++) = next_ - 1;
  }
}

bool Binder::needs_gradient(std::span<const std::size_t> floats) const {
  if (mode_ != Mode::short_cut || floats.empty() || call(python().is_grad_enabled).get() != python().yes) return false;
  const Reference tensors = owned(PyTuple_New(std::ssize(floats)));
  for (std::ptrdiff_t index = 0; index < std::ssize(floats); ++index)
    PyTuple_SetItem(tensors.get(), index, new_reference(arguments_[floats[index]]));
  return owned(PyObject_CallObject(python().any_requires_grad, tensors.get())).get() == python().yes;
}

void Binder::describe(std::string_view name, PyObject* object, DLTensor& tensor) {
  if (mode_ != Mode::on_host && python().exchange != nullptr && is_tensor(object)) {
    if (python().exchange->dltensor_from_py_object_no_sync(object, &tensor) == 0) return;
  } else if (PyObject* const capsule = PyObject_CallFunctionObjArgs(python().to_dlpack, object, nullptr)) {
    if (const void* const managed = PyCapsule_GetPointer(keep(Reference(capsule)), "dltensor")) {
      tensor = static_cast<const DLManagedTensor*>(managed)->dl_tensor;
      return;
    }
  }
  PyErr_Clear();
  if (!is_tensor(object)) refuse("{} must be a tensor.", name);
  if (mode_ == Mode::short_cut) throw Undescribed();
  refuse("{} must be a dense tensor that has memory.", name);
}

bool Binder::tensor(const runtime::Tensor& operand) {
  PyObject* const object = next();
  if (!is_binding_) {
    note(operand, object);
    return false;
  }
  const std::string_view name = operand.name.python;
  const bool is_left_out = operand.is_left_out();
  if (is_left_out && operand.access != Access::write) return false;
  const bool is_made = operand.access == Access::write && (object == python().none || object == python().yes);
  Given& given = given_.at(given_count_++);
  static_cast<Slot&>(given) = {.name = name,
                               .access = operand.access,
                               .source = is_left_out ? Source::left_out
                                         : is_made   ? Source::made
                                                     : Source::given,
                               .type = operand.types.value(),
                               .argument = next_ - 1,
                               .offset = 0};
  given.member = operand.address.member();
  given.object = is_left_out ? python().none : object;
  if (is_left_out) return false;
  DLTensor& tensor = given.tensor;
  if (is_made) given.object = keep(device().new_tensor(shapes_.shape_of(operand), given.type));
  if (signature_ != nullptr && !is_made && is_tensor(object)) {
    tensor = signature_->tensor(given.argument);
  } else {
    describe(name, given.object, tensor);
  }
  if (operand.is(runtime::kWholeRows) && tensor.ndim == 2 && tensor.strides != nullptr &&
      tensor.strides[0] > tensor.shape[1]) {
    given.object = keep(call(python().whole_rows, given.object));
    describe(name, given.object, tensor);
    is_repeatable_ = false;  // The width depends on the storage.
  }

  const DataType type = data_type(tensor.dtype);
  if (!operand.types.allows(type)) operand.types.refuse(refuse, name, type);
  operand.types.set(type);
  shapes_.match(operand, tensor);
  if (mode_ == Mode::on_host && tensor.device.device_type != kDLCPU) refuse("{} must be on the CPU.", name);
  return true;
}

// An empty tensor may have no address, and is given all the same. It keeps the placeholder.
void Binder::set_addresses() const {
  for (const Given& each : given()) {
    const char* const address = each.source == Source::left_out ? nullptr : address_of(each.tensor);
    if (address != nullptr) std::memcpy(each.member, &address, sizeof address);
  }
}

bool Binder::bind_op(const runtime::AnyOp& op, std::span<std::byte> call) {
  const Signature signature(&op, arguments_);
  signature_ = signature.key().empty() ? nullptr : &signature;
  bound_ = find_bound_call(signature.key());
  if (bound_ != nullptr) {
    if (needs_gradient(bound_->floats)) return false;
    restore(*bound_, call);
    op.check_rules(call.data(), refuse);
    return true;
  }
  if (!bind([&] { op.operands(call.data(), *this); })) return false;
  op.validate(call.data(), refuse, runtime::Scope::addresses);
  if (signature_ != nullptr && is_repeatable_) remember(call);
  return true;
}

void Binder::restore(const BoundCall& earlier, std::span<std::byte> call) {
  std::ranges::copy(earlier.call, call.begin());
  auto shape = earlier.shapes.begin();
  for (const Slot& slot : earlier.slots) {
    Given& given = given_[given_count_++];
    static_cast<Slot&>(given) = slot;
    given.member = &call[slot.offset];
    given.object = slot.source == Source::given ? arguments_[slot.argument] : python().none;
    if (slot.source == Source::given) given.tensor = signature_->tensor(slot.argument);
    if (slot.source != Source::made) continue;
    given.object = keep(device().new_tensor(*shape++, slot.type));
    describe(slot.name, given.object, given.tensor);
  }
  set_addresses();
}

void Binder::remember(std::span<const std::byte> call) {
  BoundCall bound{.key = std::string(signature_->key()),
                  .call = {call.begin(), call.end()},
                  .texts = std::move(texts_),
                  .slots = {},
                  .shapes = {},
                  .floats = {floats().begin(), floats().end()}};
  for (const Given& each : given()) {
    const auto offset = std::bit_cast<std::uintptr_t>(each.member) - std::bit_cast<std::uintptr_t>(call.data());
    if (offset >= call.size()) throw Error(fmt::format("the op lists {} outside its call.", each.name));
    bound.slots.emplace_back(each).offset = offset;
    if (each.source == Source::made) bound.shapes.emplace_back(each.tensor.shape, each.tensor.shape + each.tensor.ndim);
  }
  bound_ = std::make_shared<const BoundCall>(std::move(bound));
  keep_bound_call(bound_);
}

const Device& Binder::device() {
  if (!device_) device_.emplace(given().front().object, given().front().tensor.device);
  return *device_;
}

void Binder::on_device(const std::function<void(const std::function<Workspace(std::size_t)>&, Stream)>& launch) {
  const Given& first = given().front();
  const DLDevice place = first.tensor.device;
  if (place.device_type != kDLCUDA) refuse("{} is on {}; it must be on a CUDA device.", first.name, shown(place));
  for (const Given& each : given()) {
    if (each.object == python().none) continue;
    const DLDevice own = each.tensor.device;
    if (own.device_type == kDLCUDA && own.device_id == place.device_id) continue;
    refuse("{} is on {}; it must be on {}, like {}.", each.name, shown(own), shown(place), first.name);
  }
  Stream stream = device().stream();

  Device::Memory memory(nullptr, nullptr);
  WithoutGil unlocked;
  const auto allocate = [&](std::size_t bytes) {
    memory = device_->try_allocate(bytes);
    void* data = memory.get();
    if (data == nullptr) {
      const std::array size{static_cast<std::int64_t>(bytes)};
      DLTensor tensor{};
      unlocked.in_python([&] { describe("workspace", keep(device_->new_tensor(size, DataType::uint8)), tensor); });
      data = tensor.data;
    }
    return Workspace{data, bytes};
  };
  const gpu::DeviceScope scope(place.device_id);
  launch(std::cref(allocate), stream);
}

Reference Binder::finish() const {
  Reference outputs = owned(PyTuple_New(std::ranges::count(given(), Access::write, &Given::access)));
  std::ptrdiff_t index = 0;
  for (const Given& each : given()) {
    if (each.access == Access::write) PyTuple_SetItem(outputs.get(), index++, new_reference(each.object));
    if (each.access != Access::read && each.source == Source::given && is_tensor(each.object))
      call(python().increment_version, owned(PyTuple_Pack(1, each.object)).get());
  }
  return outputs;
}

}  // namespace ridgeline::binding
