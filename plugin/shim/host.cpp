// Hooks the plugin into the host's pass builder. Which pass runs where is decided in passes/mod.rs.

#include "llvm/IR/Module.h"
#include "llvm/IR/PassManager.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Support/CommandLine.h"

using namespace llvm;

// Mirrors `Hook` in passes/mod.rs.
enum class Hook : uint32_t {
  Named,
  PipelineStart,
  EarlySimplification,
  OptimizerEarly,
  OptimizerLast,
  FullLtoEarly,
  FullLtoLast,
  PreCodeGen,
};

extern "C" bool kp_is_pass(const char *element);
extern "C" bool kp_run(Hook, bool optimizes, const char *element, const char *options,
                       LLVMModuleRef);

namespace {

cl::opt<std::string> CommandLineOptions("kpasses-options", cl::value_desc("key=value;key"),
                                        cl::desc("Options of the kpasses plugin"));

struct KPasses : PassInfoMixin<KPasses> {
  Hook Where;
  bool Optimizes = true; // False in a default pipeline at -O0.
  std::string Element;   // As written in a pipeline: `name` or `name<options>`.

  explicit KPasses(Hook Where, StringRef Element = "kpasses") : Where(Where), Element(Element) {}

  PreservedAnalyses run(Module &M) {
    bool Changed = kp_run(Where, Optimizes, Element.c_str(), CommandLineOptions.c_str(), wrap(&M));
    return Changed ? PreservedAnalyses::none() : PreservedAnalyses::all();
  }
  PreservedAnalyses run(Module &M, ModuleAnalysisManager &) { return run(M); }

  void printPipeline(raw_ostream &OS, function_ref<StringRef(StringRef)>) { OS << Element; }
  static StringRef name() { return "kpasses"; }
  static bool isRequired() { return true; }
};

// Variadic, because the callbacks' later parameters differ between LLVM releases.
auto makeCallback(Hook Where) {
  return [Where](auto &Manager, OptimizationLevel Level, auto...) {
    KPasses Pass(Where);
    Pass.Optimizes = Level != OptimizationLevel::O0;
    Manager.addPass(std::move(Pass));
  };
}

} // namespace

extern "C" void kp_register(PassBuilder &PB) {
  PB.registerPipelineParsingCallback(
      [](StringRef Element, ModulePassManager &Manager, ArrayRef<PassBuilder::PipelineElement>) {
        if (!kp_is_pass(Element.str().c_str()))
          return false;
        Manager.addPass(KPasses(Hook::Named, Element));
        return true;
      });
  PB.registerPipelineStartEPCallback(makeCallback(Hook::PipelineStart));
  PB.registerPipelineEarlySimplificationEPCallback(makeCallback(Hook::EarlySimplification));
  PB.registerOptimizerEarlyEPCallback(makeCallback(Hook::OptimizerEarly));
  PB.registerOptimizerLastEPCallback(makeCallback(Hook::OptimizerLast));
  PB.registerFullLinkTimeOptimizationEarlyEPCallback(makeCallback(Hook::FullLtoEarly));
  PB.registerFullLinkTimeOptimizationLastEPCallback(makeCallback(Hook::FullLtoLast));
}

// Returns true to stop the host from generating code.
extern "C" bool kp_before_codegen(Module &M, TargetMachine &, CodeGenFileType,
                                  raw_pwrite_stream &) {
  KPasses(Hook::PreCodeGen).run(M);
  return M.getContext().getDiagHandlerPtr()->HasErrors;
}
