// The vocabulary in which an op lists its operands. The list is a function that names each one to a visitor, in the
// order of the PyTorch operator's arguments:
//
//   static void operands(Scale& c, Operands& v) {
//     v.in("x", c.x, {c.dtype, {bf16, fp16}}, {{"rows", c.rows, &c.x_stride}, {"width", c.width}});
//     v.out("y", c.y, c.dtype, {{"rows", c.rows, &c.y_stride}, {"width", c.width}});
//     v.scalar("factor", c.factor);
//   }
//
// Each part refers to a member of the call, so visitors can read the call or fill it in. They validate it, bind
// Python's arguments to it, write the operator's schema, and lay out the workbench's buffers.
#pragma once

#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>

#include "ridgeline/types.hpp"
#include "runtime/refuser.hpp"

namespace ridgeline::runtime {

// NOLINTBEGIN(google-explicit-constructor): a list of operands reads as a table

/// The length of an axis: a member of the call, or a value that follows from others. In binding, the first operand that
/// has a member sets it, and later ones must agree.
class Extent {
 public:
  Extent(const std::int64_t& value) : value_(value) {}
  Extent(std::int64_t& member) : value_(member), member_(&member), is_wide_(true) {}
  /// The axis is `offset` longer than the member says.
  Extent(std::int32_t& member, std::int32_t offset = 0)
      : value_(std::int64_t{member} + offset), member_(&member), offset_(offset) {}

  /// A variable that binding sets, and that nothing else must agree with.
  static Extent any(std::int32_t& variable) {
    Extent extent(variable);
    extent.is_shared_ = false;
    return extent;
  }

  [[nodiscard]] std::int64_t value() const { return value_; }
  /// The least that the axis can be.
  [[nodiscard]] std::int32_t offset() const { return offset_; }
  /// Null for a value.
  [[nodiscard]] const void* member() const { return member_; }
  [[nodiscard]] bool is_shared() const { return is_shared_; }

  /// `length` fits in 32 bits.
  void set(std::int64_t length) const {
    if (is_wide_) {
      *static_cast<std::int64_t*>(member_) = length;
    } else {
      *static_cast<std::int32_t*>(member_) = static_cast<std::int32_t>(length - offset_);
    }
  }

 private:
  std::int64_t value_;
  void* member_ = nullptr;
  std::int32_t offset_ = 0;
  bool is_wide_ = false;
  bool is_shared_ = true;
};

/// How an axis appears among the dimensions of a PyTorch tensor. One that does not appear has one entry.
enum class Form : std::uint8_t {
  always,
  never,
  optional,   ///< in all of the call's tensors, or in none
  droppable,  ///< each tensor may leave it out
  broadcast,  ///< a tensor that leaves it out has the same data for all its entries
  flattened,  ///< any number of evenly spaced dimensions, the same in each tensor
};

struct Axis {
  std::string_view name;
  Extent extent;
  std::int64_t* stride = nullptr;  ///< in elements. Without one, the axis is packed around those after it
  Form form = Form::always;
};

/// The element types that a tensor may have.
class Types {
 public:
  Types(DataType only) : Types(only, nullptr, bit(only)) {}
  /// Binding sets `member` to the tensor's.
  Types(DataType& member, std::initializer_list<DataType> allowed) : Types(member, &member, 0) {
    for (const DataType type : allowed) allowed_ |= bit(type);
  }
  /// Also types that Ridgeline has no name for.
  static Types any(DataType& member) { return {member, &member, ~0U}; }

  [[nodiscard]] DataType value() const { return value_; }
  [[nodiscard]] bool allows(DataType type) const { return (allowed_ & bit(type)) != 0; }
  void set(DataType type) const {
    if (member_ != nullptr) *member_ = type;
  }

  /// Says that the tensor called `name` cannot be of `type`.
  [[noreturn]] void refuse(const Refuser& refuser, std::string_view name, DataType type) const;

 private:
  Types(DataType value, DataType* member, std::uint32_t allowed) : member_(member), allowed_(allowed), value_(value) {}

  static constexpr std::uint32_t bit(DataType type) {
    constexpr unsigned kLast = 31;
    return 1U << (static_cast<unsigned>(type) < kLast ? static_cast<unsigned>(type) : kLast);
  }

  DataType* member_;
  std::uint32_t allowed_;
  DataType value_;
};

/// A member of the call that points to device memory.
class Address {
 public:
  template <class Element>
  Address(Element*& member) : member_(static_cast<void*>(&member)) {}

