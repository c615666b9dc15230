// The functions that plugin/ir/cloning.rs declares.

#include "llvm/Transforms/Utils/Cloning.h"
#include "llvm-c/Core.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/Module.h"

using namespace llvm;

extern "C" {

LLVMValueRef kp_clone_function(LLVMValueRef F) {
  ValueToValueMapTy Map;
  return wrap(CloneFunction(unwrap<Function>(F), Map));
}

void kp_remap_globals(LLVMValueRef F, const LLVMValueRef *From, const LLVMValueRef *To, size_t N) {
  ValueToValueMapTy Map;
  for (size_t I = 0; I < N; ++I)
    Map[unwrap(From[I])] = unwrap(To[I]);
  RemapFunction(*unwrap<Function>(F), Map, RF_IgnoreMissingLocals | RF_NoModuleLevelChanges);
}

LLVMModuleRef kp_clone_module(LLVMModuleRef M, bool (*Defines)(void *, LLVMValueRef), void *State) {
  ValueToValueMapTy Map;
  auto Chosen = [&](const GlobalValue *G) { return Defines(State, wrap(G)); };
  return wrap(CloneModule(*unwrap(M), Map, Chosen).release());
}

// Not CloneFunctionInto, which clones debug info and creates block addresses in the original.
LLVMValueRef kp_clone_to_scratch(LLVMValueRef Ref) {
  auto *Old = unwrap<Function>(Ref);
  auto *Scratch = new Module("scratch", Old->getContext());
  Scratch->setTargetTriple(Old->getParent()->getTargetTriple());
  Scratch->setDataLayout(Old->getParent()->getDataLayout());
  Function *New = Function::Create(Old->getFunctionType(), Old->getLinkage(),
                                   Old->getAddressSpace(), Old->getName(), Scratch);
  New->copyAttributesFrom(Old);
  New->copyMetadata(Old, 0);
  DenseMap<Value *, Value *> Map;
  for (Argument &Parameter : Old->args())
    Map[&Parameter] = New->getArg(Parameter.getArgNo());
  for (BasicBlock &Block : *Old) {
    BasicBlock *NewBlock = BasicBlock::Create(Old->getContext(), "", New);
    Map[&Block] = NewBlock;
    for (Instruction &I : Block) {
      Instruction *Clone = I.clone();
      Clone->insertInto(NewBlock, NewBlock->end());
      Map[&I] = Clone;
    }
  }
  for (Instruction &I : instructions(*New)) {
    for (Use &Operand : I.operands())
      if (Value *Mapped = Map.lookup(Operand))
        Operand = Mapped;
    if (auto *Phi = dyn_cast<PHINode>(&I))
      for (unsigned Index = 0; Index < Phi->getNumIncomingValues(); ++Index)
        Phi->setIncomingBlock(Index, cast<BasicBlock>(Map[Phi->getIncomingBlock(Index)]));
  }
  return wrap(New);
}

// Not CloneFunction, which clones debug info: the copy and the original share one subprogram.
LLVMValueRef kp_clone_for_trial(LLVMValueRef Ref) {
  auto *Old = unwrap<Function>(Ref);
  Function *New = Function::Create(Old->getFunctionType(), Old->getLinkage(),
                                   Old->getAddressSpace(), "", Old->getParent());
  New->copyAttributesFrom(Old);
  New->copyMetadata(Old, 0);
  ValueToValueMapTy Map;
  for (Argument &Parameter : Old->args())
    Map[&Parameter] = New->getArg(Parameter.getArgNo());
  SmallVector<BasicBlock *> Copies;
  for (BasicBlock &Block : *Old)
    Map[&Block] = Copies.emplace_back(CloneBasicBlock(&Block, Map, "", New));
  remapInstructionsInBlocks(Copies, Map);
  return wrap(New);
}

void kp_replace_body(LLVMValueRef Ref, LLVMValueRef SourceRef) {
  Function *F = unwrap<Function>(Ref), *Source = unwrap<Function>(SourceRef);
  for (BasicBlock &Block : *F)
    Block.dropAllReferences();
  F->erase(F->begin(), F->end());
  F->splice(F->end(), Source);
  for (Argument &Parameter : Source->args())
    Parameter.replaceAllUsesWith(F->getArg(Parameter.getArgNo()));
}

LLVMValueRef kp_clone_with_signature(LLVMValueRef Ref, LLVMTypeRef Signature) {
  Function *F = unwrap<Function>(Ref);
  Function *Copy = Function::Create(unwrap<FunctionType>(Signature), F->getLinkage(),
                                    F->getAddressSpace(), F->getName(), F->getParent());
  ValueToValueMapTy Map;
  for (Argument &Parameter : F->args())
    Map[&Parameter] = Copy->getArg(Parameter.getArgNo());
  SmallVector<ReturnInst *> Returns;
  CloneFunctionInto(Copy, F, Map, CloneFunctionChangeType::LocalChangesOnly, Returns);
  return wrap(Copy);
}

LLVMValueRef kp_call_like(LLVMValueRef Ref, LLVMValueRef Callee, LLVMValueRef *Arguments,
                          unsigned N) {
  auto *Model = unwrap<CallInst>(Ref);
  SmallVector<OperandBundleDef> Bundles;
  Model->getOperandBundlesAsDefs(Bundles);
  CallInst *Call = IRBuilder<>(Model).CreateCall(unwrap<Function>(Callee),
                                                 ArrayRef(unwrap(Arguments), N), Bundles);
  Call->setCallingConv(Model->getCallingConv());
  Call->setAttributes(Model->getAttributes());
  Call->copyIRFlags(Model);
  return wrap(Call);
}

bool kp_resists_copying(LLVMValueRef Ref) {
  auto *I = unwrap<Instruction>(Ref);
  auto *Call = dyn_cast<CallBase>(I);
  return I->getParent()->hasAddressTaken() || I->getType()->isTokenTy() ||
         (Call && Call->cannotDuplicate());
}

LLVMBasicBlockRef kp_clone_blocks(LLVMBasicBlockRef *Blocks, size_t BlockCount, LLVMValueRef *From,
                                  LLVMValueRef *To, size_t N) {
  ValueToValueMapTy Map;
  for (size_t I = 0; I < N; ++I)
    Map[unwrap(From[I])] = unwrap(To[I]);
  SmallVector<BasicBlock *> Copies;
  for (LLVMBasicBlockRef Ref : ArrayRef(Blocks, BlockCount)) {
    Copies.push_back(CloneBasicBlock(unwrap(Ref), Map, "", unwrap(Ref)->getParent()));
    Map[unwrap(Ref)] = Copies.back();
  }
  remapInstructionsInBlocks(Copies, Map);
  return wrap(Copies.front());
}

bool kp_inline_call(LLVMValueRef Call) {
  InlineFunctionInfo Info;
  return InlineFunction(*unwrap<CallBase>(Call), Info, /*MergeAttributes=*/true).isSuccess();
}

} // extern "C"
