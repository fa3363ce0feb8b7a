// Neighbours for a kernel under programmatic dependent launch.

extern "C" __global__ void write_slowly(int* flag) {
  asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents;" ::: "memory");
  for (const long long start = clock64(); clock64() - start < 20000000;) {
  }
  *flag = 1;
}

extern "C" __global__ void admit_then_wait() {
  asm volatile("griddepcontrol.launch_dependents; griddepcontrol.wait;" ::: "memory");
}

extern "C" __global__ void read_at_once(const volatile int* flag, int* seen) {
  const int value = *flag;
  asm volatile("griddepcontrol.wait;" ::: "memory");
  *seen = value;
}
