#!/usr/bin/env bash
# stage.sh BINARY SITE_PACKAGES PREFIX: installs a relocatable adscope that needs neither the checkout nor the wheels.
#
# adscope-decoder is taken from the directory of BINARY.
# PREFIX/lib/adscope keeps the wheels' directory layout, because the libraries have relative RUNPATHs.
# The CUDA libraries (3 GB) are included with CUDA=1 and omitted with CUDA=0. The default is 1 on a host with a GPU.
set -euo pipefail
shopt -s nullglob

binary=$(realpath "$1") site_packages=$(realpath "$2") prefix=$(realpath -m "$3")
repository_root=$(dirname "$(realpath "$0")")/..
binaries=("$binary" "$(dirname "$binary")/adscope-decoder")
[[ -n ${CUDA:-} ]] || ! nvidia-smi -L &>/dev/null || CUDA=1

cd "$site_packages"
files=(onnxruntime/capi/libonnxruntime.so.1 onnxruntime/{LICENSE,ThirdPartyNotices.txt}* torch-*.dist-info/licenses*)
if [[ ${CUDA:-} == 1 ]]; then
  files+=(torch/lib/*.so* nvidia/*/lib)
else
  mapfile -t -O "${#files[@]}" files < <(
    echo torch/lib/libtorch_cpu.so
    ldd torch/lib/libtorch_cpu.so | sed -n 's/.* => \(.*\) (0x.*/\1/p' | xargs -d '\n' realpath --relative-base=. |
      grep -v '^/'
  )
fi

# Files are replaced and never overwritten in place, so a running job keeps its open libraries.
mkdir -p "$prefix/lib"
staging_directory=$(mktemp -d "$prefix/lib/.adscope.XXXXXX")
trap 'rm -rf "$staging_directory"' EXIT
chmod 755 "$staging_directory"
cp -RL --parents --link "${files[@]}" "$staging_directory" 2>/dev/null ||
  cp -RL --parents --remove-destination "${files[@]}" "$staging_directory"
rm -rf "$prefix/lib/adscope"
mv "$staging_directory" "$prefix/lib/adscope"
install -D -t "$prefix/bin" "${binaries[@]}"

share_directory=$prefix/share
mkdir -p "$share_directory"/{adscope,bash-completion/completions,fish/vendor_completions.d,zsh/site-functions}
"$prefix/bin/adscope" completions bash >"$share_directory/bash-completion/completions/adscope"
"$prefix/bin/adscope" completions fish >"$share_directory/fish/vendor_completions.d/adscope.fish"
"$prefix/bin/adscope" completions zsh >"$share_directory/zsh/site-functions/_adscope"
for path in LICENSE README.md cluster docs jobs schemas; do
  [[ ! -e $repository_root/$path ]] || cp -R "$repository_root/$path" "$share_directory/adscope"
done

# Lists the FFmpeg packages that another host must install.
if command -v dpkg-query >/dev/null; then
  readelf -d "${binaries[@]}" | sed -n 's/.*NEEDED.*\[\(lib\(av\|sw\).*\)\]/*\/\1/p' | xargs -r dpkg-query -S |
    cut -d: -f1 | sort -u >"$share_directory/adscope/debian-packages.txt"
fi
