# Builds kpasses for each installed LLVM, and installs it. docs/installing.md explains.
#
#   make [LLVM="19 22"]
#   make install [PREFIX=/usr/local] [DESTDIR=...]

PREFIX ?= /usr/local
LIBDIR ?= $(PREFIX)/lib
# The staging directory for the built files, and cargo's target directory.
STAGE ?= build/stage
TARGET_DIR ?= target

has_headers = $(shell config=$${LLVM_SYS_$11_PREFIX:+$$LLVM_SYS_$11_PREFIX/bin/llvm-config}; \
  test -f "$$("$${config:-llvm-config-$1}" --includedir 2>/dev/null)/llvm/Pass.h" && echo $1)
is_staged = $(if $(wildcard $(STAGE)/llvm-$1.so),$1)
LLVM ?= $(strip $(foreach major,19 20 21 22,$(or $(call is_staged,$(major)),$(call has_headers,$(major)))))

PLUGINS := $(LLVM:%=$(STAGE)/llvm-%.so)
SOURCES := Cargo.toml Cargo.lock askama.toml build.rs $(shell find plugin -type f)
COMMAND_SOURCES := Cargo.toml Cargo.lock $(shell find cli include plugin/report -type f)
# LLVM 22 is cargo's default, so it shares the target directory of a plain `cargo build --release`.
target_dir = $(TARGET_DIR)$(if $(filter 22,$*),,/llvm$*)

.PHONY: all install uninstall clean
all: $(PLUGINS) $(STAGE)/libkpasses.so $(STAGE)/kpasses
	$(if $(PLUGINS),,$(error found no LLVM 19 to 22 with headers; install llvm-22-dev))

$(STAGE)/llvm-%.so: $(SOURCES)
	cargo build --release --locked --package kpasses --no-default-features --features llvm$* \
	  --target-dir "$(target_dir)"
	install -D -m 644 "$(target_dir)/release/libkpasses.so" $@

# The command does not link LLVM, so one build serves every release.
$(STAGE)/kpasses: $(COMMAND_SOURCES)
	cargo build --release --locked --bin kpasses --target-dir "$(TARGET_DIR)"
	install -D -m 755 "$(TARGET_DIR)/release/kpasses" $@

$(STAGE)/libkpasses.so: loader/loader.cpp plugin/shim/host_version.h
	mkdir -p $(@D)
	$(CXX) -std=c++17 -O2 -Wall -Wextra $(CPPFLAGS) $(CXXFLAGS) -fPIC -shared $(LDFLAGS) $< -o $@

export DESTDIR PREFIX LIBDIR
install: all
	packaging/install $(STAGE)/kpasses $(STAGE)/libkpasses.so $(PLUGINS)

uninstall:
	packaging/install --remove

clean:
	rm -rf build target
