// The functions that plugin/ir/target_machine.rs declares.

#include "llvm-c/Core.h"
#include "llvm/Analysis/ConstantFolding.h"
#include "llvm/IR/Module.h"
#include "llvm/MC/MCSubtargetInfo.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Passes/StandardInstrumentations.h"
#include "llvm/Target/TargetMachine.h"

using namespace llvm;

namespace {

struct AnalysisManagers {
  LoopAnalysisManager Loops;
  FunctionAnalysisManager Functions;
  CGSCCAnalysisManager Components;
  ModuleAnalysisManager Modules;

  explicit AnalysisManagers(PassBuilder &PB) {
    PB.registerModuleAnalyses(Modules);
    PB.registerCGSCCAnalyses(Components);
    PB.registerFunctionAnalyses(Functions);
    PB.registerLoopAnalyses(Loops);
    PB.crossRegisterProxies(Loops, Functions, Components, Modules);
  }
};

} // namespace

extern "C" {

void kp_register(PassBuilder &);

bool kp_knows_processor(TargetMachine *Machine, const char *Name) {
  return Machine->getMCSubtargetInfo()->isCPUStringValid(Name);
}

void kp_optimize(LLVMModuleRef M, TargetMachine *Machine, bool WithPlugin) {
  PassInstrumentationCallbacks Callbacks;
  OptNoneInstrumentation SkipOptNone(/*DebugLogging=*/false);
  SkipOptNone.registerCallbacks(Callbacks);
  PassBuilder PB(Machine, PipelineTuningOptions(), std::nullopt, &Callbacks);
  if (WithPlugin)
    kp_register(PB);
  AnalysisManagers Analyses(PB);
  PB.buildPerModuleDefaultPipeline(OptimizationLevel::O3).run(*unwrap(M), Analyses.Modules);
}

void kp_run_function_passes(const char *Pipeline, TargetMachine *Machine, LLVMValueRef *Refs,
                            size_t Count) {
  PassBuilder PB(Machine);
  AnalysisManagers Analyses(PB);
  FunctionPassManager Passes;
  cantFail(PB.parsePassPipeline(Passes, Pipeline));
  for (Function *F : ArrayRef(unwrap<Function>(Refs, Count), Count))
    Passes.run(*F, Analyses.Functions);
}

LLVMValueRef kp_reinterpret(LLVMValueRef C, LLVMTypeRef Ty, LLVMTargetDataRef Layout) {
  return wrap(ConstantFoldLoadFromConst(unwrap<Constant>(C), unwrap(Ty), *unwrap(Layout)));
}

} // extern "C"