  [[nodiscard]] void* get() const {
    void* address = nullptr;
    std::memcpy(&address, member_, sizeof(address));
    return address;
  }
  [[nodiscard]] void* member() const { return member_; }
  void set(const void* address) const { std::memcpy(member_, &address, sizeof(address)); }

 private:
  void* member_;
};

// NOLINTEND(google-explicit-constructor)

/// Marks a tensor as given while it has no memory, or needs none.
alignas(256) inline constexpr char kPlaceholder = 0;

/// What a tensor is like, beyond its type and shape. They combine with `|`.
enum Trait : std::uint8_t {
  kOptional = 1U << 0U,   ///< null, or None, leaves it out
  kVectors = 1U << 1U,    ///< its address and strides are multiples of `kVectorBytes`
  kForward = 1U << 2U,    ///< its strides are from 0 to below 2^40 bytes, as TMA needs
  kWholeRows = 1U << 3U,  ///< a column slice of a PyTorch matrix is widened as far as its memory goes
};
inline constexpr int kVectorBytes = 16;

enum class Access : std::uint8_t { read, write, update };

struct Tensor {
  Name name;
  Access access;
  Address address;
  Types types;
  std::span<const Axis> axes;  ///< outermost first
  unsigned traits;

  [[nodiscard]] bool is(Trait trait) const { return (traits & trait) != 0; }
  [[nodiscard]] bool is_left_out() const { return is(kOptional) && address.get() == nullptr; }
};

/// An enumeration, which Python gives by name.
struct Choice {
  std::uint8_t* index;
  std::span<const std::string_view> names;
};

using Scalar = std::variant<std::int32_t*, std::optional<std::int32_t>*, float*, std::optional<float>*, bool*,
                            std::optional<bool>*, std::string_view*, std::optional<std::string_view>*, Choice>;

/// A visitor of a list. Its calls return whether they have just set the operand from Python's argument.
///
/// Binding goes through the list twice. The first pass sets the scalars, and marks the tensors that are given; the
/// second sets the tensors. So a tensor's axes may depend on any scalar, and on the tensors before it. Whatever a list
/// depends on, it names the same operands in the same order. Addresses are set last: a list sees only which are null.
class Operands {
 public:
  using Axes = std::initializer_list<Axis>;

  explicit Operands(Refuser refuser) : refuse(refuser) {}
  Operands(const Operands&) = delete;
  Operands& operator=(const Operands&) = delete;
  virtual ~Operands() = default;

  bool in(Name name, Address address, Types types, Axes axes, unsigned traits = 0) {
    return tensor({name, Access::read, address, types, axes, traits});
  }
  /// In Python, None asks for a new tensor. For one that is optional, True does.
  bool out(Name name, Address address, Types types, Axes axes, unsigned traits = 0) {
    return tensor({name, Access::write, address, types, axes, traits});
  }

  template <class Value>
  bool scalar(std::string_view name, Value& member) {
    return visit(name, &member);
  }
  /// `names` are in the order of the enumerators.
  template <class Enum>
  bool choice(std::string_view name, Enum& member, std::span<const std::string_view> names) {
    static_assert(sizeof(Enum) == 1);
    return visit(name, Choice{reinterpret_cast<std::uint8_t*>(&member), names});
  }

  /// A caller of the operator may leave out the scalars after this. They are then None or False.
  virtual void defaults_follow() {}
  /// Whether tensors are being set from Python's.
  [[nodiscard]] virtual bool is_binding() const { return false; }
  virtual bool tensor(const Tensor& tensor) = 0;

  const Refuser refuse;  // NOLINT(misc-non-private-member-variables-in-classes): lists call it

 private:
  virtual bool visit(std::string_view /*name*/, const Scalar& /*scalar*/) { return false; }
};

/// PyTorch's name for a type, which refusals use in both languages.
std::string_view torch_name(DataType type);

/// Kernels' parameters have one type of pointer for inputs and outputs.
inline char* writable_bytes(const void* data) {
  return static_cast<char*>(const_cast<void*>(data));  // NOLINT(cppcoreguidelines-pro-type-const-cast)
}

/// A dimension with one entry may come with any stride, even one that would overflow.
constexpr std::int64_t stride_bytes(std::int64_t stride, std::int64_t entries, int element_bytes) {
  return entries > 1 ? stride * element_bytes : 0;
}

}  // namespace ridgeline::runtime
