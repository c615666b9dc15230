// The functions that plugin/ir/builder.rs declares.

#include "llvm-c/Core.h"
#include "llvm/Config/llvm-config.h"
#include "llvm/IR/Constants.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/Transforms/Utils/BasicBlockUtils.h"

using namespace llvm;

extern "C" {

LLVMValueRef kp_as_instruction(LLVMValueRef Expression) {
  return wrap(unwrap<ConstantExpr>(Expression)->getAsInstruction());
}

LLVMValueRef kp_insert_dead_end(LLVMValueRef Condition, LLVMValueRef Before) {
  return wrap(SplitBlockAndInsertIfThen(
      unwrap(Condition), unwrap<Instruction>(Before)->getIterator(), /*Unreachable=*/true));
}

LLVMValueRef kp_insert_if(LLVMValueRef Condition, LLVMValueRef Before) {
  return wrap(SplitBlockAndInsertIfThen(unwrap(Condition), unwrap<Instruction>(Before), false));
}

LLVMValueRef kp_insert_loop(LLVMValueRef Count, LLVMValueRef Ref, LLVMValueRef *Index) {
#if LLVM_VERSION_MAJOR >= 20
  auto Before = unwrap<Instruction>(Ref)->getIterator();
#else
  auto *Before = unwrap<Instruction>(Ref);
#endif
  auto [Body, Counter] = SplitBlockAndInsertSimpleForLoop(unwrap(Count), Before);
  *Index = wrap(Counter);
  return wrap(Body);
}

void kp_build_fence(LLVMBuilderRef B, LLVMAtomicOrdering Ordering, const char *Scope) {
  // The two enums number their orderings alike.
  unwrap(B)->CreateFence(static_cast<AtomicOrdering>(Ordering),
                         unwrap(B)->getContext().getOrInsertSyncScopeID(Scope));
}

void kp_insert_if_else(LLVMValueRef Condition, LLVMValueRef Before, Instruction **Arms) {
  SplitBlockAndInsertIfThenElse(unwrap(Condition), unwrap<Instruction>(Before)->getIterator(),
                                &Arms[0], &Arms[1]);
}

} // extern "C"
