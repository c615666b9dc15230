// The functions that plugin/ir/metadata.rs declares.

#include "llvm/IR/Metadata.h"
#include "llvm-c/Core.h"
#include "llvm/Analysis/LoopInfo.h"
#include "llvm/IR/MDBuilder.h"

using namespace llvm;

extern "C" {

void kp_erase_named_metadata(LLVMNamedMDNodeRef Node) { unwrap(Node)->eraseFromParent(); }

void kp_new_alias_scopes(LLVMContextRef C, LLVMMetadataRef *Scopes, size_t Count) {
  MDBuilder Builder(*unwrap(C));
  MDNode *Domain = Builder.createAnonymousAliasScopeDomain();
  for (size_t I = 0; I < Count; ++I)
    Scopes[I] = wrap(Builder.createAnonymousAliasScope(Domain));
}

LLVMMetadataRef kp_edit_loop_id(LLVMMetadataRef Ref, const char *Property, bool IsPresent) {
  auto *Old = unwrap<MDNode>(Ref);
  LLVMContext &C = Old->getContext();
  MDNode *Added = MDNode::get(C, MDString::get(C, Property));
  return wrap(makePostTransformationMetadata(C, Old, {Property}, ArrayRef(&Added, IsPresent)));
}

LLVMMetadataRef kp_create_distinct_node(LLVMContextRef C) {
  return wrap(MDNode::getDistinct(*unwrap(C), {}));
}

} // extern "C"
