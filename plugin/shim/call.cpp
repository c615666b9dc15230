// The functions that plugin/ir/call.rs declares.

#include "llvm-c/Core.h"
#include "llvm/ADT/SmallVectorExtras.h"
#include "llvm/IR/Instructions.h"
#include "llvm/IR/Intrinsics.h"
#include "llvm/IR/Module.h"

using namespace llvm;

extern "C" {

void kp_update_overload(LLVMValueRef Ref) {
  auto *Call = unwrap<CallBase>(Ref);
  auto Parameters = map_to_vector(Call->args(), [](Use &Argument) { return Argument->getType(); });
  auto *Signature = FunctionType::get(Call->getType(), Parameters, /*isVarArg=*/false);
  Intrinsic::ID Id = Call->getIntrinsicID();
  SmallVector<Type *> Overloads;
  Intrinsic::getIntrinsicSignature(Id, Signature, Overloads);
  Call->setCalledFunction(unwrap<Function>(LLVMGetIntrinsicDeclaration(
      wrap(Call->getModule()), Id, reinterpret_cast<LLVMTypeRef *>(Overloads.data()),
      Overloads.size())));
}

bool kp_is_convergent(LLVMValueRef Call) { return unwrap<CallBase>(Call)->isConvergent(); }

} // extern "C"
