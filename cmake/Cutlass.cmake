# Puts the part of CUTLASS that CuTe kernels use in share/ridgeline/include.

set(RIDGELINE_CUTLASS_INCLUDE "" CACHE PATH "CUTLASS's include folder; empty for the pinned download")

set(cutlass "${RIDGELINE_CUTLASS_INCLUDE}")
if(NOT cutlass)
  ridgeline_unpack_wheel(cutlass nvidia_cutlass-4.2.0.0-py3-none-any.whl
    f9599ada45c7bcb6bf53f7d3f0a7d154183e53451c01bfa59eecd37dd4a693f6 "cutlass_library/source/include/*")
  string(APPEND cutlass /cutlass_library/source/include)
endif()

# The collective, kernel and device layers are half of CUTLASS, and too slow to compile for tuning.
file(COPY "${cutlass}/cute" "${cutlass}/cutlass" DESTINATION "${RIDGELINE_RESOURCES}/include"
  NO_SOURCE_PERMISSIONS
  REGEX "/cutlass/(conv|epilogue|experimental|reduction)$" EXCLUDE
  REGEX "/cutlass/(gemm|transform)/(collective|device|kernel|threadblock|warp)$" EXCLUDE)

# Under NVRTC, CuTe 4.2 declares these two in namespace std, in a form that clashes with CCCL's from CUDA 13.2 on. Every
# CCCL 13 has declared them by then, so CuTe's can go. NVIDIA publishes no later CuTe on PyPI.
# The changed headers lie in a folder that only NVRTC searches, since stored tilings name the text of the originals.
set(clashing "#if defined(__CUDACC_RTC__)
template <class... _Tp>
struct tuple_size;

template <size_t _Ip, class... _Tp>
struct tuple_element;
#endif
")
foreach(name IN ITEMS container/array container/array_subbyte container/tuple container/type_list
    numeric/arithmetic_tuple)
  file(READ "${cutlass}/cute/${name}.hpp" text)
  string(REPLACE "${clashing}" "// Changed by Ridgeline: CCCL declares tuple_size and tuple_element.\n" text "${text}")
  file(WRITE "${RIDGELINE_RESOURCES}/nvrtc/cute/${name}.hpp" "${text}")
endforeach()
