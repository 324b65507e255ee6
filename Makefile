# Every target first installs its dependencies (scripts/setup.sh). `make help` lists the targets.

SHELL := bash
.SHELLFLAGS := -euo pipefail -c
.DEFAULT_GOAL := build
.NOTPARALLEL:
.PHONY: help setup build run samples test lint install uninstall dist bench bench-gpu

DATA_DIRECTORY := $(or $(XDG_DATA_HOME),$(HOME)/.local/share)/adscope
PYTHON := "$(DATA_DIRECTORY)/python/bin/python"
TARGET_DIRECTORY := $(or $(CARGO_TARGET_DIR),target)
PACKAGE_NAME := adscope-$(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)-linux-$(shell uname -m)
# Sources the variables that set-up selected for this host.
LOAD_ENVIRONMENT := source "$(DATA_DIRECTORY)/env.sh";
VIDEO_DIRECTORY = $(if $(VIDEOS),$(call quote_path,VIDEOS),samples/videos)
PREFIX ?= ~/.local

export LIBTORCH := $(DATA_DIRECTORY)/site-packages/torch
export ADSCOPE := $(abspath $(TARGET_DIRECTORY))/release/adscope
export PATH := $(or $(CARGO_HOME),$(HOME)/.cargo)/bin:$(PATH)
# For the Python reference models. A mirror can be slow, but a timeout of over 24 days overflows their HTTP client.
export HF_HUB_ETAG_TIMEOUT := 3600

# Quotes the value of the variable named $1 as one shell word, and expands a leading ~.
quote_path = '$(subst ','\'',$(if $(filter ~ ~/%,$(firstword $(value $1))),$(HOME)$(subst @~,,@$(value $1)),$(value $1)))'

help: ## List the targets
	@sed -n 's/^\([a-z%-]*\):.*## /\1\t/p' Makefile | expand -t 12

setup: setup-build ## Install the dependencies for building and running

setup-%:
	@scripts/setup.sh $*

build: setup-build ## Build adscope and adscope-decoder in target/release
	cargo build --release --locked

ifdef VIDEOS
LAKE ?= lake
run: build ## Index VIDEOS=DIR into LAKE=lake with further ARGS; without VIDEOS, generated samples into samples/lake
	$(LOAD_ENVIRONMENT) "$$ADSCOPE" index $(call quote_path,VIDEOS) --out $(call quote_path,LAKE) $(ARGS)
else
LAKE ?= samples/lake
run: samples build
	$(LOAD_ENVIRONMENT) "$$ADSCOPE" index samples/videos --spots samples/videos/adverts \
		--out $(call quote_path,LAKE) $(ARGS)
endif

samples: setup-samples samples/videos ## Generate a few adverts and a short broadcast in samples/videos

samples/videos:
	$(PYTHON) scripts/samples/generate.py $@

test: setup-test ## Run the tests, or those that match ARGS
	cargo test --locked $(ARGS)

lint: setup-test ## Check formatting, clippy's and ruff's lints, and Python's types
	cargo fmt --all --check
	cargo clippy --locked --all-targets -- -D warnings
	$(PYTHON) -m ruff check .
	git ls-files '*.py' ':!tests' | xargs dirname | sort -u | while read -r directory; do \
		$(PYTHON) -m mypy --ignore-missing-imports --follow-imports=silent --no-site-packages "$$directory"/*.py; done

install: build ## Install in PREFIX=~/.local, independent of this checkout
	scripts/stage.sh "$$ADSCOPE" "$(DATA_DIRECTORY)/site-packages" $(call quote_path,PREFIX)

uninstall: ## Remove the installation in PREFIX
	cd $(call quote_path,PREFIX) && rm -rf bin/adscope bin/adscope-decoder lib/adscope share/adscope \
		share/bash-completion/completions/adscope share/fish/vendor_completions.d/adscope.fish \
		share/zsh/site-functions/_adscope

dist: build ## Build the relocatable package dist/adscope-VERSION-linux-ARCH.tar.gz
	rm -rf dist/$(PACKAGE_NAME)
	scripts/stage.sh "$$ADSCOPE" "$(DATA_DIRECTORY)/site-packages" dist/$(PACKAGE_NAME)
	tar -C dist --owner=0 --group=0 -I 'gzip -3' -cf dist/$(PACKAGE_NAME).tar.gz $(PACKAGE_NAME)
	rm -rf dist/$(PACKAGE_NAME)

bench: setup-bench build $(if $(VIDEOS),,samples) ## Compare adscope with the Python pipeline on VIDEOS=DIR
	$(LOAD_ENVIRONMENT) $(PYTHON) benches/pipeline.py $(VIDEO_DIRECTORY) $(ARGS)

bench-gpu: setup-gpu build $(if $(VIDEOS),,samples) ## Check and time the job on a GPU, with the adverts in VIDEOS=DIR
	$(LOAD_ENVIRONMENT) PYTHONPATH="$(DATA_DIRECTORY)/baseline-gpu" \
		$(PYTHON) benches/gpu.py $(VIDEO_DIRECTORY)$(if $(VIDEOS),,/adverts) $(ARGS)

bench-%: benches/%.py setup-bench build ## Run benches/%.py with ARGS, as in `make bench-nightly`
	$(LOAD_ENVIRONMENT) $(PYTHON) $< $(ARGS)
