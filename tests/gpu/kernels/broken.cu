// Kernels with one mistake each, which they make only when `broken`. Each runs as a cluster of two blocks of two
// warpgroups, with 1,024 words of `data` and 8 KiB of shared memory.
extern __shared__ __align__(1024) unsigned words[];

#define KERNEL(name) extern "C" __global__ void __launch_bounds__(256, 1) name(unsigned* data, int broken)
#define PTX(text, ...) asm volatile(text ::__VA_ARGS__ : "memory")

constexpr int kBarrier = 2040;

unsigned at(int word) { return __cvta_generic_to_shared(words + word); }
bool leader() { return threadIdx.x == 0; }
void sync_cluster() { PTX("barrier.cluster.arrive; barrier.cluster.wait;"); }
void fence_proxy() { PTX("fence.proxy.async.shared::cta;"); }

void init_barrier() {
  if (leader()) PTX("mbarrier.init.shared.b64 [%0], 1;", "r"(at(kBarrier)));
  sync_cluster();
}

void expect(int bytes) { PTX("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;", "r"(at(kBarrier)), "r"(bytes)); }

void wait_barrier() {
  PTX("{.reg .pred p; again: mbarrier.try_wait.parity.shared.b64 p, [%0], 0; @!p bra again;}", "r"(at(kBarrier)));
}

void load_bulk(const unsigned* from) {
  PTX("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], 64, [%2];", "r"(at(0)), "l"(from),
      "r"(at(kBarrier)));
}

void fill(bool fences) {
  for (int word = threadIdx.x; word < 1024; word += blockDim.x) words[word] = 0;
  if (fences) fence_proxy();
  __syncthreads();
}

void multiply(float (&sums)[4]) {
  const unsigned long long descriptor = (at(0) & 0x3ffff) / 16 | 8 << 16 | 16ULL << 32;
  asm volatile(
      "wgmma.fence.sync.aligned;"
      "wgmma.mma_async.sync.aligned.m64n8k16.f32.bf16.bf16 {%0, %1, %2, %3}, %4, %4, 1, 1, 1, 0, 0;"
      "wgmma.commit_group.sync.aligned;"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "l"(descriptor)
      : "memory");
}

void wait_for_product() { PTX("wgmma.wait_group.sync.aligned 0;"); }

KERNEL(global_overrun) { data[768 + threadIdx.x + broken] = 1; }
KERNEL(shared_overrun) { words[1792 + threadIdx.x + broken] = 1; }
KERNEL(misaligned) { reinterpret_cast<uint4*>(data + broken)[0] = {}; }
KERNEL(traps) {
  if (broken) __trap();
}

KERNEL(local_overrun) {
  volatile unsigned local[4];
  local[3 + broken] = 1;
}

KERNEL(copy_not_waited_for) {
  PTX("cp.async.cg.shared.global [%0], [%1], 16; cp.async.commit_group;", "r"(at(4 * threadIdx.x)), "l"(data));
  if (broken) PTX("cp.async.wait_group 1;");
  if (!broken) PTX("cp.async.wait_group 0;");
  data[4] = words[4 * threadIdx.x];
}

KERNEL(bulk_load_not_waited_for) {
  init_barrier();
  if (!leader()) return;
  expect(64);
  load_bulk(data);
  if (broken) data[100] = words[0];
  wait_barrier();
}

KERNEL(too_many_bytes_expected) {
  init_barrier();
  if (leader()) expect(64 + 16 * broken);
  if (leader()) load_bulk(data);
  wait_barrier();
}

KERNEL(too_many_arrivals) {
  init_barrier();
  if (leader()) PTX("mbarrier.arrive.shared.b64 _, [%0], %1;", "r"(at(kBarrier)), "r"(1 + broken));
}

KERNEL(byte_count_overflows) {
  init_barrier();
  if (leader()) expect((1 << 20) - 1 + broken);
}

KERNEL(barrier_not_initialised) {
  if (!broken) init_barrier();
  if (leader()) expect(0);
}

KERNEL(exit_under_a_load) {
  init_barrier();
  if (leader()) expect(64);
  if (!broken) __syncthreads();
  if (broken && !leader()) return;
  if (leader()) load_bulk(data);
  if (!broken) wait_barrier();
}

KERNEL(exit_under_a_store) {
  fill(true);
  if (!leader()) return;
  PTX("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], 64; cp.async.bulk.commit_group;", "l"(data), "r"(at(0)));
  if (!broken) PTX("cp.async.bulk.wait_group.read 0;");
}

KERNEL(peer_has_exited) {
  sync_cluster();
  if (blockIdx.x == 0) {
    for (int nap = 0; nap < 3; ++nap) __nanosleep(1000);
    PTX("{.reg .b32 a; mapa.shared::cluster.u32 a, %0, 1; st.shared::cluster.u32 [a], 1;}", "r"(at(0)));
  }
  if (!broken) sync_cluster();
}

KERNEL(barrier_short_of_a_warp) {
  if (threadIdx.x < 128 - 32 * broken) PTX("bar.sync 1, 128;");
}

KERNEL(shuffle_short_of_a_lane) {
  if (threadIdx.x >= broken) data[threadIdx.x] = __shfl_sync(~0U, threadIdx.x, 1);
  __syncthreads();
}

KERNEL(flag_never_set) {
  volatile unsigned* const flag = data;
  if (blockIdx.x == 1 && leader()) *flag = 1 + broken;
  while (*flag != 1) continue;
}

KERNEL(no_proxy_fence) {
  fill(!broken);
  float sums[4] = {};
  multiply(sums);
  wait_for_product();
}

