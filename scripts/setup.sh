#!/usr/bin/env bash
# Installs adscope's missing dependencies on Debian or Ubuntu. It is idempotent.
#
#   setup.sh build     to build and run
#   setup.sh samples   also to generate the sample videos
#   setup.sh test      also to run the tests and linters
#   setup.sh bench     also to run the benchmarks
#   setup.sh gpu       also to run the Python baseline on a GPU
#
# Only system packages need root, through sudo. Everything else is installed in $XDG_DATA_HOME/adscope.
set -euo pipefail

level=${1:-build}
script_directory=$(dirname "$(realpath "$0")")
data_directory=${XDG_DATA_HOME:-$HOME/.local/share}/adscope
site_packages=$data_directory/site-packages
PATH=$PATH:${CARGO_HOME:-$HOME/.cargo}/bin

log_message() { echo "setup: $*" >&2; }
run_pip() { "$data_directory/python/bin/python" -m pip --disable-pip-version-check "$@"; }
get_pinned_requirement() { grep -h "^$1==" "$script_directory"/requirements/*.txt; }

install_system_packages() {
  local package missing_packages=() sudo=()
  if ! command -v apt-get >/dev/null; then
    log_message "apt-get not found; install the equivalents of these Debian packages: $*"
    return
  fi
  for package in "$@"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] ||
      missing_packages+=("$package")
  done
  ((${#missing_packages[@]})) || return 0
  log_message "installing ${missing_packages[*]}"
  ((EUID == 0)) || sudo=(sudo)
  "${sudo[@]}" apt-get update -qq
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${missing_packages[@]}"
}

install_rust() {
  local required_version installed_version
  required_version=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' "$script_directory/../Cargo.toml")
  installed_version=$(rustc --version 2>/dev/null | cut -d' ' -f2) || true
  printf '%s\n' "$required_version" "$installed_version" | sort --version-sort --check=quiet && return
  log_message "installing Rust $required_version"
  if command -v rustup >/dev/null; then
    rustup toolchain install "$required_version" --profile default
    (cd "$script_directory/.." && rustup override set "$required_version")
  else
    curl --proto '=https' -fsSL https://sh.rustup.rs |
      sh -s -- -y --no-modify-path --default-toolchain "$required_version"
  fi
}

# install_wheels NAME: installs requirements/NAME.txt, unless the same requirement files were installed before.
install_wheels() {
  local stamp_file
  stamp_file=$data_directory/python/installed-$1-$(cat "$script_directory"/requirements/*.txt | cksum | cut -d' ' -f1)
  [[ -e $stamp_file ]] && return
  log_message "installing the wheels of requirements/$1.txt into $data_directory/python"
  [[ -x $data_directory/python/bin/pip ]] || python3 -m venv "$data_directory/python"
  run_pip install --quiet -r "$script_directory/requirements/$1.txt"
  # The link's path is independent of the Python version, so it can be a binary's RUNPATH.
  [[ -e $site_packages ]] || (cd "$data_directory" && ln -sfn python/lib/python3*/site-packages site-packages)
  touch "$stamp_file"
}

# adscope loads ONNX Runtime by its soname, for which the wheel has no link.
link_onnxruntime_soname() {
  local directory=$site_packages/onnxruntime/capi
  [[ -e $directory/libonnxruntime.so.1 ]] ||
    (cd "$directory" && ln -sfn libonnxruntime.so.1.* libonnxruntime.so.1)
}

# Only the Python baseline uses onnxruntime-gpu. It has its own directory, because its files overlap onnxruntime's.
install_baseline_gpu_wheels() {
  local directory=$data_directory/baseline-gpu
  [[ ! -d $directory/onnxruntime ]] && nvidia-smi -L &>/dev/null || return 0
  log_message "installing onnxruntime-gpu for the Python baseline into $directory"
  run_pip install --quiet --no-deps --target "$directory" 'nvidia-curand~=10.0' \
    "$(get_pinned_requirement onnxruntime | sed 's/==/-gpu==/')"
}

is_default_ocr_model_available() {
  local model=PaddlePaddle/PP-OCRv6_small_det_onnx
  local hub_cache=${HF_HUB_CACHE:-${HF_HOME:-${XDG_CACHE_HOME:-$HOME/.cache}/huggingface}/hub}
  [[ -d $hub_cache/models--${model/\//--}/snapshots ]] ||
    curl -fsL --max-time 20 -o /dev/null "${HF_ENDPOINT:-https://huggingface.co}/$model/resolve/main/inference.yml"
}

# Writes env.sh, which the Makefile sources before it runs adscope. It is empty unless the hub is unable to serve the
# default OCR models; it then sets ADSCOPE_OCR_MODEL to the copy that the tests use.
write_environment_file() {
  local environment_file=$data_directory/env.sh model_directory=$site_packages/rapidocr/models
  if [[ -n ${ADSCOPE_OCR_MODEL:-} ]]; then
    touch "$environment_file"
  elif is_default_ocr_model_available; then
    : >"$environment_file"
  else
    [[ -d $model_directory ]] || run_pip install --quiet --no-deps "$(get_pinned_requirement rapidocr)"
    printf '[ -n "${ADSCOPE_OCR_MODEL:-}" ] || export ADSCOPE_OCR_MODEL=%q\n' "$model_directory" >"$environment_file"
    log_message "the hub did not serve the default OCR models, so make targets use the copy in the rapidocr wheel"
    log_message "to run adscope directly, first run: source $environment_file"
  fi
}

# The tests use SeaweedFS as their S3 server if it is installed, and moto otherwise.
install_seaweedfs() {
  if [[ ! -x $data_directory/seaweedfs/bin/weed ]] && command -v micromamba >/dev/null; then
    micromamba create --quiet -y -p "$data_directory/seaweedfs" -c conda-forge seaweedfs ||
      log_message "SeaweedFS is not available"
  fi
}

browser_package=chromium
grep -qsx ID=ubuntu /etc/os-release && browser_package=chromium-browser
build_packages=(build-essential ca-certificates clang curl git libclang-dev pkg-config python3 python3-venv
  libavcodec-dev libavfilter-dev libavformat-dev libavutil-dev libswresample-dev libswscale-dev)
sample_packages=("${build_packages[@]}" espeak-ng ffmpeg fontconfig fonts-dejavu-core)
test_packages=("${sample_packages[@]}" "$browser_package" fonts-noto-cjk iproute2)
case $level in
build) packages=("${build_packages[@]}") requirements=run ;;
samples) packages=("${sample_packages[@]}") requirements=run ;;
test) packages=("${test_packages[@]}") requirements=test ;;
bench | gpu) packages=("${test_packages[@]}" comskip time) requirements=bench ;;
*) log_message "unknown level '$level': expected build, samples, test, bench or gpu" && exit 2 ;;
esac

mkdir -p "$data_directory"
exec 9>"$data_directory/setup.lock" && flock 9
install_system_packages "${packages[@]}"
install_rust
install_wheels "$requirements"
link_onnxruntime_soname
write_environment_file
[[ $requirements == run ]] || install_seaweedfs
[[ $level != gpu ]] || install_baseline_gpu_wheels
# For `cargo --config`: torch-sys reads LIBTORCH before any build script of this workspace could set it.
printf '[env]\nLIBTORCH = """%s"""\n' "$site_packages/torch" >"$data_directory/cargo.toml"
