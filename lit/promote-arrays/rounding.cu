// Promotion fuses no product that was rounded, and folds none that was fused.

// RUN: %clang %sm_90 -O3 -S %s -o - | FileCheck %s
// RUN: %clang %sm_90 -O3 -S -emit-llvm %s -o - | opt -passes='lto<O3>' | llc -fp-contract=fast | FileCheck %s

#define KERNEL(name) extern "C" __attribute__((global)) void name(const float *in, float *out, int n)
#define FOR(i, count) for (int i = 0; i < (count); i++)

// CHECK-LABEL: .entry stored_product
// CHECK-NOT: .local
// CHECK-NOT: mul{{.*}}.f32
// CHECK-COUNT-48: add{{(.rn)?}}.f32
KERNEL(stored_product) {
  float products[48];
  FOR(i, 48) products[i] = in[i * n] * in[i * n + 1];
  FOR(i, 48) out[i * n] = products[i] + in[i * n + 2];
}

// CHECK-LABEL: .entry constant_product
// CHECK-NOT: .local
// CHECK-NOT: add{{.*}}.f32
// CHECK-COUNT-48: fma.rn.f32
KERNEL(constant_product) {
  float values[48];
  FOR(i, 48) values[i] = in[i * n];
  FOR(i, 48) out[i * n] = i * 0.1f + values[i];
}

// The first product stays fused, although unrolling gives it more uses.
// CHECK-LABEL: .entry shared_product
// CHECK-NOT: .local
// CHECK-NOT: mul{{(.rn)?}}.f32
// CHECK: ret;
KERNEL(shared_product) {
  float values[48];
  FOR(i, 48) values[i] = in[i * n];
  FOR(k, n) FOR(i, 48) values[i] = in[i % 3] * in[k] + values[i] * in[k + i];
  FOR(i, 48) out[i * n] = values[i];
}

typedef float Pair __attribute__((ext_vector_type(2)));

// CHECK-LABEL: .entry vector_element
// CHECK-NOT: .local
// CHECK-COUNT-48: add{{(.rn)?}}.f32
KERNEL(vector_element) {
  const Pair *pairs = (const Pair *)in;
  Pair products[48];
  FOR(k, n) {
    FOR(i, 48) products[i] = pairs[k + i] * pairs[k * i + 7];
    FOR(i, 48) out[k * 48 + i] = products[47 - i].x + pairs[k * i].x / pairs[k + i].y;
  }
}

// The product has several uses, and unrolling merges the sum's block with its own.
// CHECK-LABEL: .entry folded_branch
// CHECK-NOT: .local
// CHECK-COUNT-32: add{{(.rn)?}}.f32
extern "C" __attribute__((global)) void folded_branch(const float *__restrict__ in, float *out, int n) {
  float values[48];
  const int id = __nvvm_read_ptx_sreg_tid_x();
  FOR(i, 48) values[i] = in[id + 32 * i];
  FOR(k, n) FOR(i, 48) {
    float product = values[i] * in[k];
    out[4096 + i * 32 + id] = product;
    if (i % 3) out[2048 + i * 32 + id] = product + in[k * i];
    values[i] = product;
  }
  FOR(i, 48) out[id + 32 * i] = values[i];
}
