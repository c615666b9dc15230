// The functions that plugin/ir/instruction.rs declares.

#include "llvm-c/Core.h"
#include "llvm/IR/Constants.h"
#include "llvm/IR/GlobalAlias.h"
#include "llvm/IR/GlobalVariable.h"
#include "llvm/IR/Instructions.h"
#include "llvm/IR/ValueHandle.h"
#include "llvm/Transforms/Utils/Local.h"

using namespace llvm;

extern "C" {

bool kp_may_name_data(LLVMValueRef I) {
  return any_of(unwrap<User>(I)->operands(), [](Value *Operand) {
    return isa<ConstantExpr, ConstantAggregate, GlobalVariable, GlobalAlias>(Operand);
  });
}

void kp_erase_with_dead_operands(LLVMValueRef *Unused, size_t N) {
  SmallVector<WeakTrackingVH> Operands;
  for (Instruction *I : ArrayRef(unwrap<Instruction>(Unused, N), N)) {
    Operands.append(I->value_op_begin(), I->value_op_end());
    I->eraseFromParent();
  }
  RecursivelyDeleteTriviallyDeadInstructionsPermissive(Operands);
}

void kp_make_unreachable(LLVMValueRef I) { changeToUnreachable(unwrap<Instruction>(I)); }

const char *kp_fence_scope(LLVMValueRef Ref, size_t *Length) {
  auto *Fence = unwrap<FenceInst>(Ref);
  SmallVector<StringRef> Names;
  Fence->getContext().getSyncScopeNames(Names);
  StringRef Name = Names[Fence->getSyncScopeID()];
  *Length = Name.size();
  return Name.data();
}

LLVMValueRef kp_switch_case_value(LLVMValueRef Switch, unsigned Case) {
  return wrap((unwrap<SwitchInst>(Switch)->case_begin() + Case)->getCaseValue());
}

bool kp_has_effects(LLVMValueRef Ref) {
  auto *I = unwrap<Instruction>(Ref);
  return I->mayReadOrWriteMemory() || I->mayHaveSideEffects();
}

void kp_set_inner_type(LLVMValueRef Ref, LLVMTypeRef Ty) {
  if (auto *Call = dyn_cast<CallBase>(unwrap(Ref)))
    return Call->mutateFunctionType(unwrap<FunctionType>(Ty));
  if (auto *Alloca = dyn_cast<AllocaInst>(unwrap(Ref)))
    return Alloca->setAllocatedType(unwrap(Ty));
  auto *GEP = unwrap<GetElementPtrInst>(Ref);
  SmallVector<Value *> Indices(GEP->indices());
  GEP->setSourceElementType(unwrap(Ty));
  GEP->setResultElementType(GetElementPtrInst::getIndexedType(unwrap(Ty), Indices));
}

bool kp_may_write_memory(LLVMValueRef I) { return unwrap<Instruction>(I)->mayWriteToMemory(); }

} // extern "C"
