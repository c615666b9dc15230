// The functions that plugin/ir/scalar_evolution.rs declares.

#include "llvm-c/Core.h"
#include "llvm/Analysis/AssumptionCache.h"
#include "llvm/Analysis/LoopInfo.h"
#include "llvm/Analysis/ScalarEvolution.h"
#include "llvm/Analysis/ScalarEvolutionExpressions.h"
#include "llvm/Analysis/TargetLibraryInfo.h"
#include "llvm/Analysis/TargetTransformInfo.h"
#include "llvm/Analysis/ValueTracking.h"
#include "llvm/IR/Dominators.h"
#include "llvm/IR/Module.h"
#include "llvm/Support/KnownBits.h"
#include "llvm/Transforms/Utils/UnrollLoop.h"

using namespace llvm;

struct ScalarEvolutionState {
  TargetLibraryInfoImpl Library;
  TargetLibraryInfo LibraryView;
  AssumptionCache Assumptions;
  DominatorTree Dominators;
  LoopInfo Loops;
  ScalarEvolution Scalars;

  explicit ScalarEvolutionState(Function &F)
      : Library(Triple(F.getParent()->getTargetTriple())), LibraryView(Library), Assumptions(F),
        Dominators(F), Loops(Dominators), Scalars(F, LibraryView, Assumptions, Dominators, Loops) {}
};

extern "C" {

uint64_t kp_known_zero_bits(LLVMModuleRef M, LLVMValueRef V) {
  return computeKnownBits(unwrap(V), unwrap(M)->getDataLayout())
      .sextOrTrunc(64)
      .Zero.getZExtValue();
}

ScalarEvolutionState *kp_create_evolution(LLVMValueRef F) {
  return new ScalarEvolutionState(*unwrap<Function>(F));
}

void kp_dispose_evolution(ScalarEvolutionState *E) { delete E; }

void kp_signed_range(ScalarEvolutionState *E, LLVMValueRef V, int64_t *Min, int64_t *Max) {
  ConstantRange Range = E->Scalars.getSignedRange(E->Scalars.getSCEV(unwrap(V)));
  *Min = Range.getSignedMin().getSExtValue();
  *Max = Range.getSignedMax().getSExtValue();
}

bool kp_dominates(ScalarEvolutionState *E, LLVMValueRef First, LLVMValueRef Second) {
  return E->Dominators.dominates(unwrap<Instruction>(First), unwrap<Instruction>(Second));
}

unsigned kp_get_max_trip_count(ScalarEvolutionState *E, LLVMBasicBlockRef Header) {
  return E->Scalars.getSmallConstantMaxTripCount(E->Loops.getLoopFor(unwrap(Header)));
}

unsigned kp_get_trip_multiple(ScalarEvolutionState *E, LLVMBasicBlockRef Header) {
  return E->Scalars.getSmallConstantTripMultiple(E->Loops.getLoopFor(unwrap(Header)));
}

bool kp_get_constant_distance(ScalarEvolutionState *E, LLVMValueRef From, LLVMValueRef To,
                              int64_t *Distance) {
  ScalarEvolution &SE = E->Scalars;
  auto *Constant =
      dyn_cast<SCEVConstant>(SE.getMinusSCEV(SE.getSCEV(unwrap(To)), SE.getSCEV(unwrap(From))));
  return Constant && (*Distance = Constant->getAPInt().getSExtValue(), true);
}

// With a header, the address must advance by a constant in that loop, and its first value is split.
LLVMValueRef kp_split_address(ScalarEvolutionState *E, LLVMValueRef Pointer,
                              LLVMBasicBlockRef Header, int64_t *Step, unsigned *TrailingZeros) {
  ScalarEvolution &SE = E->Scalars;
  const SCEV *Address = SE.getSCEV(unwrap(Pointer));
  if (Header) {
    auto *Recurrence = dyn_cast<SCEVAddRecExpr>(Address);
    if (!Recurrence || Recurrence->getLoop()->getHeader() != unwrap(Header))
      return nullptr;
    auto *Constant = dyn_cast<SCEVConstant>(Recurrence->getStepRecurrence(SE));
    if (!Constant)
      return nullptr;
    *Step = Constant->getAPInt().getSExtValue();
    Address = Recurrence->getStart();
  }
  auto *Base = dyn_cast<SCEVUnknown>(SE.getPointerBase(Address));
  *TrailingZeros = SE.getMinTrailingZeros(SE.removePointerBase(Address));
  return Base ? wrap(Base->getValue()) : nullptr;
}

bool kp_unroll_loop(ScalarEvolutionState *E, LLVMBasicBlockRef Header, unsigned Count,
                    bool HasRemainder) {
  Loop *L = E->Loops.getLoopFor(unwrap(Header));
  TargetTransformInfo Target(unwrap(Header)->getModule()->getDataLayout());
  UnrollLoopOptions Options{};
  Options.Count = Count;
  Options.Runtime = Options.AllowExpensiveTripCount = HasRemainder;
  return UnrollLoop(L, Options, &E->Loops, &E->Scalars, &E->Dominators, &E->Assumptions, &Target,
                    /*ORE=*/nullptr, /*PreserveLCSSA=*/true) != LoopUnrollResult::Unmodified;
}

} // extern "C"