KERNEL(sum_read_early) {
  fill(true);
  float sums[4] = {};
  multiply(sums);
  if (broken) data[0] = sums[0];
  wait_for_product();
}

KERNEL(operand_overwritten) {
  fill(true);
  float sums[4] = {};
  multiply(sums);
  if (!broken) wait_for_product();
  __syncthreads();
  words[0] = 1;
  wait_for_product();
}

KERNEL(warpgroup_short_of_a_warp) {
  fill(true);
  if (threadIdx.x < 32 * broken) return;
  float sums[4] = {};
  multiply(sums);
  wait_for_product();
}

KERNEL(barrier_counts_differ) { PTX("bar.sync 1, %0;", "r"(threadIdx.x < 32 && broken ? 128 : 256)); }

KERNEL(barrier_arrived_at_twice) {
  if (threadIdx.x >= 128) return;
  PTX("bar.arrive 1, 256;");
  if (broken) PTX("bar.arrive 1, 256;");
  if (!broken) PTX("bar.sync 1, 256;");
}

extern "C" __global__ void __maxnreg__(64) too_many_registers(unsigned*, int broken) {
  if (threadIdx.x < 128) PTX("setmaxnreg.dec.sync.aligned.u32 40;");
  if (threadIdx.x >= 128 && !broken) PTX("setmaxnreg.inc.sync.aligned.u32 88;");
  if (threadIdx.x >= 128 && broken) PTX("setmaxnreg.inc.sync.aligned.u32 96;");
  __syncthreads();
}

KERNEL(earlier_kernel_not_waited_for) {
  if (!broken) PTX("griddepcontrol.wait;");
  data[threadIdx.x] += 1;
}

KERNEL(earlier_kernel_fences_too_late) {
  if (threadIdx.x != 0 || blockIdx.x != 0) return;
  const int seen = data[0];
  PTX("griddepcontrol.wait;");
  if (broken) PTX("griddepcontrol.launch_dependents;");
  data[0] = seen + 1;
  __threadfence();
}

KERNEL(unknown_instruction) {
  if (broken) PTX("pmevent 1;");
}

// Nothing names this mistake: it shows in the result.
KERNEL(missing_block_barrier) {
  words[threadIdx.x] = threadIdx.x;
  if (!broken) __syncthreads();
  data[256 * blockIdx.x + threadIdx.x] = static_cast<volatile unsigned*>(words)[255 - threadIdx.x] + threadIdx.x;
}

KERNEL(overwritten_before_it_is_read) {
  words[threadIdx.x] = threadIdx.x;
  __syncthreads();
  data[threadIdx.x] = words[255 - threadIdx.x];
  if (!broken) __syncthreads();
  words[threadIdx.x] = 1000;
}

// Warps may share a word if each has its own byte, or if they write one value.
KERNEL(two_writers) {
  if (threadIdx.x % 32 == 0) reinterpret_cast<unsigned char*>(words)[threadIdx.x / 32] = threadIdx.x;
  words[2] = broken ? threadIdx.x / 32 : 7;
  PTX("");
  data[threadIdx.x] = words[2];
}

KERNEL(atomic_before_the_clearing) {
  if (leader()) words[0] = 0;
  if (!broken) __syncthreads();
  atomicAdd(words, 1);
}

KERNEL(flag_without_a_fence) {
  volatile unsigned* const flag = words + 1;
  if (leader()) *flag = 0;
  __syncthreads();
  if (leader()) {
    words[0] = 5;
    PTX("");
    if (!broken) __threadfence_block();
    *flag = 1;
  } else if (threadIdx.x == 32) {
    while (*flag == 0) continue;
    __threadfence_block();
    data[0] = words[0];
  }
}

KERNEL(copy_over_what_is_being_read) {
  words[threadIdx.x] = 1;
  __syncthreads();
  data[256 + threadIdx.x] = words[255 - threadIdx.x];
  if (!broken) __syncthreads();
  PTX("cp.async.ca.shared.global [%0], [%1], 4; cp.async.wait_all;", "r"(at(threadIdx.x)), "l"(data));
}

KERNEL(copy_waited_for_by_another_warp) {
  PTX("cp.async.ca.shared.global [%0], [%1], 4;", "r"(at(threadIdx.x)), "l"(data));
  if (broken) __syncthreads();
  PTX("cp.async.wait_all;");
  if (!broken) __syncthreads();
  data[256 + threadIdx.x] = words[255 - threadIdx.x];
}

KERNEL(written_after_the_arrival) {
  init_barrier();
  if (leader()) {
    if (broken) expect(0);
    words[0] = 5;
    if (!broken) expect(0);
  }
  wait_barrier();
  data[threadIdx.x] = words[0];
}

KERNEL(peer_not_waited_for) {
  sync_cluster();
  if (leader())
    PTX("{.reg .b32 a; mapa.shared::cluster.u32 a, %0, %1; st.shared::cluster.u32 [a], 1;}", "r"(at(0)),
        "r"(1 - blockIdx.x));
  if (broken) __syncthreads();
  if (!broken) sync_cluster();
  data[threadIdx.x] = words[0];
  sync_cluster();
}

// One thread's wait covers the wgmma of its whole warpgroup.
KERNEL(stage_released_by_one_thread) {
  init_barrier();
  fill(true);
  float sums[4] = {};
  if (threadIdx.x < 128) {
    multiply(sums);
    if (broken && leader()) expect(0);
    wait_for_product();
    if (!broken && leader()) expect(0);
    data[threadIdx.x] = sums[0];
  } else if (threadIdx.x == 128) {
    wait_barrier();
    words[0] = 1;
  }
}
