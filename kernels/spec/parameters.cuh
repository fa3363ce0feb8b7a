// Writes the types of a function's parameters into its binary, where compile/parameters.cpp finds them. A mangled name
// would not do, since a kernel with C linkage has none.
//
// This follows a user's source and sees its macros, so every name starts with the project's.
#pragma once

#if __cplusplus >= 201103L

struct CUstream_st;
struct __half;
struct __nv_bfloat16;
struct __nv_fp8_e4m3;
struct __nv_fp8_e5m2;
namespace cutlass {
struct half_t;
struct bfloat16_t;
struct float_e4m3_t;
struct float_e5m2_t;
}  // namespace cutlass

// The letters are those of compile::Parameter::Kind. Unlike static members, enumerators leave nothing in the cubin.
template <class RidgelineType>
struct RidgelineKind {
  enum : unsigned { ridgeline_letter = __is_enum(RidgelineType) ? 'i' : '?' };
};
template <class RidgelineType>
struct RidgelineKind<const RidgelineType> : RidgelineKind<RidgelineType> {};
template <class RidgelineType>
struct RidgelineKind<RidgelineType*> {
  enum : unsigned { ridgeline_letter = 'p' };
};

#define RIDGELINE_KIND(type, letter)               \
  template <>                                      \
  struct RidgelineKind<type> {                     \
    enum : unsigned { ridgeline_letter = letter }; \
  };
#define RIDGELINE_INTEGER(type) RIDGELINE_KIND(signed type, 'i') RIDGELINE_KIND(unsigned type, 'i')
RIDGELINE_KIND(CUstream_st, 's')
RIDGELINE_KIND(bool, 'i')
RIDGELINE_KIND(char, 'i')
RIDGELINE_INTEGER(char)
RIDGELINE_INTEGER(short)
RIDGELINE_INTEGER(int)
RIDGELINE_INTEGER(long)
RIDGELINE_INTEGER(long long)
RIDGELINE_KIND(double, 'd')
RIDGELINE_KIND(float, 'f')
RIDGELINE_KIND(__half, 'h')
RIDGELINE_KIND(__nv_bfloat16, 'b')
RIDGELINE_KIND(__nv_fp8_e4m3, '4')
RIDGELINE_KIND(__nv_fp8_e5m2, '5')
RIDGELINE_KIND(cutlass::half_t, 'h')
RIDGELINE_KIND(cutlass::bfloat16_t, 'b')
RIDGELINE_KIND(cutlass::float_e4m3_t, '4')
RIDGELINE_KIND(cutlass::float_e5m2_t, '5')

// From the lowest byte up: the kind, the kind that a pointer points to, and two bytes of size.
template <class RidgelineType>
struct RidgelineCode {
  enum : unsigned {
    ridgeline_code = RidgelineKind<RidgelineType>::ridgeline_letter | '?' << 8 | unsigned{sizeof(RidgelineType)} << 16
  };
};
template <class RidgelineType>
struct RidgelineCode<RidgelineType*> {
  enum : unsigned { ridgeline_code = 'p' | RidgelineKind<RidgelineType>::ridgeline_letter << 8 | 8 << 16 };
};
template <class RidgelineType>
struct RidgelineCode<const RidgelineType> : RidgelineCode<RidgelineType> {};

// A kernel gets an address for a reference, and a host function is called with the value.
#ifndef RIDGELINE_ON_HOST
#define RIDGELINE_KEPT __device__
template <class RidgelineType>
struct RidgelineCode<RidgelineType&> : RidgelineCode<RidgelineType*> {};
#else
#define RIDGELINE_KEPT __attribute__((visibility("default")))
template <class RidgelineType>
struct RidgelineCode<RidgelineType&> : RidgelineCode<RidgelineType> {};
#endif

template <class... RidgelineTypes>
struct RidgelineParameters {
  char ridgeline_mark[24] = "Ridgeline's parameters:";
  unsigned ridgeline_codes[sizeof...(RidgelineTypes) + 1] = {RidgelineCode<RidgelineTypes>::ridgeline_code..., 0};
};

template <class RidgelineResult, class... RidgelineTypes>
RidgelineParameters<RidgelineTypes...> ridgeline_parameters_of(RidgelineResult (*)(RidgelineTypes...));

#define RIDGELINE_LIST_PARAMETERS(...) \
  RIDGELINE_KEPT decltype(ridgeline_parameters_of(__VA_ARGS__)) ridgeline_parameters{};

#else
#define RIDGELINE_LIST_PARAMETERS(...)
#endif
